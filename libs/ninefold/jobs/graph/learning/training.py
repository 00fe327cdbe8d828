"""One worker's side of a graph job: it trains, works out its own nodes, and the first then joins the results."""

import hashlib
import time
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from ninefold.evaluation.metrics import Metrics
from ninefold.evaluation.report import train_section
from ninefold.jobs.graph.learning import measuring
from ninefold.jobs.graph.learning.fitting import GraphFit, blocks
from ninefold.jobs.graph.learning.results import write_nodes
from ninefold.jobs.graph.learning.saving import GraphCursor, Saving
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.layout import GraphLayout
from ninefold.jobs.graph.partitions.sampling import Numbers
from ninefold.jobs.graph.partitions.shard import Shard
from ninefold.jobs.graph.section import Graph
from ninefold.nn.process_group import ProcessGroup
from ninefold.nn.wire import Diverged
from ninefold.protection.levels import PLAIN
from ninefold.report.train_section import TrainSection
from ninefold.scratch import scratch
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import TEST, VALIDATION, SnapshotFile

MOST_VALIDATING = 5000
PATIENT_STEPS, PATIENT_EPOCHS, MOST_STEPS = 60, 2, 4000
"""Training stops when neither so many steps nor so many epochs have improved it. A large graph may take 10 epochs."""
UNGUIDED_STEPS, UNGUIDED_EPOCHS = 500, 3
"""With nothing to validate on, it runs for the longer of these."""
_LEAST_IMPROVEMENT = 1e-4
_FOR_MEASURING, _FOR_THE_END = 10, 11


async def train(
    context: StageContext, group: ProcessGroup, settings: Graph, layout: GraphLayout, snapshot: SnapshotFile
) -> Outcome:
    report, width = await _train(context, group, settings, layout)
    group.wait_for_all()
    if not group.first:
        return Outcome()
    parts = [context.folders.work(f"outputs/{rank}") for rank in range(group.size)]
    path = write_nodes(context, snapshot, parts, width, layout.classes if settings.task == "classify" else None)
    unmeasured = settings.task != "embed" and settings.holdout and not report.holdout_rows
    warnings = ["Nothing fell in the holdout, so the model's quality was not measured."] if unmeasured else []
    return Outcome(report={"train": report.stored()}, results={"nodes.parquet": path}, warnings=warnings)


async def _train(
    context: StageContext, group: ProcessGroup, settings: Graph, layout: GraphLayout
) -> tuple[TrainSection, int]:
    """Stores the outputs of this worker's nodes. Returns the report, and the outputs' width."""
    graph = SharedGraph(layout, Shard(context.storage, layout, group.rank), group)
    graph.reseed(settings.seed, _FOR_MEASURING)
    validating, testing = _held_out(context, graph, settings)
    guided = settings.epochs is None and any(count for (count,) in group.numbers(len(validating)))
    fit = GraphFit(graph, settings, keeps_best=guided)
    saving = Saving(context, group, fit)
    cursor = await saving.restore()
    with context.observer.span("fit"):
        await _fit(context, graph, settings, fit, saving, cursor, validating if guided else None)
    if guided:
        fit.swap_best(keep=False)

    with context.observer.span("infer"), torch.no_grad():
        graph.reseed(settings.seed, _FOR_THE_END)
        outputs = _everything(graph, fit)

        def stored(nodes: Numbers) -> torch.Tensor:
            return torch.from_numpy(graph.look_up(nodes, lambda rows: outputs.take(rows, axis=0))[0])

        report = _report(graph, fit, cursor, testing)
        report.metrics = report.alone = _measure(graph, settings, stored, testing)
        if settings.task == "link":
            report.popularity = measuring.by_popularity(graph, testing)
    with context.storage.create(context.folders.work(f"outputs/{group.rank}")) as file:
        for block in blocks(outputs):
            file.write(block.tobytes())
    return report, outputs.shape[1]


