"""What the report says of [tally]."""

from ninefold.report.page import Page, Series, Tile
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.section import ReportSection


class TallySection(ReportSection):
    key = "tally"

    total: int


class TallyPresenter(Presenter):
    def lines(self, report: Report) -> Lines:
        tally = report.section(TallySection)
        return {"Tally": [f"The amounts add up to about {tally.total:,}"] if tally else []}

    def page(self, report: Report, curves: Series) -> Page:
        tally = report.section(TallySection)
        return Page(tiles=[Tile("Total amount", f"{tally.total:,}", "rounded")] if tally else [], cards=[])
