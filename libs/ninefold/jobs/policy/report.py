"""What the report says of [policy]."""

from ninefold.report.presenter import Presenter

REPORT = Presenter()
