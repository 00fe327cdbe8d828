"""The terminal's summary of a stage that ran without a coordinator."""

from ninefold.jobs.summary import summarise


def summary_of(terms, sections, party=None, warnings=()):
    about = {"job": "0", "name": terms.name, "state": "succeeded", "party": party or terms.lead, "warnings": warnings}
    return summarise(about | sections, terms)
