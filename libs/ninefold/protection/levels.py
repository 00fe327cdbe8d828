"""The closed list of levels."""

from typing import Literal

from ninefold.deferred import Deferred
from ninefold.protection.level import Level, LevelKeys, Words

LevelName = Literal["plain", "dp", "encrypted"]
StoredLevelName = Literal[LevelName, "noise"]
"""Stored terms, models and reports may also name `noise`, which no new job can have."""

DEFAULT_EPSILON = 2.0
NOISE_IS_GONE = (
    'the protection "noise" no longer exists, since a partner could read the labels through it. Use "encrypted", '
    "which is the default"
)

_ALL_TASKS = frozenset({"binary", "multiclass", "regression", "ctr_cvr", "recall", "policy"})
_REBUILDS = "{lead} can rebuild most of {partner}'s columns"


def _activations(keys: LevelKeys) -> int | None:
    if keys.model == "linear":
        return None
    return keys.bottom[-1] + (keys.embedding + 1 if keys.model == "deepfm" else 0)


def _scores(keys: LevelKeys) -> int:
    return keys.cut_width or (2 if keys.has_one_output else 8)


def _stepwise_width(keys: LevelKeys) -> dict[str, int]:
    """A stored model lacks `cut_width` if it was trained step by step."""
    return {"cut_width": keys.embedding} if keys.cut_width is None else {}


PLAIN = Level(
    name="plain",
    satisfies=frozenset({"plain"}),
    tasks=_ALL_TASKS,
    covers_negatives=True,
    one_pass=False,
    randomises_labels=False,
    hides_labels=False,
    words=Words(
        brief="a partner gets the labels, and the lead can rebuild most of its columns",
        claim=f"{{partner}} gets the labels from the gradients, and {_REBUILDS}",
        lead_learns=_REBUILDS,
        partner_receives="gradients, and so gets the labels",
    ),
    most_numbers=_activations,
    stored_defaults=lambda keys: {},
    model=Deferred("ninefold.protection.plain.model:SplitModel"),
    trainer=Deferred("ninefold.protection.plain.training:SplitTrainer"),
)

DP = Level(
    name="dp",
    satisfies=frozenset({"plain", "dp"}),
    tasks=frozenset({"binary", "multiclass", "ctr_cvr", "policy"}),
    covers_negatives=False,
    one_pass=False,
    randomises_labels=True,
    hides_labels=True,
    words=Words(
        brief="labels are randomised, but the lead can rebuild most of a partner's columns",
        claim=f"the labels are randomised at epsilon {{epsilon:g}}, but {_REBUILDS}",
        lead_learns=_REBUILDS,
        partner_receives="gradients of randomised labels, and learns no more of a true label than epsilon allows",
    ),
    most_numbers=PLAIN.most_numbers,
    stored_defaults=PLAIN.stored_defaults,
    model=PLAIN.model,
    trainer=PLAIN.trainer,
)

ENCRYPTED = Level(
    name="encrypted",
    satisfies=frozenset({"plain", "dp", "encrypted"}),
    tasks=_ALL_TASKS,
    covers_negatives=True,
    one_pass=True,
    randomises_labels=False,
    hides_labels=True,
    words=Words(
        brief="a partner sees only ciphertexts, and the lead a few scores for each person",
        claim="{partner} receives only ciphertexts, and {lead} a few scores for each person",
        lead_learns=(
            "each score can show up to one column's worth of {partner}'s table: if {lead} knows a column for some "
            "people, it can make that column its label, and so take it nearly whole"
        ),
        partner_receives="only ciphertexts, whose number and size do not depend on the labels",
    ),
    most_numbers=_scores,
    stored_defaults=_stepwise_width,
    model=Deferred("ninefold.protection.encrypted.model:OnePassModel"),
    trainer=Deferred("ninefold.protection.encrypted.training:OnePassTrainer"),
)

NOISE = Level(
    name="noise",
    satisfies=PLAIN.satisfies,
    tasks=frozenset(),
    covers_negatives=False,
    one_pass=False,
    randomises_labels=False,
    hides_labels=False,
    words=Words(
        brief="a partner gets the labels in spite of the noise, and the lead can rebuild most of its columns",
        claim=f"{{partner}} can take the noise off the gradients and get the labels, and {_REBUILDS}",
        lead_learns=_REBUILDS,
        partner_receives="gradients with noise that it can take off, and so gets the labels",
    ),
    most_numbers=PLAIN.most_numbers,
    stored_defaults=PLAIN.stored_defaults,
    model=PLAIN.model,
    trainer=PLAIN.trainer,
)
"""It describes what is stored, and covers no new job."""

LEVELS = {level.name: level for level in (PLAIN, DP, ENCRYPTED, NOISE)}


def require_own_keys(level: Level, keys: LevelKeys) -> None:
    """Raises ValueError if a section sets a key that belongs to another level."""
    if keys.epsilon is not None and not level.randomises_labels:
        raise ValueError('`epsilon` is for the protection "dp". Set that, or remove it')
    if keys.cut_width is not None and keys.protection is not None and not level.one_pass:
        raise ValueError(
            '`cut_width` is for the protection "encrypted". Under the others, the last of `bottom` is the width'
        )


def require_cover(level: Level, task: str, *, negatives: bool) -> None:
    if what := level.obstacle(task, negatives=negatives):
        able = ", ".join(f'"{one.name}"' for one in LEVELS.values() if not one.obstacle(task, negatives=negatives))
        raise ValueError(f'the protection "{level.name}" cannot cover {what}. These levels can: {able}')
