"""A job's terms and this party's notes on them, laid out so that a person sees how two requests differ."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from ninefold.jobs.approval import in_words
from ninefold_coordinator.job import Job

Subjects = dict[str, list[str]]

_WORDS = re.compile(r" +|[^ ]+")
_GAPS = re.compile(r"( {2,})")


class Phrase(NamedTuple):
    text: str
    differs: bool = False

    @property
    def gap(self) -> bool:
        """It is a run of spaces, which a page must draw to make it visible."""
        return self.text.startswith("  ")


class Subject(NamedTuple):
    sentences: list[list[Phrase]]
    differs: bool = False


class ApprovalText(NamedTuple):
    job: Job
    name: list[Phrase]
    unusual: list[list[Phrase]]
    subjects: dict[str, Subject]


def phrases(text: str, *, differs: bool = False) -> list[Phrase]:
    return [Phrase(part, differs) for part in _GAPS.split(text) if part]


def approval_texts(jobs: Sequence[Job], notes: Sequence[Subjects]) -> list[ApprovalText]:
    """Marks the words in which each job's terms differ from those of the most similar other job.

    Jobs that differ only in their names are not compared in this way, or a request sent twice would have no marks.
    """
    terms = [_terms(job) for job in jobs]
    sentences = [{one for own in subjects.values() for one in own} for subjects in terms]
    texts = []
    for place, (job, own, noted) in enumerate(zip(jobs, terms, notes, strict=True)):
        others = (one for one in range(len(jobs)) if terms[one] != own)
        nearest = min(others, key=lambda one: len(sentences[place] ^ sentences[one]), default=place)
        theirs = terms[nearest]
        subjects = {name: _compared(text, theirs.get(name, [])) for name, text in own.items()}
        further = {name: Subject([phrases(one) for one in text]) for name, text in noted.items()}
        unusual = further.pop("unusual", Subject([])).sentences
        twins = (one.terms.name for one, text in zip(jobs, terms, strict=True) if text == own)
        name = _marked(job.terms.name, next((one for one in twins if one != job.terms.name), job.terms.name))
        first = {key: subjects.pop(key) for key in ("data", "settings")}
        texts.append(ApprovalText(job, name, unusual, first | further | subjects))
    return texts


def _terms(job: Job) -> Subjects:
    return {"settings": ["all at their defaults"]} | in_words(job.terms, job.party)


def _compared(own: list[str], theirs: list[str]) -> Subject:
    unpaired = " ".join(one for one in theirs if one not in own)
    return Subject([phrases(one) if one in theirs else _marked(one, unpaired) for one in own], own != theirs)


def _marked(text: str, other: str) -> list[Phrase]:
    words = _WORDS.findall(text)
    changes = difflib.SequenceMatcher(str.isspace, _WORDS.findall(other), words, autojunk=False).get_opcodes()
    parts = (phrases("".join(words[start:end]), differs=change != "equal") for change, _, _, start, end in changes)
    return [phrase for part in parts for phrase in part]
