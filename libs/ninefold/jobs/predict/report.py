"""What the report says of [predict]."""

from ninefold.report.presenter import Presenter

REPORT = Presenter()
