"""The stage that builds a graph, from the snapshot of its nodes and the table of its edges."""

import time

from ninefold.jobs.graph.partitions.building import Building
from ninefold.jobs.graph.partitions.edges import Edges
from ninefold.jobs.graph.partitions.nodes import Nodes
from ninefold.jobs.graph.section import Graph
from ninefold.plurals import counted
from ninefold.stage import subtasks
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import SnapshotFile


async def build(context: StageContext) -> Outcome:
    settings, read, began = context.terms.require(Graph), context.earlier["match"], time.monotonic()
    assert read.rows and read.ids and context.source.edges
    edges = Edges(context.source.edges)
    with SnapshotFile.open(context.storage, read.rows) as snapshot:
        nodes = Nodes(snapshot, read.features, Origin.of(context.source, context.party))
        building = Building(context, settings, nodes, edges)
        layout = building.build(read.ids, snapshot.classes)
    subtasks.save(context.storage, path := context.folders.work("graph/layout.json"), layout)
    context.log(f"Built a graph of {layout.nodes:,} nodes and {layout.edges:,} edges.")

    counts, warnings = building.counts, edges.warnings
    if unknown := edges.skipped["unknown_node"]:
        warnings.append(f"{edges.origin.file} has {counted(unknown, 'edge')} to an unknown node, which were left out.")
    for file, attributes in (Origin.of(context.source).file, nodes.attributes), (edges.origin.file, edges.attributes):
        if names := ", ".join(f'"{name}"' for name in attributes.unused[:10]):
            warnings.append(
                f"Of {file}, these columns are not used, since no value repeats in its first rows: {names}."
            )
    report = {
        "nodes": layout.nodes,
        "edges": layout.edges,
        "rows": edges.rows,
        "skipped": {"unknown_node": 0, "self_loop": 0, **edges.skipped, "repeated": counts["repeated"]},
        **{name: counts[name] for name in ("held_out", "isolated", "most_neighbours")},
        "node_types": len(layout.node_types),
        "partitions": len(layout.partitions),
        "seconds": round(time.monotonic() - began, 3),
    }
    return Outcome(report={"graph": report}, rows=path, warnings=warnings)
