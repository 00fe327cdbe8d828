"""The choices that the console's form offers for a job that trains. Any other job is pasted as a job file."""

from typing import NamedTuple, get_args

from ninefold.jobs.train.kind import TrainKind
from ninefold.protection.levels import DEFAULT_EPSILON, ENCRYPTED


class LevelChoice(NamedTuple):
    name: str
    brief: str
    asks_epsilon: bool


class TrainingChoices(NamedTuple):
    tasks: tuple[str, ...]
    models: tuple[str, ...]
    levels: list[LevelChoice]
    """The strongest comes first."""
    default_level: str
    default_epsilon: float


def training_choices() -> TrainingChoices:
    kind = TrainKind()
    return TrainingChoices(
        tasks=kind.tasks,
        models=get_args(kind.section.model_fields["model"].annotation),
        levels=[LevelChoice(level.name, level.words.brief, level.randomises_labels) for level in reversed(kind.levels)],
        default_level=ENCRYPTED.name,
        default_epsilon=DEFAULT_EPSILON,
    )
