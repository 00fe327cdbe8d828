"""What the report says of [graph]."""

from ninefold.report.presenter import Presenter

REPORT = Presenter()
