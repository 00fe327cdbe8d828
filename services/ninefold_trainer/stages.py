"""The stages that a trainer's worker runs. Importing this module loads torch."""

import dataclasses
from contextlib import AbstractContextManager

from ninefold.errors import InputError, NinefoldError
from ninefold.events.matching import Answerer
from ninefold.events.replay import Replay
from ninefold.events.stream import StreamFeed
from ninefold.graphs.layout import Layout
from ninefold.learn import lead, prediction, split
from ninefold.learn.devices import choose_device, use_threads
from ninefold.learn.encrypted import training as one_pass
from ninefold.learn.model import Model
from ninefold.learn.team import Team
from ninefold.learn.wire import Diverged
from ninefold.spec.graph import Graph
from ninefold.spec.job import Train
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tasks import together
from ninefold.work.chores import Chore
from ninefold.work.extras import require_graph_extra
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step
from ninefold.work.threads import in_thread


async def train(step: Step) -> Outcome:
    """This worker has rank 0. Each talks to the other parties' workers of its own rank."""
    workers = _settings(step).workers
    if workers == 1:
        return await _train(step, 0)
    shares = [Share(name=step.folders.work(f"shares/{rank}"), rank=rank) for rank in range(1, workers)]
    orders = [share.order(share.rank, repeated=False) for share in shares]
    # In a further thread, so that the loss of another worker is noticed while this one waits for it.
    outcome, *_ = await together(in_thread(lambda: _train(step, 0)), *map(step.hands.do_beside, orders))
    assert outcome is not None
    return outcome


async def graph(step: Step) -> Outcome:
    return await train(step)


class Share(Chore[Outcome]):
    """The training of one further worker."""

    rank: int

    async def do(self, step: Step) -> Outcome:
        return await _train(step, self.rank)


async def _train(step: Step, rank: int) -> Outcome:
    if step.terms.graph:
        return await _train_on_graph(step, step.terms.graph, rank)
    settings = _settings(step)
    role = lead.train if step.leads else one_pass.partner if settings.level.one_pass else split.partner
    if not (step.leads or step.earlier["match"].features):
        raise InputError(
            f"{step.source.name} has no column to learn from. Check its `features` or `ignore`.",
            public="its data set has no feature columns",
        )
    with _rows(step, "match") as snapshot, Team(rank, settings.workers, choose_device(step, rank)).joined(step) as team:
        try:
            return await role(step, team, settings, snapshot)
        except InputError as error:
            if not step.terms.policy:
                raise
            message, public = (text.replace("under [train]", "under [policy]") for text in (str(error), error.public))
            raise InputError(message, public=public) from None


async def _train_on_graph(step: Step, settings: Graph, rank: int) -> Outcome:
    from ninefold.learn.graph import training  # here, since only this stage needs numba

    require_graph_extra(settings.model)
    use_threads(step.threads)
    layout = Layout.load(step.storage, str(step.earlier["build"].rows))
    with _rows(step, "match") as snapshot, Team(rank, settings.workers).joined(step) as team:
        return await training.train(step, team, settings, layout, snapshot)


async def online(step: Step) -> Outcome:
    # Here, since only this stage needs the kernel compiled.
    from ninefold.learn.online import lead, partner

    settings = step.terms.online
    if settings is None:
        raise NinefoldError("A job without [online] was asked to learn online.")
    settings = settings.model_copy(update={"protection": _settings(step).protection})
    if settings.level.one_pass:  # whose checkpoints are apart from those of a stored job that was not in one pass
        step = dataclasses.replace(step, checkpoints=step.checkpoints.series("one-pass"))
    use_threads(1)

    async def announce() -> None:
        for peer in step.partners:
            await lead.ask_to_match(step, peer)

    try:
        if step.stream:
            classes = Model.load(step, step.stored_model).objective.classes if step.stored_model else None
            return await lead.learn(step, settings, StreamFeed(step, announce, classes))
        with _rows(step, "match") as snapshot:
            if step.leads:
                return await lead.learn(step, settings, Replay(step, settings, snapshot), snapshot)
            return await partner.learn(step, settings, snapshot, Answerer(step).answer if settings.stream else None)
    except Diverged:
        raise Diverged("online") from None


async def predict(step: Step) -> Outcome:
    half = step.earlier["train"].model if "train" in step.earlier else step.stored_model
    if half is None:
        raise NinefoldError("A job without a model was asked to predict.")
    role = prediction.lead if step.leads else prediction.partner
    match = "match_to_score" if "match_to_score" in step.earlier else "match"
    served = None
    if match == "match_to_score" or "train" not in step.earlier:
        served = step.earlier[match].served(step.folders.job, step.terms.data(step.party, to_score=True))
    with _rows(step, match) as snapshot:
        return await role(step, Model.load(step, half, Team(device=choose_device(step))), snapshot, served)


def _settings(step: Step) -> Train:
    if (settings := step.terms.learning) is None:
        raise NinefoldError("A job without [train] was asked to train.")
    return settings


def _rows(step: Step, stage: str) -> AbstractContextManager[SnapshotFile]:
    path = step.earlier[stage].rows
    if path is None:
        raise NinefoldError(f"The stage {stage} left no rows to read.")
    return SnapshotFile.open(step.storage, path)
