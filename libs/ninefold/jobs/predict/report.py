"""What the report says of [predict], and of the rows that any kind scores with the model that it has just trained."""

from pydantic import BaseModel

from ninefold.report import exposure, wording
from ninefold.report.page import Page, Paragraph, Series, Tile
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.section import ModelSection, ReportSection


class OnLabelledRows(BaseModel):
    rows: int
    left_out: int
    """The labelled rows of people whom the model was trained on, and those without an ID."""
    metrics: dict[str, float | None]


class PredictSection(ReportSection):
    key = "predict"

    rows: int = 0
    joint: int | None = None
    """It is absent until the rows are scored. Before that, the section may hold the figures of their match."""
    scores_per_person: int = 0
    """A job that also trains counts these under `train`."""
    lookups: dict[str, int] | None = None
    """With `live`: how many of each partner's IDs can be looked up."""
    measured: OnLabelledRows | None = None
    """At the lead, if the table has the model's label."""
    unmeasured: str | None = None
    """Why the model was not measured, although the table has that column."""


def scoring_lines(report: Report, outcome: str = "scored") -> list[str]:
    """`outcome` says what became of the rows."""
    predict, lead = report.section(PredictSection), report.terms.lead
    if predict is None or predict.joint is None:
        return []
    if not report.leads:
        lines = [f"took part in scoring {predict.joint:,} rows for {lead}"]
        return lines + [f"{lead} can look up any of {count:,} IDs live" for count in (predict.lookups or {}).values()]
    line = f"{predict.rows:,} rows {outcome}"
    if report.terms.partners:
        line += f": {predict.joint:,} jointly, {predict.rows - predict.joint:,} by {lead}'s own model"
    if predict.lookups is None:
        return [line, *_measured(predict)]
    others = "".join(f", and {count:,} IDs of {partner}" for partner, count in predict.lookups.items())
    return [line, f"Prepared for live requests: these rows{others}", *_measured(predict)]


def _measured(predict: PredictSection) -> list[str]:
    if (found := predict.measured) is None:
        return [f"The model was not measured on these rows, since {predict.unmeasured}"] if predict.unmeasured else []
    others = f", without {found.left_out:,} that it may have been trained on" if found.left_out else ""
    return [f"{wording.main_figures(found.metrics)} on {found.rows:,} labelled rows{others}"]


def scoring_tiles(report: Report) -> list[Tile]:
    predict = report.section(PredictSection)
    if predict is None or predict.joint is None:
        return []
    tiles = [Tile("Rows scored", f"{predict.rows:,}", f"{predict.joint:,} jointly")]
    if (found := predict.measured) and (figures := wording.main_figures(found.metrics, most=1)):
        tiles.append(Tile("On the scored rows", wording.capitalised(figures), f"{found.rows:,} that are new to it"))
    return tiles


class PredictPresenter(Presenter):
    """It speaks only for a stored model. A kind that trains one reports the scoring, since it knows what a row gets."""

    def lines(self, report: Report) -> Lines:
        if report.terms.training or not (lines := scoring_lines(report)):
            return {}
        if report.leads and (model := report.section(ModelSection)):
            lines.append(f'With "{model.name}", version {model.version}')
        return {"Predict": lines + _received(report)}

    def page(self, report: Report, curves: Series) -> Page:
        if report.terms.training:
            return Page(tiles=[], cards=[])
        received = [Paragraph(f"{sentence}.") for sentence in _received(report)]
        return Page(tiles=scoring_tiles(report), cards=[exposure.leak_card([*received])] if received else [])


def _received(report: Report) -> list[str]:
    predict = report.section(PredictSection)
    return exposure.received(report, predict.scores_per_person, fixed_scores=True) if predict else []
