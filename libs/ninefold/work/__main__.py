"""A worker process: `python -m ninefold.work HOME ROLE KEY WORKER MODULE`."""

import gc
import os
import signal
import sys

from ninefold.lifeline import when_orphaned


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the service ends its workers
    when_orphaned(lambda: os._exit(1))

    gc.set_threshold(50_000)  # imports make many objects, and no garbage

    from pathlib import Path

    import uvloop

    from ninefold.party.home import Home
    from ninefold.party.party import join
    from ninefold.telemetry import logs
    from ninefold.work import hand, worker
    from ninefold.work.launcher import Assignment

    home, assignment = Home(Path(sys.argv[1])), Assignment(*sys.argv[2:])
    logs.set_up(home.settings.name, assignment.module.partition(".")[0].removeprefix("ninefold_"))

    async def work() -> None:
        async with join(home) as party:
            await (hand if assignment.role == "hand" else worker).work(party, assignment)

    uvloop.run(work())
    os._exit(0)  # job code may still be computing in its thread, and nothing that it does counts any more


main()
