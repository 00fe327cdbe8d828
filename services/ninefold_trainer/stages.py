"""The stages that a trainer's worker runs. Importing this module loads torch."""

import dataclasses
from contextlib import AbstractContextManager

from ninefold.errors import InputError, NinefoldError
from ninefold.jobs.graph.extras import require_graph_extra
from ninefold.jobs.graph.partitions.layout import GraphLayout
from ninefold.jobs.graph.section import Graph
from ninefold.jobs.job import Train
from ninefold.jobs.online.events.matching import Answerer
from ninefold.jobs.online.events.replay import Replay
from ninefold.jobs.online.events.stream import StreamFeed
from ninefold.jobs.predict import batch
from ninefold.jobs.train import lead
from ninefold.models.file import Model
from ninefold.nn.devices import choose_device, use_threads
from ninefold.nn.process_group import ProcessGroup
from ninefold.nn.wire import Diverged
from ninefold.protection.encrypted import training as one_pass
from ninefold.protection.plain import training as split
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.subtasks import Subtask
from ninefold.stage.threads import in_thread
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tasks import together


async def train(context: StageContext) -> Outcome:
    """This worker has rank 0. Each talks to the other parties' workers of its own rank."""
    workers = _settings(context).workers
    if workers == 1:
        return await _train(context, 0)
    shares = [TrainShare(name=context.folders.work(f"shares/{rank}"), rank=rank) for rank in range(1, workers)]
    orders = [share.order(share.rank, repeated=False) for share in shares]
    # In a further thread, so that the loss of another worker is noticed while this one waits for it.
    outcome, *_ = await together(in_thread(lambda: _train(context, 0)), *map(context.hands.do_beside, orders))
    assert outcome is not None
    return outcome


async def graph(context: StageContext) -> Outcome:
    return await train(context)


class TrainShare(Subtask[Outcome], stored_as="Share"):
    """The training of one further worker."""

    rank: int

    async def do(self, context: StageContext) -> Outcome:
        return await _train(context, self.rank)


async def _train(context: StageContext, rank: int) -> Outcome:
    if context.terms.graph:
        return await _train_on_graph(context, context.terms.graph, rank)
    settings = _settings(context)
    role = lead.train if context.leads else one_pass.partner if settings.level.one_pass else split.partner
    if not (context.leads or context.earlier["match"].features):
        raise InputError(
            f"{context.source.name} has no column to learn from. Check its `features` or `ignore`.",
            public="its data set has no feature columns",
        )
    with (
        _rows(context, "match") as snapshot,
        ProcessGroup(rank, settings.workers, choose_device(context, rank)).joined(context) as group,
    ):
        try:
            return await role(context, group, settings, snapshot)
        except InputError as error:
            if not context.terms.policy:
                raise
            message, public = (text.replace("under [train]", "under [policy]") for text in (str(error), error.public))
            raise InputError(message, public=public) from None


async def _train_on_graph(context: StageContext, settings: Graph, rank: int) -> Outcome:
    from ninefold.jobs.graph.learning import training  # here, since only this stage needs numba

    require_graph_extra(settings.model)
    use_threads(context.threads)
    layout = GraphLayout.load(context.storage, str(context.earlier["build"].rows))
    with _rows(context, "match") as snapshot, ProcessGroup(rank, settings.workers).joined(context) as group:
        return await training.train(context, group, settings, layout, snapshot)


async def online(context: StageContext) -> Outcome:
    # Here, since only this stage needs the kernel compiled.
    from ninefold.jobs.online.learning import lead, partner

    settings = context.terms.online
    if settings is None:
        raise NinefoldError("A job without [online] was asked to learn online.")
    settings = settings.model_copy(update={"protection": _settings(context).protection})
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
        with _rows(context, "match") as snapshot:
            if context.leads:
                return await lead.learn(context, settings, Replay(context, settings, snapshot), snapshot)
            return await partner.learn(
                context, settings, snapshot, Answerer(context).answer if settings.stream else None
            )
    except Diverged:
        raise Diverged("online") from None


async def predict(context: StageContext) -> Outcome:
    half = context.earlier["train"].model if "train" in context.earlier else context.stored_model
    if half is None:
        raise NinefoldError("A job without a model was asked to predict.")
    role = batch.lead if context.leads else batch.partner
    match = "match_to_score" if "match_to_score" in context.earlier else "match"
    served = None
    if match == "match_to_score" or "train" not in context.earlier:
        served = context.earlier[match].served(context.folders.job, context.terms.data(context.party, to_score=True))
    with _rows(context, match) as snapshot:
        return await role(
            context, Model.load(context, half, ProcessGroup(device=choose_device(context))), snapshot, served
        )


def _settings(context: StageContext) -> Train:
    if (settings := context.terms.learning) is None:
        raise NinefoldError("A job without [train] was asked to train.")
    return settings


def _rows(context: StageContext, stage: str) -> AbstractContextManager[SnapshotFile]:
    path = context.earlier[stage].rows
    if path is None:
        raise NinefoldError(f"The stage {stage} left no rows to read.")
    return SnapshotFile.open(context.storage, path)
