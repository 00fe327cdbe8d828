"""A worker process: `python -m ninefold.work HOME TASK WORKER MODULE`."""

import os
import signal
import sys

from ninefold.lifeline import when_orphaned


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the service ends its workers
    when_orphaned(lambda: os._exit(1))

    from pathlib import Path

    import uvloop

    from ninefold.party.home import Home
    from ninefold.work.launcher import Assignment
    from ninefold.work.worker import work

    uvloop.run(work(Home(Path(sys.argv[1])), Assignment(*sys.argv[2:])))
    os._exit(0)  # job code may still be computing in its thread, and nothing that it does counts any more


main()
