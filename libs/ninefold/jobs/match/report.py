"""What the report says of [match]."""

from ninefold.report.presenter import Presenter

REPORT = Presenter()
