"""What the report says of [predict], and of the rows that any kind scores with the model that it has just trained."""

from ninefold.report import exposure
from ninefold.report.page import Page, Paragraph, Series, Tile
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.section import ModelSection, ReportSection


class PredictSection(ReportSection):
    key = "predict"

    rows: int = 0
    joint: int | None = None
    """It is absent until the rows are scored. Before that, the section may hold the figures of their match."""
    scores_per_person: int = 0
    """A job that also trains counts these under `train`."""
    lookups: dict[str, int] | None = None
    """With `live`: how many of each partner's IDs can be looked up."""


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
        return [line]
    others = "".join(f", and {count:,} IDs of {partner}" for partner, count in predict.lookups.items())
    return [line, f"Prepared for live requests: these rows{others}"]


def scoring_tiles(report: Report) -> list[Tile]:
    predict = report.section(PredictSection)
    if predict is None or predict.joint is None:
        return []
    return [Tile("Rows scored", f"{predict.rows:,}", f"{predict.joint:,} jointly")]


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
