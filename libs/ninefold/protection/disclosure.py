"""What a report says of the level under which a model was trained, including forms that only earlier releases had."""

from typing import Literal, NamedTuple

from ninefold.protection.levels import LEVELS, PLAIN


class Disclosure(NamedTuple):
    """Its texts may hold {lead}, {partner} and {epsilon}, like a level's words."""

    level: str
    claim: str
    tone: Literal["info", "warn", "bad"]
    """How much a reader should worry. Under any tone but `info`, the claim is shown as a warning."""
    fixed_scores: bool
    """The lead received a few fixed scores for each person, and not new numbers in every epoch."""
    audits_labels: bool
    """Partners saw gradients, so the audit of attacks on the labels applies."""
    recoverable_basis: str
    """What the audit of the partner's columns rests on."""
    terms_caveat: str = ""
    """How the training differed from what today's words for its terms say."""


def disclosure_of(name: str | None, *, states_cut_width: bool, counts_scores: bool) -> Disclosure:
    """The two flags say whether the report has `cut_width` and `scores_per_person`, which earlier releases lacked."""
    level = LEVELS[name or PLAIN.name]
    if level.one_pass and states_cut_width:
        return Disclosure(
            level=level.name,
            claim=level.words.claim,
            tone="info",
            fixed_scores=True,
            audits_labels=False,
            recoverable_basis="estimated for a lead that chooses its labels to learn the most",
        )
    if level.one_pass:
        return Disclosure(
            level=level.name,
            claim=(
                "{partner} received only ciphertexts, but an earlier release trained this model step by step, so "
                "{lead} received new numbers in every epoch and can rebuild most of {partner}'s columns"
            ),
            tone="warn",
            fixed_scores=False,
            audits_labels=False,
            recoverable_basis="estimated for one epoch, with a random layer",
            terms_caveat=(
                "These words describe training in one pass. An earlier release trained this job step by step, which "
                "showed {lead} more."
            ),
        )
    return Disclosure(
        level=level.name,
        claim=level.words.claim,
        tone="warn" if level.hides_labels else "bad",
        fixed_scores=False,
        audits_labels=True,
        recoverable_basis="measured on all passes" if counts_scores else "measured on the last pass only",
    )


def with_names(text: str, parties: list[str], epsilon: float | None = None) -> str:
    """Fills in a text that is written like a level's words."""
    lead, *partners = parties
    return text.format(lead=lead, partner=partners[0] if len(partners) == 1 else "each partner", epsilon=epsilon or 0)
