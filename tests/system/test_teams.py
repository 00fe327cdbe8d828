"""Teams share a party whose workers are processes."""

from ninefold.spec.cluster import Team
from ninefold.spec.resources import Resources
from tests.support.companies import Partnership, eventually
from tests.support.points import Point

JOB = {"train": {"epochs": 6, "batch_size": 128, "protection": "plain"}, "predict": {}}
ENDLESS = {"task": "regression", "epochs": 100_000}


def hurried_beat(company):
    """The heartbeat of the task that has been told to save a checkpoint, or 0."""
    return sum(task.beat for task in company.stored(lambda party: party.tasks.all()).values() if task.hurry)


def test_a_borrower_stops_at_a_checkpoint_when_a_partner_needs_the_room_and_ends_with_the_same_weights(
    tmp_path, tables
):
    with Partnership(tmp_path, tables, start=False, checkpoint_seconds=3600) as pair:
        shop, paper = pair.both
        sharing = {
            "teams": {"ads": Team(share=0.25, data=["people"]), "news": Team(share=0.75)},
            "capacity": Resources(cpus=2),
            "resources": Resources(cpus=1),
        }
        paper.home.save(paper.home.settings.model_copy(update=sharing))
        pair.start()
        expected = pair.fingerprints(shop.submit(pair.job(**JOB)))

        midway, saved = shop.hold(Point("train", progress=0.55)), shop.hold(Point("train", checkpoints=1))
        borrower = shop.submit(pair.job(**JOB))
        midway.worker()
        endless = pair.job(lead=paper, resources={"team": "news", "cpus": 1.5}, train=ENDLESS)
        endless["parties"][paper.name]["label"] = "p0"
        owner = paper.submit(endless)
        told = eventually(lambda: hurried_beat(shop))
        eventually(lambda: hurried_beat(shop) > told)  # The worker reads its row whenever it beats.
        midway.release()
        paper.until(owner, lambda status: status["state"] == "running")
        saved.release()
        waiting = 'waiting for 1 CPU to be free, beyond the share of the team "ads"'
        assert paper.until(borrower, lambda status: status["waiting"] == waiting)["state"] == "queued"
        shop.until(borrower, lambda status: status["waiting"] == "waiting for a free slot at paper")
        for company in pair.both:
            assert [file for file in company.files() if file.startswith(f"jobs/{borrower}/checkpoints/train/")]
        assert "news" not in str(shop.client.get("jobs", borrower, "logs"))

        paper.until(owner, lambda status: status["step"] == "train" and status["progress"] > 0)
        assert paper.status(borrower)["state"] == "queued"
        paper.prepare("cancel", owner)
        assert paper.ended(owner)["state"] == "cancelled"
        assert pair.fingerprints(borrower) == expected
        assert shop.report(borrower)["train"]["recoveries"] == 0
        eventually(lambda: not shop.leftovers() and not paper.leftovers())

        for resources, said in [
            ({"team": "new"}, 'Did you mean "news"?'),
            ({"cpus": 3}, "ask for 3 CPUs, and paper has 2 CPUs"),
            ({"memory": "900PiB"}, "of memory"),
        ]:
            job = paper.job_file(pair.job(resources=resources, match={}))
            assert said in paper.run("submit", job, status=2).stderr
