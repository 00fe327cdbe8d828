"""What the report says of [train]."""

from ninefold.jobs.match.report import funnel_cards
from ninefold.jobs.predict.report import scoring_lines, scoring_tiles
from ninefold.report import exposure, training
from ninefold.report.page import Page, Series
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.train_section import TrainSection


class TrainPresenter(Presenter):
    def lines(self, report: Report) -> Lines:
        if (train := report.section(TrainSection)) is None:
            return {}
        lines = [
            training.pace_line(train),
            *training.quality_lines(report, train, f"On {training.held_out(train)}:"),
            *exposure.lines(report, train),
            *training.stored_lines(report),
        ]
        return {"Train": lines, "Predict": scoring_lines(report)}

    def page(self, report: Report, curves: Series) -> Page:
        if (train := report.section(TrainSection)) is None:
            return Page(tiles=[], cards=training.epoch_cards(report, curves))
        tiles = [
            *training.quality_tiles(report, train, f"on {training.held_out(train)}"),
            training.rows_tile(train),
            *scoring_tiles(report),
        ]
        cards = [
            *funnel_cards(report, train),
            *training.lift_cards(report, train),
            *training.epoch_cards(report, curves),
            *exposure.cards(report, train),
            *training.calibration_cards(train),
        ]
        return Page(tiles, cards, caveats=exposure.caveats(report, train))
