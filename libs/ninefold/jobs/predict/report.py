"""What the report says of [predict], and of the rows that any kind scores with the model that it has just trained."""

from pydantic import BaseModel

from ninefold.jobs.predict.kind import scores_other_rows
from ninefold.report import exposure, wording
from ninefold.report.page import Bar, Block, Footnote, Page, Paragraph, Pill, ReportCard, Series, Subheading, Tile
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.section import ModelSection, ReportSection
from ninefold.spec.terms import BaseTerms

SCORE = "score"
"""The key of the lead's scores in `drift`."""
_MOST_NAMED, _MOST_BARS, _SOME_DRIFT = 3, 8, 0.1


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
    drift: dict[str, float] = {}
    """The population stability index against training, by column. The lead also has SCORE and its partners."""
    drift_large: list[str] = []
    """The keys of `drift` of which the job warns."""
    drift_unchecked: list[str] = []
    """The keys that `drift` lacks, since there is nothing to compare."""


def scores_training_rows(terms: BaseTerms) -> bool:
    """Whether the job trains a model, and scores the same tables with it."""
    return bool(terms.training) and not scores_other_rows(terms)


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
    for partner, count in (predict.lookups or {}).items():
        tiles.append(Tile("Live look-ups", f"{count:,}", f"IDs of {partner}"))
    return tiles


class PredictPresenter(Presenter):
    """A kind that trains the model reports the scoring itself, since it knows what a row gets."""

    def lines(self, report: Report) -> Lines:
        if report.terms.training or not (lines := scoring_lines(report)):
            return {"Drift": _drift_lines(report)}
        if report.leads and (model := report.section(ModelSection)):
            lines.append(f'With "{model.name}", version {model.version}')
        return {"Predict": lines + _received(report), "Drift": _drift_lines(report)}

    def page(self, report: Report, curves: Series) -> Page:
        if report.terms.training:
            return Page(tiles=[], cards=_drift_cards(report))
        received = [Paragraph(f"{sentence}.") for sentence in _received(report)]
        cards = [*_drift_cards(report), *([exposure.leak_card([*received])] if received else [])]
        return Page(tiles=scoring_tiles(report), cards=cards)


def _received(report: Report) -> list[str]:
    predict = report.section(PredictSection)
    return exposure.received(report, predict.scores_per_person, fixed_scores=True) if predict else []


def _with_drift(report: Report) -> PredictSection | None:
    predict = report.section(PredictSection)
    has_figures = predict and (predict.drift or predict.drift_unchecked)
    return predict if has_figures and not scores_training_rows(report.terms) else None


def _ranked(report: Report, predict: PredictSection) -> tuple[list[str], list[str]]:
    """The keys of `drift`: those of the scores and the partners, and the columns, the most drifted first."""
    outputs = [key for key in (SCORE, *report.terms.partners) if report.leads and key in predict.drift]
    columns = [key for key in predict.drift if key not in outputs]
    return outputs, sorted(columns, key=lambda key: (key not in predict.drift_large, -predict.drift[key], key))


def _unchecked(predict: PredictSection) -> list[str]:
    names = predict.drift_unchecked
    more = f" and {len(names) - _MOST_BARS:,} more" if names[_MOST_BARS:] else ""
    return [f"Not compared with training: {', '.join(names[:_MOST_BARS])}{more}"] if names else []


def _drift_lines(report: Report) -> list[str]:
    if (predict := _with_drift(report)) is None:
        return []
    outputs, columns = _ranked(report, predict)
    groups = {"PSI against training": outputs, "Columns with the highest PSI": columns[:_MOST_NAMED]}
    lines = [
        f"{words}: {', '.join(f'{key} {predict.drift[key]:.2f}' for key in keys)}"
        for words, keys in groups.items()
        if keys
    ]
    return lines + _unchecked(predict)


def _drift_cards(report: Report) -> list[ReportCard]:
    if (predict := _with_drift(report)) is None:
        return []
    (outputs, columns), blocks = _ranked(report, predict), list[Block]()
    longest = max([0.5, *predict.drift.values()])

    def bar(key: str) -> Bar:
        index = predict.drift[key]
        return Bar(key, index / longest, f"{index:.2f}", "warn" if key in predict.drift_large else "first")

    if outputs:
        blocks.append(Subheading("Scores, and the numbers from partners" if outputs[1:] else "Scores"))
        blocks += [bar(key) for key in outputs]
    if columns:
        some = f": the {_MOST_BARS} of {len(columns):,} that moved most" if columns[_MOST_BARS:] else ""
        blocks += [Subheading(f"{report.party}'s columns{some}"), *(bar(key) for key in columns[:_MOST_BARS])]
    blocks += [Paragraph(f"{sentence}.") for sentence in _unchecked(predict)]
    pill = None
    if predict.drift:
        text = "Population stability index: below 0.1 is stable, and above 0.25 is large. A high figure is not marked "
        blocks.append(Footnote(text + "if it comes from too few rows, or from a date that moves on."))
        stable = max(predict.drift.values()) < _SOME_DRIFT
        pill = Pill("large drift", "warn") if predict.drift_large else Pill("stable", "good") if stable else None
    return [ReportCard("drift", "Drift", blocks, pill, "against training")]
