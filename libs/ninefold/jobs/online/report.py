"""What the report says of [online]."""

from ninefold.report.presenter import Presenter

REPORT = Presenter()
