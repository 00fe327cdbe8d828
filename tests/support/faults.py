"""Faults to inject into running parties, and the loop that injects them into one job after another.

A fault is a function that breaks something, waits, and mends it. It returns how many seconds the parties took to
notice, if it lasted until they did.
"""

import contextlib
import functools
import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from tests.support.companies import ENDED, SERVICES, eventually

JOB = {"match": {"protocol": "ecdh"}, "train": {"epochs": 20, "batch_size": 256}, "predict": {}}
"""With the slower protocol, so that a match lasts long enough to be struck."""
ROWS = 12_000
ANY_STEP = ("match", "train", "predict")
STEPS_OF = {"matcher": ("match",), "trainer": ("train", "predict")}
FAULTS_IN_A_STEP = {"match": 3, "train": 5, "predict": 1}


@dataclass(frozen=True)
class Fault:
    kind: str
    steps: tuple[str, ...]
    inject: Callable


class Missed(Exception):
    """The step ended before the fault could strike it."""


def cluster_faults(pair, kafka, redis, *, at_both_parties=True):
    faults = [
        Fault(f"{name} {service}", STEPS_OF.get(service, ANY_STEP), functools.partial(_service, company, service, how))
        for side, company in enumerate(pair.both)
        for number, service in enumerate(SERVICES)
        for turn, (name, how) in enumerate([("kill -9", signal.SIGKILL), ("SIGSTOP", signal.SIGSTOP)])
        if at_both_parties or (side + number + turn) % 2
    ]
    faults += [
        Fault(f"restart {name}", ANY_STEP, functools.partial(_server, server))
        for name, server in (("Kafka", kafka), ("Redis", redis))
    ]
    return faults + _worker_faults(pair) + _link_faults(pair)


def embedded_faults(pair):
    faults = [
        Fault(f"{name} up", ANY_STEP, functools.partial(_up, company, how))
        for company, name, how in (
            (pair.shop, "kill -9", signal.SIGKILL),
            (pair.paper, "kill -9", signal.SIGKILL),
            (pair.shop, "SIGSTOP", signal.SIGSTOP),
            (pair.paper, "Ctrl-C", signal.SIGINT),
        )
    ]
    return faults + _worker_faults(pair) + _link_faults(pair)


def disturb(pair, faults, rng, report=lambda fault, step, noticed: None):
    """Runs jobs until every fault has struck one, and checks each against an undisturbed run. Returns their reports."""
    expected = pair.fingerprints(pair.shop.submit(pair.job(**JOB)))
    pending, reports = rng.sample(faults, len(faults)), []
    while pending:
        job, struck = pair.shop.submit(pair.job(**JOB)), Counter()
        while (status := _moves_on(pair, job))["state"] not in ENDED:
            step = status["step"]
            suited = [fault for fault in pending if step in fault.steps and struck[step] < FAULTS_IN_A_STEP[step]]
            if suited:
                fault = min(suited, key=lambda fault: len(fault.steps))  # those that can strike anywhere can wait
                with contextlib.suppress(Missed):
                    report(fault, step, fault.inject(job, rng))
                    pending.remove(fault)
                    struck[step] += 1
        assert pair.fingerprints(job) == expected, f"job {job} differs from an undisturbed run"
        reports.append(pair.shop.report(job))
    return reports


def _moves_on(pair, job):
    """The job's status once it has ended, or once the partner is at work on it and getting further."""
    seen = []

    def moved():
        status = pair.paper.status(job)
        if status["state"] in ENDED:
            return status
        if status["state"] == "running" and status["progress"] < 1:
            seen.append(status)
            loading = status["step"] == "predict" and pair.paper.workers()  # which is most of so short a step
            return (loading or status["progress"] not in (0, seen[0]["progress"])) and status
        return None

    return eventually(
        moved, lambda: f"job {job} to move on:\n{pair.shop.log()[-4000:]}\n{pair.paper.log()[-4000:]}", 180
    )


def _seconds_until(condition, what):
    start = time.monotonic()
    eventually(condition, what)
    return time.monotonic() - start


@contextlib.contextmanager
def _frozen(processes):
    def tell(number):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    tell(signal.SIGSTOP)
    try:
        yield
    finally:
        tell(signal.SIGCONT)


def _acting(company, service):
    """The instance that holds the service's lease, or the one whose worker has a task; else None."""
    if service in STEPS_OF:
        tasks = company.stored(lambda party: party.tasks.all()).values()
        owners = [task.worker.partition("/")[0] for task in tasks if task.worker and not task.ended]
        return next((owner for owner in owners if owner.startswith(service)), None)
    return company.stored(lambda party: party.leases.get(service)).holder


def _service(company, service, how, job, rng):
    """With a replica, the victim stays away until that has taken over. Without, it comes back, soon or late."""
    victim = _acting(company, service)
    heartbeat = victim and company.stored(lambda party: party.heartbeats.get(victim))
    roles = [role for role, process in company.processes.items() if heartbeat and process.pid == heartbeat.pid]
    if not roles:
        raise Missed
    process = psutil.Process(heartbeat.pid)

    def away():
        if (service, 1) not in company.roles:
            time.sleep(rng.choice([0.5, 3, 13]))
            return None
        noticed = _seconds_until(lambda: _acting(company, service) != victim, f"the loss of {victim} to be noticed")
        eventually(lambda: _acting(company, service) or company.status(job)["step"] not in STEPS_OF[service])
        return noticed

    if how == signal.SIGSTOP:
        with _frozen([process, *process.children()]):
            return away()
    process.kill()  # and not its worker, which must leave by itself
    with company.processes.pop(roles[0]):
        noticed = away()
    company.start(roles[0])
    return noticed


def _up(company, how, job, rng):
    process = psutil.Process(company.processes["up", 0].pid)
    if how == signal.SIGSTOP:
        with _frozen([process, *process.children()]):
            time.sleep(13)
        return
    os.kill(process.pid, how)
    with company.processes.pop(("up", 0)):
        time.sleep(rng.uniform(0, 2))
    company.start()


def _server(server, job, rng):
    with server.killed():
        time.sleep(rng.choice([0.5, 3, 10]))


def _worker_faults(pair):
    def strike(company, how, job, rng):
        workers, tasks = company.workers(), company.stored(lambda party: party.tasks.all())
        if not workers or not tasks:
            raise Missed
        if how == signal.SIGKILL:
            with contextlib.suppress(psutil.NoSuchProcess):
                workers[0].kill()
        with _frozen(workers):
            return _seconds_until(
                lambda: tasks.keys().isdisjoint(company.stored(lambda party: party.tasks.all())), "a new task"
            )

    return [
        Fault(f"{name} worker", ("train",), functools.partial(strike, company, how))
        for company, name, how in ((pair.shop, "SIGSTOP", signal.SIGSTOP), (pair.paper, "kill -9", signal.SIGKILL))
    ]


def _link_faults(pair):
    def strike(fault, job, rng):
        def says_so():
            status = pair.shop.status(job)
            return status["state"] in ENDED or f"{pair.paper.name}, which is unreachable" in (status["waiting"] or "")

        with fault():
            return _seconds_until(says_so, "`status` to say that the partner is unreachable")

    return [
        Fault(name, ("match", "train"), functools.partial(strike, fault))
        for name, fault in (("cut link", pair.relay.cut), ("silent link", pair.relay.silent))
    ]
