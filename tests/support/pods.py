"""Parties whose workers are pods."""

import asyncio
import contextlib
import threading

from ninefold.party.party import join
from ninefold.spec.settings import Settings
from ninefold.stage.outcome import Outcome


def on_kubernetes(company, plane, namespace, *, cluster=None, **settings):
    """From its next start. It needs no matcher and no trainer."""
    cluster = {"namespace": namespace, "image": "ninefold", "kubeconfig": str(plane.kubeconfig)} | (cluster or {})
    kept = company.home.settings.model_dump(exclude_defaults=True)
    company.home.save(Settings.parse(kept | {"kubernetes": cluster} | settings, "the test"))
    company.roles = [("gateway", 0), ("coordinator", 0)]


def pods_of(plane, namespace, job, stage="trainer"):
    """Those that are not ending, by rank."""
    pods = [
        pod
        for pod in plane.pods(namespace)
        if pod["metadata"].get("labels", {}).get("ninefold/job") == job
        and stage in pod["spec"]["containers"][0]["args"][-1]
        and "deletionTimestamp" not in pod["metadata"]
    ]
    return sorted(pods, key=lambda pod: pod["metadata"]["labels"]["ninefold/rank"])


@contextlib.contextmanager
def idle_workers(company):
    """Speaks for pods that run nothing: a match ends at once, and a training never, but saves when it is told to."""
    stopping = threading.Event()

    def work(task):
        if task and task.worker and not task.ended:
            task.beat, task.saved = task.beat + 1, task.hurry
            task.outcome = Outcome() if task.planned().service == "matcher" else None
        return task

    async def keep_working():
        async with join(company.home) as party:
            while not stopping.wait(0.1):
                for key, task in (await party.tasks.all()).items():
                    if await party.tasks.update(key, work) and task.worker:
                        await party.nudge(task.job)

    thread = threading.Thread(target=lambda: asyncio.run(keep_working()))
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
