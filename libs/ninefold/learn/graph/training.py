"""One worker's side of a graph job: it trains, works out its own nodes, and the first then joins the results."""

import hashlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ninefold.graphs.layout import Layout
from ninefold.graphs.sampling import Numbers
from ninefold.graphs.shard import Shard
from ninefold.learn.graph import measuring
from ninefold.learn.graph.fitting import GraphFit, blocks
from ninefold.learn.graph.results import write_nodes
from ninefold.learn.graph.saving import Cursor, Saving
from ninefold.learn.graph.shared import SharedGraph
from ninefold.learn.metrics import Metrics
from ninefold.learn.team import Team
from ninefold.learn.wire import Diverged
from ninefold.scratch import scratch
from ninefold.spec.graph import Graph
from ninefold.tables.snapshot import TEST, VALIDATION, SnapshotFile
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step

MOST_VALIDATING = 5000
PATIENT_STEPS, PATIENT_EPOCHS, MOST_STEPS = 60, 2, 4000
"""Training stops when neither so many steps nor so many epochs have improved it. A large graph may take 10 epochs."""
UNGUIDED_STEPS, UNGUIDED_EPOCHS = 500, 3
"""With nothing to validate on, it runs for the longer of these."""
_LEAST_IMPROVEMENT = 1e-4
_FOR_MEASURING, _FOR_THE_END = 10, 11


async def train(step: Step, team: Team, settings: Graph, layout: Layout, snapshot: SnapshotFile) -> Outcome:
    report, width = await _train(step, team, settings, layout)
    team.wait_for_all()
    if not team.first:
        return Outcome()
    parts = [step.folders.work(f"outputs/{rank}") for rank in range(team.size)]
    path = write_nodes(step, snapshot, parts, width, layout.classes if settings.task == "classify" else None)
    unmeasured = settings.task != "embed" and settings.holdout and not report["holdout_rows"]
    warnings = ["Nothing fell in the holdout, so the model's quality was not measured."] * bool(unmeasured)
    return Outcome(report={"train": report}, results={"nodes.parquet": path}, warnings=warnings)


async def _train(step: Step, team: Team, settings: Graph, layout: Layout) -> tuple[dict[str, Any], int]:
    """Stores the outputs of this member's nodes. Returns the report, and the outputs' width."""
    graph = SharedGraph(layout, Shard(step.storage, layout, team.rank), team)
    graph.reseed(settings.seed, _FOR_MEASURING)
    validating, testing = _held_out(step, graph, settings)
    guided = settings.epochs is None and any(count for (count,) in team.numbers(len(validating)))
    fit = GraphFit(graph, settings, keeps_best=guided)
    saving = Saving(step, team, fit)
    cursor = await saving.restore()
    with step.observer.span("fit"):
        await _fit(step, graph, settings, fit, saving, cursor, validating if guided else None)
    if guided:
        fit.swap_best(keep=False)

    with step.observer.span("infer"), torch.no_grad():
        graph.reseed(settings.seed, _FOR_THE_END)
        outputs = _everything(graph, fit)

        def stored(nodes: Numbers) -> torch.Tensor:
            return torch.from_numpy(graph.look_up(nodes, lambda rows: outputs.take(rows, axis=0))[0])

        report = _report(graph, fit, cursor, testing)
        report["metrics"] = report["alone"] = _measure(graph, settings, stored, testing)
        if settings.task == "link":
            report["popularity"] = measuring.by_popularity(graph, testing)
    with step.storage.create(step.folders.work(f"outputs/{team.rank}")) as file:
        for block in blocks(outputs):
            file.write(block.tobytes())
    return report, outputs.shape[1]


async def _fit(
    step: Step,
    graph: SharedGraph,
    settings: Graph,
    fit: GraphFit,
    saving: Saving,
    cursor: Cursor,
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
        step.observer.stepped(cursor.step, pipelined=False)
        step.progress(cursor.step / (epochs * steps))
        epoch, rest = divmod(cursor.step, steps)
        if not rest:
            loss, cursor.loss = float(graph.team.add_up(torch.tensor([cursor.loss]))), 0.0
            line, cursor.finished = f"Epoch {epoch}: training loss {loss:.4f}", epoch == epochs
            step.observer.plot("training loss", epoch, loss)
            if validating is not None:
                graph.reseed(settings.seed, _FOR_MEASURING)
                with torch.no_grad():
                    figures = _measure(graph, settings, fit.network.eval(), validating)
                step.observer.plot("validation loss", epoch, figures.get("log_loss"))
                step.observer.plot("validation auc", epoch, figures.get("auc"))
                line += f", validation {name} {figures[name]:.4f}"
                if (merit := (figures[name] or 0) - (figures.get("log_loss") or 0)) > cursor.best + _LEAST_IMPROVEMENT:
                    cursor.best, cursor.best_step = merit, cursor.step
                    fit.swap_best(keep=True)
                cursor.finished |= cursor.step - cursor.best_step >= max(PATIENT_STEPS, PATIENT_EPOCHS * steps)
            if cursor.finished or epoch % -(-PATIENT_STEPS // 4 // steps) == 0:
                step.log(line)
        cursor.seconds += time.perf_counter() - began
        await saving.pause(cursor)


def _held_out(step: Step, graph: SharedGraph, settings: Graph) -> tuple[Numbers, Numbers]:
    """This member's part of what validates and what tests: nodes, or edges that each have a stranger."""
    shard, layout, team = graph.shard, graph.layout, graph.team
    if settings.task != "link":
        validating, testing = (shard.first + np.flatnonzero(shard.roles == role) for role in (VALIDATION, TEST))
        return validating[: MOST_VALIDATING // team.size], testing
    with step.storage.open(layout.held_out) as file:
        edges = np.frombuffer(file.read(), "<i8").reshape(-1, 2)
    parts = edges[: layout.validating][:MOST_VALIDATING], edges[layout.validating :]
    validating, testing = (measuring.with_strangers(graph, part[team.rank :: team.size].copy()) for part in parts)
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


def _report(graph: SharedGraph, fit: GraphFit, cursor: Cursor, testing: Numbers) -> dict[str, Any]:
    digest, epochs = hashlib.sha256(), cursor.step // fit.steps_per_epoch
    for weight in fit.network.parameters():
        digest.update(weight.detach().numpy().tobytes())
    for table in fit.tables:
        for block in blocks(table):
            digest.update(block[:, :-1].tobytes())
    return {
        "rows": fit.examples,
        "rows_per_second": round(fit.examples * epochs / cursor.seconds, 1),
        "seconds": round(cursor.seconds, 3),
        "epochs": epochs,
        "holdout_rows": sum(count for (count,) in graph.team.numbers(len(testing))),
        "batch_size": fit.batch_size,
        "workers": graph.team.size,
        "protection": "plain",
        "weights_sha256": hashlib.sha256(graph.team.stacked(np.frombuffer(digest.digest(), np.uint8)).data).hexdigest(),
    }
