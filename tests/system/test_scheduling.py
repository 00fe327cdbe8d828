"""Many jobs between two parties."""

import asyncio
import threading

from aiokafka.admin import AIOKafkaAdminClient

from tests.support.companies import ENDED, Partnership, eventually
from tests.support.people import write_people
from tests.support.points import Point

ENDLESS = {"train": {"epochs": 100_000}}


def test_twenty_jobs_from_both_sides_at_once_all_finish_within_the_limit_and_leave_nothing(tmp_path, servers):
    async def topics():
        admin = AIOKafkaAdminClient(bootstrap_servers=servers[0].address)
        await admin.start()
        try:
            return {topic for topic in await admin.list_topics() if any(c.name in topic for c in pair.both)}
        finally:
            await admin.close()

    with Partnership(tmp_path, write_people(tmp_path, 200), servers=servers, concurrent=2) as pair:
        pair.shop.report(pair.shop.submit(pair.job(match={})))
        before, jobs = asyncio.run(topics()), []

        def submit_ten(company):
            jobs.extend(company.submit(pair.job(lead=company, match={})) for _ in range(10))

        hold = pair.shop.hold(Point("match"))  # until all twenty are there, and two have been seen to run
        threads = [threading.Thread(target=submit_ten, args=[company]) for company in pair.both]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

        most_at_once = 0

        def all_ended():
            nonlocal most_at_once
            states = [[status["state"] for status in company.client.get("jobs")] for company in pair.both]
            most_at_once = max(most_at_once, *(each.count("running") for each in states))
            if most_at_once > 1:
                hold.release()
            return all(len(each) == 21 and set(each) <= set(ENDED) for each in states)

        eventually(all_ended, seconds=280)
        assert most_at_once == 2
        assert {company.report(job)["match"]["matched"] for company in pair.both for job in jobs} == {160}
        eventually(lambda: not pair.shop.leftovers() and not pair.paper.leftovers())
        assert asyncio.run(topics()) == before

        # The paper's turn comes first, so it would keep both its slots for jobs that can never start.
        large = [pair.shop.submit(pair.job(resources={"gpus": 64}, train={})) for _ in range(2)]
        waiting = f"waiting for {pair.shop.name}, which has too few resources for the job's workers"
        for job in large:
            pair.paper.until(job, lambda status: status["waiting"] == waiting)
            assert pair.shop.status(job)["waiting"] == "waiting for 64 GPUs, which is more than this party has"
        pair.paper.report(pair.paper.submit(pair.job(lead=pair.paper, match={})))


def test_a_job_waits_for_a_slot_at_both_parties_and_a_higher_priority_goes_first(tmp_path, tables):
    with Partnership(tmp_path, tables, start=False) as pair:
        shop, paper = pair.both
        paper.configure(concurrent=1)
        pair.start()
        blocker = shop.submit(pair.job(**ENDLESS))
        shop.until(blocker, lambda status: status["state"] == "running")
        low = shop.submit(pair.job(match={}))
        high = paper.submit(pair.job(lead=paper, priority=5, match={}))
        for job in (low, high):
            for company in pair.both:
                status = company.until(job, lambda status: status["waiting"] == "waiting for a free slot at paper")
                assert status["state"] == "queued"
        shop.run("cancel", blocker)

        def when(job, message):
            paper.report(job)
            lines = eventually(
                lambda: [line for line in paper.client.get("jobs", job, "logs") if line["message"] == message]
            )
            return lines[0]["time"]

        assert when(high, "Running.") < when(low, "Running.")
