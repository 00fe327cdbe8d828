"""The terminal's summary of a stage that ran without a coordinator."""

from unittest.mock import ANY

from ninefold.jobs.summary import summarise

NO_DRIFT = {"drift": ANY, "drift_large": [], "drift_unchecked": []}
"""The keys of drift in the section `predict` of a healthy job."""


def summary_of(terms, sections, party=None, warnings=()):
    about = {"job": "0", "name": terms.name, "state": "succeeded", "party": party or terms.lead, "warnings": warnings}
    return summarise(about | sections, terms)
