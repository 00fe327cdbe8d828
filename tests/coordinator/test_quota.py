"""Who starts, who waits and who gives way."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from ninefold.spec.cluster import Placement, Team
from ninefold.spec.resources import NOTHING, UNLIMITED, Amounts
from ninefold_coordinator.scheduling.placement import Capacity, Node
from ninefold_coordinator.scheduling.quota import Claim, schedule

GIB = 2**30
HALVES = {"a": Team(share=0.5), "b": Team(share=0.5)}


def size(cpus=0, gib=0, gpus=0):
    return Amounts(cpus * 1000, gib * GIB, gpus)


def claim(job, each, *, workers=1, on=None, priority=0, **more):
    """A job's name is its team's letter and its place in the queue."""
    return Claim(job, job[0], each, workers, (-priority, int(job[1:]), job), on and tuple(on), **more)


def decide(claims, nodes, teams=HALVES, slots=1000):
    nodes = nodes if isinstance(nodes, dict) else {"n": nodes}
    room = Capacity([Node(name, amounts) for name, amounts in nodes.items()], Placement())
    return schedule(claims, room, UNLIMITED._replace(slots=slots), teams)


def test_shares_are_those_of_the_example_in_the_paper():
    claims = [claim(f"{team}{n}", each) for team, each in (("a", size(1, 4)), ("b", size(3, 1))) for n in range(9)]
    assert Counter(job[0] for job in decide(claims, size(9, 18)).granted) == {"a": 3, "b": 2}


def test_teams_get_resources_in_proportion_to_their_shares():
    teams = {"a": Team(share=0.5), "b": Team(share=0.25), "c": Team(share=0.25)}
    claims = [claim(f"{team}{n}", size(1)) for team in "ab" for n in range(20)]
    assert Counter(job[0] for job in decide(claims, size(12), teams).granted) == {"a": 8, "b": 4}


def test_jobs_that_ask_for_nothing_share_the_slots():
    running = [claim(f"a{n}", NOTHING, on="n") for n in range(4)]
    result = decide([*running, *(claim(f"b{n}", NOTHING) for n in range(4))], NOTHING, slots=4)
    assert (result.granted, result.recalled) == ({}, {"a3": "b", "a2": "b"})


def test_a_share_of_less_than_a_slot_is_still_guaranteed_one():
    teams = {"a": Team(share=0.8), "b": Team(share=0.2, borrow=False)}
    waiting = [claim("b5", NOTHING), claim("b6", NOTHING)]
    assert list(decide(waiting, NOTHING, teams, slots=4).granted) == ["b5"]
    running = [claim(f"a{n}", NOTHING, on="n") for n in range(4)]
    assert decide(running + waiting, NOTHING, teams, slots=4).recalled == {"a3": "b"}
    assert decide(running + waiting, NOTHING, teams | {"b": Team(share=0)}, slots=4).recalled == {}


def test_nothing_is_kept_beside_a_gpu_for_a_worker_that_fits_no_node():
    nodes = [Node("gpu", size(64, 256, 4)), Node("cpu", size(4, 16))]
    for gib, seats in (2000, ("gpu",)), (64, None):
        room = Capacity(nodes, Placement(), [size(2, gib, 1)])
        room.take(size(4, 2), ("cpu",))
        assert room.place(size(4, 2), 1) == seats


def test_a_team_that_may_not_borrow_keeps_to_its_share():
    fixed = {"a": Team(share=0.5, borrow=False)}
    result = decide([claim("a1", size(4)), claim("a2", size(1)), claim("a3", size(5))], size(8), fixed)
    assert list(result.granted) == ["a1"]
    assert result.waiting["a2"] == 'the share of the team "a", which is in use, and which may not borrow'
    assert result.waiting["a3"].startswith('5 CPUs, which is more than the share of the team "a"')


def test_only_as_many_borrowers_are_preempted_as_must_and_nobody_else_takes_their_room():
    running = [claim("a1", size(3), on="n", priority=-1), claim("a2", size(3), on="n"), claim("a3", size(1), on="n")]
    waiting = [claim("b9", size(4)), claim("a4", size(1))]
    result = decide(running + waiting, size(8))
    assert (result.granted, result.recalled) == ({}, {"a1": "b"})
    running[0] = replace(running[0], leaving=True)
    result = decide(running + waiting, size(8))
    assert (result.granted, result.recalled) == ({}, {})
    assert list(decide([*running[1:], *waiting, claim("a1", size(3))], size(8)).granted) == ["b9"]


def test_a_borrower_gives_way_when_free_cores_are_too_scattered():
    nodes = {"m": size(4), "n": size(4), "o": size(4)}
    running = [claim(f"a{n}", size(2), on=node) for n, node in enumerate(nodes)]
    teams = {"a": Team(share=1 / 3), "b": Team(share=2 / 3)}
    assert decide([*running, claim("b5", size(4))], nodes, teams).recalled == {"a2": "b"}


def test_nobody_gives_way_to_a_job_beyond_its_share_or_in_vain():
    running = [claim(f"a{n}", size(2), on=node) for n, node in enumerate("mmnn")]
    nodes = {"m": size(4), "n": size(4), "o": size(1), "p": size(1)}
    result = decide([*running, claim("b5", size(2), workers=3), claim("b6", size(5))], nodes)
    assert result.recalled == {}
    assert result.waiting == {
        "b5": '6 CPUs to be free, beyond the share of the team "b"',
        "b6": "nodes that are large enough for 5 CPUs",
    }


def test_small_jobs_pass_a_large_one_until_it_is_overdue():
    running, small = claim("a1", size(3), on="n"), claim("a3", size(1))
    one_team = {"a": Team(share=1)}
    assert list(decide([running, claim("a2", size(8)), small], size(8), one_team).granted) == ["a3"]
    result = decide([running, claim("a2", size(8), overdue=True), small], size(8), one_team)
    assert result.granted == {}
    assert "after job a2" in result.waiting["a3"]
    assert list(decide([running, claim("a2", size(9), overdue=True), small], size(8), one_team).granted) == ["a3"]


@pytest.mark.parametrize("seed", range(40))
def test_nothing_is_overbooked_no_guarantee_is_recalled_and_every_job_ends(seed):
    rng = random.Random(seed)
    nodes = {f"n{n}": size(rng.choice([4, 8, 16]), 64, rng.choice([0, 0, 2])) for n in range(5)} | {
        "g": size(16, 64, 2)
    }
    teams = {"a": Team(share=0.5), "b": Team(share=0.3), "c": Team(share=0.2)}
    total = Amounts(*map(sum, zip(*nodes.values(), strict=True)))._replace(slots=12)
    coming = [
        claim(f"{rng.choice('aabc')}{n}", size(rng.randint(1, 4), 4, rng.random() < 0.2), workers=rng.randint(1, 2))
        for n in range(60)
    ]
    jobs, left = {}, {one.job: rng.randint(1, 8) for one in coming}
    for _ in range(600):
        jobs |= {one.job: one for one in (coming.pop(0) for _ in range(min(len(coming), rng.randrange(4))))}
        result = decide(list(jobs.values()), nodes, teams, slots=12)
        for job in result.recalled:
            held = [one.need for one in jobs.values() if one.team == job[0] and one.seats and not one.leaving]
            assert not total.times(teams[job[0]].share).holds(Amounts(*map(sum, zip(*held, strict=True))))
        for job, one in jobs.items():
            seats = None if one.leaving else result.granted.get(job, one.seats)
            jobs[job] = replace(one, seats=seats, leaving=job in result.recalled, overdue=rng.random() < 0.2)
        running = [one for one in jobs.values() if one.seats]
        assert len(running) <= 12
        free = dict(nodes)
        for one in running:
            assert len(one.seats) == one.workers
            for name in one.seats:
                free[name] = free[name].plus(one.each, -1)
                assert min(free[name]) >= 0
        for one in running:
            left[one.job] -= 1
        jobs = {job: one for job, one in jobs.items() if left[job]}
        if not (jobs or coming):
            break
    assert not any(left.values())
