"""`python -m ninefold_trainer.serving HOME`"""

import gc
import os
import signal
import sys

from ninefold.lifeline import when_orphaned


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the trainer ends its replica
    when_orphaned(lambda: os._exit(1))
    gc.set_threshold(50_000)

    from pathlib import Path

    import numpy  # noqa: F401, before pyarrow, which would load a C++ library that may be too old for torch
    import uvloop

    from ninefold.jobs import predictors
    from ninefold.party.home import Home
    from ninefold.party.party import join
    from ninefold.telemetry import logs
    from ninefold_trainer.serving.replica import Replica

    home = Home(Path(sys.argv[1]))
    logs.set_up(home.settings.name, "trainer")
    predictors.import_all()
    gc.freeze()  # or a full collection would go over all of torch, and hold up requests for a tenth of a second

    async def serve() -> None:
        async with join(home) as party:
            await Replica(party).run()

    uvloop.run(serve())


main()
