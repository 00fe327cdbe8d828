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
"""A default job, but with the slower protocol, so that a match lasts long enough to be struck."""
ROWS = 12_000
STEPS_OF = {"matcher": ("match",), "trainer": ("train", "predict")}

MATCH, PREDICT = "match", "predict"
TRAINING = OWN_FIT, BACKWARDS, FORWARDS, JOINT_FIT = "own fit", "product backwards", "product forwards", "joint fit"
PHASES = (MATCH, *TRAINING, PREDICT)
FAULTS_IN_A_PHASE = {MATCH: 3, OWN_FIT: 2, BACKWARDS: 1, FORWARDS: 1, JOINT_FIT: 2, PREDICT: 1}


@dataclass(frozen=True)
class Fault:
    kind: str
    phases: tuple[str, ...]
    inject: Callable


class Missed(Exception):
    """The phase ended before the fault could strike it."""


def cluster_faults(pair, kafka, redis, *, at_both_parties=True):
    """The partner has no worker left when the lead fits jointly."""
    busy = {
        (pair.shop, "matcher"): (MATCH,),
        (pair.paper, "matcher"): (MATCH,),
        (pair.shop, "trainer"): (*TRAINING, PREDICT) if at_both_parties else (PREDICT,),
        (pair.paper, "trainer"): (*TRAINING[:-1], PREDICT) if at_both_parties else (FORWARDS,),
    }
    faults = [
        Fault(f"{name} {service}", busy.get((one, service), PHASES), functools.partial(_service, one, service, how))
        for side, one in enumerate(pair.both)
        for number, service in enumerate(SERVICES)
        for turn, (name, how) in enumerate([("kill -9", signal.SIGKILL), ("SIGSTOP", signal.SIGSTOP)])
        if at_both_parties or (side + number + turn) % 2
    ]
    faults += [
        Fault(f"restart {name}", PHASES, functools.partial(_server, server))
        for name, server in (("Kafka", kafka), ("Redis", redis))
    ]
    faults += [
        _worker_fault(pair.shop, "SIGSTOP", OWN_FIT),
        _worker_fault(pair.paper, "kill -9", BACKWARDS),
        _worker_fault(pair.shop, "kill -9", JOINT_FIT),
    ]
    return faults + _link_faults(pair)


def embedded_faults(pair):
    faults = [
        Fault(f"{name} up", (phase,), functools.partial(_up, company, how))
        for company, name, how, phase in (
            (pair.paper, "Ctrl-C", signal.SIGINT, MATCH),
            (pair.shop, "SIGSTOP", signal.SIGSTOP, BACKWARDS),
            (pair.paper, "kill -9", signal.SIGKILL, JOINT_FIT),
            (pair.shop, "kill -9", signal.SIGKILL, PREDICT),
        )
    ]
    faults += [
        _worker_fault(pair.paper, "kill -9", OWN_FIT),
        _worker_fault(pair.shop, "kill -9", FORWARDS),
        _worker_fault(pair.shop, "SIGSTOP", JOINT_FIT),
    ]
    return faults + _link_faults(pair)


def disturb(pair, faults, rng, report=lambda fault, phase, noticed: None):
    """Runs jobs until every fault has struck one, and checks each against an undisturbed run. Returns their reports.

    The pair's link must be NARROW, or the products are over before they are seen.
    """
    expected = pair.fingerprints(pair.shop.submit(pair.job(**JOB)))
    pending, reports = rng.sample(faults, len(faults)), []
    while pending:
        job, struck = pair.shop.submit(pair.job(**JOB)), Counter()
        while (phase := _moves_on(pair, job)) not in ENDED:
            suited = [fault for fault in pending if phase in fault.phases and struck[phase] < FAULTS_IN_A_PHASE[phase]]
            if suited:
                fault = min(suited, key=lambda fault: len(fault.phases))  # those that can strike anywhere can wait
                with contextlib.suppress(Missed):
                    report(fault, phase, fault.inject(job, rng))
                    pending.remove(fault)
                    struck[phase] += 1
        assert pair.fingerprints(job) == expected, f"job {job} differs from an undisturbed run"
        reports.append(pair.shop.report(job))
    return reports


def phase_of(lead, partner):
    """What a default job is doing, by the statuses at both parties. None while its workers start or end."""
    if not (lead["state"] == partner["state"] == "running" and lead["step"] == partner["step"]):
        return None
    ours, theirs = lead["progress"], partner["progress"]
    if lead["step"] != "train":
        return lead["step"] if theirs < 1 and (theirs or lead["step"] == PREDICT) else None
    if 0 < ours < 0.3:
        return OWN_FIT
    if ours <= 0.3 and 0 < theirs < 1:
        return FORWARDS
    if ours == 0.3 and not theirs:
        return BACKWARDS
    return JOINT_FIT if 0.6 < ours < 1 == theirs else None


def _moves_on(pair, job):
    """The job's state once it has ended, or its phase once it is getting further."""
    seen = []

    def moved():
        lead, partner = (company.status(job) for company in pair.both)
        if partner["state"] in ENDED:
            return partner["state"]
        if (phase := phase_of(lead, partner)) == PREDICT:  # of which loading is most
            return all(company.workers() for company in pair.both) and phase
        seen.append((phase, (lead if phase in (OWN_FIT, JOINT_FIT) else partner).get("progress")))
        return seen[-1] != seen[0] and phase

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


def _worker_fault(company, name, phase):
    def strike(job, rng):
        workers, tasks = company.workers(), company.stored(lambda party: party.tasks.all())
        if not workers or not tasks:
            raise Missed
        if name == "kill -9":
            with contextlib.suppress(psutil.NoSuchProcess):
                workers[0].kill()
        with _frozen(workers):
            return _seconds_until(
                lambda: tasks.keys().isdisjoint(company.stored(lambda party: party.tasks.all())), "a new task"
            )

    return Fault(f"{name} worker", (phase,), strike)


def _link_faults(pair):
    def strike(fault, job, rng):
        def says_so():
            status = pair.shop.status(job)
            return status["state"] in ENDED or f"{pair.paper.name}, which is unreachable" in (status["waiting"] or "")

        with fault():
            return _seconds_until(says_so, "`status` to say that the partner is unreachable")

    return [
        Fault(name, (MATCH, *TRAINING), functools.partial(strike, fault))
        for name, fault in (("cut link", pair.relay.cut), ("silent link", pair.relay.silent))
    ]
