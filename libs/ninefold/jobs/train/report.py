"""What the report says of [train]."""

from ninefold.report.presenter import Presenter

REPORT = Presenter()
