"""What the report says of [graph]."""

from ninefold.jobs.graph.section import Graph
from ninefold.jobs.match.report import RowCounts, funnel_card
from ninefold.report import training
from ninefold.report.page import Page, ReportCard, Series, Tile
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.train_section import TrainSection

_SKIP_REASONS = {
    "unknown_node": "to an unknown node",
    "self_loop": "from a node to itself",
    "no_weight": "of weight 0",
    "repeated": "repeated",
}


class GraphSection(RowCounts):
    """Its rows are those of the table of edges."""

    key = "graph"

    nodes: int
    isolated: int
    edges: int
    held_out: int


class GraphPresenter(Presenter):
    def lines(self, report: Report) -> Lines:
        graph, train = report.section(GraphSection), report.section(TrainSection)
        return {"Graph": _graph_lines(graph) if graph else [], "Train": _train_lines(report, train) if train else []}

    def page(self, report: Report, curves: Series) -> Page:
        tiles, cards = [], []
        if graph := report.section(GraphSection):
            tiles.append(Tile("Nodes", f"{graph.nodes:,}", f"{graph.edges:,} edges, {graph.isolated:,} isolated"))
            cards.append(_funnel_card(graph))
        if train := report.section(TrainSection):
            tiles += training.quality_tiles(report, train, f"on {training.held_out(train)}")
            tiles.append(training.rows_tile(train))
        return Page(tiles, cards + training.epoch_cards(report, curves))


def _graph_lines(graph: GraphSection) -> list[str]:
    lines = [f"{graph.nodes:,} nodes, {graph.isolated:,} of them isolated, and {graph.edges:,} edges"]
    others = graph.left_out(_SKIP_REASONS)
    if graph.held_out:
        others.append(f"{graph.held_out:,} held out")
    if others:
        lines.append(f"Other edges: {', '.join(others)}")
    return lines


def _train_lines(report: Report, train: TrainSection) -> list[str]:
    unit = "edges" if report.terms.require(Graph).task == "link" else "nodes"
    lines = [training.pace_line(train), *training.quality_lines(report, train, f"On {training.held_out(train, unit)}:")]
    if (auc := train.popularity.get("auc")) is not None:
        lines.append(f"Popularity alone has AUC {auc:.3f}")
    return lines


def _funnel_card(graph: GraphSection) -> ReportCard:
    counts = {"Edges read": graph.rows, "Edges in the graph": graph.edges}
    if graph.held_out:
        counts["Edges held out"] = graph.held_out
    return funnel_card("Rows", counts, graph.left_out(_SKIP_REASONS))