async def _fit(
    context: StageContext,
    graph: SharedGraph,
    settings: Graph,
    fit: GraphFit,
    saving: Saving,
    cursor: GraphCursor,
    validating: Numbers | None,
) -> None:
    steps = fit.steps_per_epoch
    most = (UNGUIDED_STEPS, UNGUIDED_EPOCHS) if validating is None else (MOST_STEPS, 10)
    epochs = settings.epochs or max(-(-most[0] // steps), most[1])
    name = "accuracy" if settings.task == "classify" else "auc"
    while not cursor.finished:
        began = time.perf_counter()
        cursor.loss += fit.learn(cursor.step) / steps
        cursor.step += 1
        context.observer.stepped(cursor.step, pipelined=False)
        context.progress(cursor.step / (epochs * steps))
        epoch, rest = divmod(cursor.step, steps)
        if not rest:
            loss, cursor.loss = float(graph.group.add_up(torch.tensor([cursor.loss]))), 0.0
            line, cursor.finished = f"Epoch {epoch}: training loss {loss:.4f}", epoch == epochs
            context.observer.plot("training loss", epoch, loss)
            if validating is not None:
                graph.reseed(settings.seed, _FOR_MEASURING)
                with torch.no_grad():
                    figures = _measure(graph, settings, fit.network.eval(), validating)
                context.observer.plot("validation loss", epoch, figures.get("log_loss"))
                context.observer.plot("validation auc", epoch, figures.get("auc"))
                line += f", validation {name} {figures[name]:.4f}"
                if (merit := (figures[name] or 0) - (figures.get("log_loss") or 0)) > cursor.best + _LEAST_IMPROVEMENT:
                    cursor.best, cursor.best_step = merit, cursor.step
                    fit.swap_best(keep=True)
                cursor.finished |= cursor.step - cursor.best_step >= max(PATIENT_STEPS, PATIENT_EPOCHS * steps)
            if cursor.finished or epoch % -(-PATIENT_STEPS // 4 // steps) == 0:
                context.log(line)
        cursor.seconds += time.perf_counter() - began
        await saving.save_if_due(cursor)


def _held_out(context: StageContext, graph: SharedGraph, settings: Graph) -> tuple[Numbers, Numbers]:
    """Returns this worker's validation and test sets: nodes, or edges that each have a negative sample."""
    shard, layout, group = graph.shard, graph.layout, graph.group
    if settings.task != "link":
        validating, testing = (shard.first + np.flatnonzero(shard.roles == role) for role in (VALIDATION, TEST))
        return validating[: MOST_VALIDATING // group.size], testing
    with context.storage.open(layout.held_out) as file:
        edges = np.frombuffer(file.read(), "<i8").reshape(-1, 2)
    parts = edges[: layout.validating][:MOST_VALIDATING], edges[layout.validating :]
    validating, testing = (
        measuring.with_negative_samples(graph, part[group.rank :: group.size].copy()) for part in parts
    )
    return validating, testing


def _measure(graph: SharedGraph, settings: Graph, outputs: Callable[[Numbers], torch.Tensor], held: Numbers) -> Metrics:
    if settings.task == "embed":
        return {}
    return (measuring.classified if settings.task == "classify" else measuring.linked)(graph, outputs, held)


def _everything(graph: SharedGraph, fit: GraphFit) -> NDArray[np.float32]:
    network, done = fit.network.eval(), 0
    outputs = scratch(
        (graph.shard.count, network.head.out_features if network.head else network.model.width),
        np.float32,
        in_order=True,
    )
    for vectors in network.model.everything():
        own = outputs[done : (done := done + len(vectors))]
        own[:] = network.finish(vectors).numpy()
        if not np.isfinite(own).all():
            raise Diverged("graph")
    return outputs


def _report(graph: SharedGraph, fit: GraphFit, cursor: GraphCursor, testing: Numbers) -> TrainSection:
    digest, epochs = hashlib.sha256(), cursor.step // fit.steps_per_epoch
    for weight in fit.network.parameters():
        digest.update(weight.detach().numpy().tobytes())
    for table in fit.tables:
        for block in blocks(table):
            digest.update(block[:, :-1].tobytes())
    section = train_section(
        rows=fit.examples,
        passes=epochs,
        seconds=cursor.seconds,
        batch_size=fit.batch_size,
        protection=PLAIN.name,
        epsilon=None,
    )
    section.epochs, section.workers = epochs, graph.group.size
    section.holdout_rows = sum(count for (count,) in graph.group.numbers(len(testing)))
    digests = graph.group.stacked(np.frombuffer(digest.digest(), np.uint8))
    section.weights_sha256 = hashlib.sha256(digests.data).hexdigest()
    return section
