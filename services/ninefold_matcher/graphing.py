"""The stage that builds a graph, from the snapshot of its nodes and the table of its edges."""

import time

from ninefold.graphs.building import Building
from ninefold.graphs.edges import Edges
from ninefold.graphs.nodes import Nodes
from ninefold.tables.origin import Origin, counted
from ninefold.tables.snapshot import SnapshotFile
from ninefold.work import chores
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


def build_graph(step: Step) -> Outcome:
    settings, read, began = step.terms.graph, step.earlier["match"], time.monotonic()
    assert settings and read.rows and read.ids and step.source.edges
    edges = Edges(step.source.edges)
    with SnapshotFile.open(step.storage, read.rows) as snapshot:
        nodes = Nodes(snapshot, read.features, Origin.of(step.source, step.party))
        building = Building(step, settings, nodes, edges)
        layout = building.build(read.ids, snapshot.classes)
    chores.save(step.storage, path := step.folders.work("graph/layout.json"), layout)
    step.log(f"Built a graph of {layout.nodes:,} nodes and {layout.edges:,} edges.")

    counts, warnings = building.counts, edges.warnings
    if unknown := edges.skipped["unknown_node"]:
        warnings.append(f"{edges.origin.file} has {counted(unknown, 'edge')} to an unknown node, which were left out.")
    for file, attributes in (Origin.of(step.source).file, nodes.attributes), (edges.origin.file, edges.attributes):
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
