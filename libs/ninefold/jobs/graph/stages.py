"""The stage `graph`. Importing this module loads torch."""

from ninefold.jobs.graph.extras import require_graph_extra
from ninefold.jobs.graph.learning import training
from ninefold.jobs.graph.partitions.layout import GraphLayout
from ninefold.jobs.graph.section import Graph
from ninefold.nn.devices import use_threads
from ninefold.nn.process_group import ProcessGroup
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.shares import on_all_workers
from ninefold.tables.snapshot import SnapshotFile

graph = on_all_workers


async def share(context: StageContext, rank: int) -> Outcome:
    settings = context.terms.require(Graph)
    require_graph_extra(settings.model)
    use_threads(context.threads)
    layout = GraphLayout.load(context.storage, context.rows_of("build"))
    with (
        SnapshotFile.open(context.storage, context.rows_of("match")) as snapshot,
        ProcessGroup(rank, settings.workers).joined(context) as group,
    ):
        return await training.train(context, group, settings, layout, snapshot)
