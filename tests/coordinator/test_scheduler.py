"""What a party with workers as processes has, and which jobs are too large for it."""

import pytest

from ninefold.jobs.job import JobFile
from ninefold.party.machine import Machine
from ninefold.spec.resources import Request
from ninefold.spec.settings import Settings
from ninefold_coordinator.job import Job
from ninefold_coordinator.party_status import PartyStatus
from ninefold_coordinator.scheduling.scheduler import Scheduler


def machine(name, gpus=""):
    return Machine(name=name, cpus=8, memory=2**35, disk=2**35, gpus=list(gpus))


def queued(workers=1, **resources):
    terms = JobFile.parse({"name": "m", "parties": {"shop": {"data": "d"}}, "train": {"workers": workers}}, "job")
    own = PartyStatus(state="queued", approved=True, turn=1)
    return Job(
        id="0" * 16,
        party="shop",
        terms=terms.terms(),
        submitter="shop",
        created=0,
        own=own,
        resources=Request(**resources),
    )


@pytest.fixture
def scheduler():
    servers = {"kafka": {"servers": ["127.0.0.1:1"]}, "redis": {"url": "redis://127.0.0.1:1"}}
    return Scheduler(Settings.parse({"name": "shop", "listen": "127.0.0.1:1"} | servers, "the test"))


def test_each_gpu_that_a_trainer_sees_counts_once(scheduler):
    trainers = [machine("a", "0"), machine("a", "01"), machine("a", "2"), machine("b", "0")]
    scheduler.pool([*trainers, machine("a"), machine("c", "0123")], trainers)
    (pool,) = scheduler.supply.nodes
    assert (pool.size.gpus, pool.size.millicpus) == (4, 24_000)


def test_a_worker_gets_its_gpus_from_one_trainer(scheduler):
    trainers, whole, spread = [machine("a", "0"), machine("b", "0")], queued(gpus=2), queued(2, gpus=1)
    scheduler.pool(trainers, trainers)
    assert not scheduler.decide([whole]).granted
    assert scheduler.size_up(whole) == "trainers that can give each worker 2 GPUs, all from one trainer"
    assert scheduler.size_up(spread) is None
    assert scheduler.decide([spread]).granted


def test_a_job_is_too_large_until_machines_join_even_when_nobody_asks_for_its_slot(scheduler):
    job = queued(cpus=12)
    scheduler.pool([machine("a")], [])
    assert scheduler.size_up(job) == "12 CPUs, which is more than this party has"
    job.own.turn, scheduler.supply = 0, None
    assert scheduler.size_up(job)
    assert job.own.too_large
    scheduler.pool([machine("a"), machine("b")], [])
    assert (scheduler.size_up(job), job.own.too_large) == (None, False)
