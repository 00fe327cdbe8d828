"""The stage `online`. Importing this module loads torch."""

import dataclasses

from ninefold.jobs.online.events.matching import Answerer
from ninefold.jobs.online.events.replay import Replay
from ninefold.jobs.online.events.stream import StreamFeed
from ninefold.jobs.online.learning import lead, partner
from ninefold.jobs.online.section import Online
from ninefold.models.file import Model
from ninefold.nn.devices import use_threads
from ninefold.nn.wire import Diverged
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import SnapshotFile


async def online(context: StageContext) -> Outcome:
    training = context.terms.training
    assert training is not None
    settings = context.terms.require(Online).model_copy(update={"protection": training.protection})
    if settings.level.one_pass:  # whose checkpoints are apart from those of a stored job that was not in one pass
        context = dataclasses.replace(context, checkpoints=context.checkpoints.series("one-pass"))
    use_threads(1)

    async def announce() -> None:
        for peer in context.partners:
            await lead.ask_to_match(context, peer)

    try:
        if context.stream:
            classes = Model.load(context, context.stored_model).objective.classes if context.stored_model else None
            return await lead.learn(context, settings, StreamFeed(context, announce, classes))
        with SnapshotFile.open(context.storage, context.rows_of("match")) as snapshot:
            if context.leads:
                return await lead.learn(context, settings, Replay(context, settings, snapshot), snapshot)
            return await partner.learn(
                context, settings, snapshot, Answerer(context).answer if settings.stream else None
            )
    except Diverged:
        raise Diverged("online") from None
