"""The levels of protection, and what each can cover."""

from typing import Literal, get_args

Level = Literal["plain", "noise", "dp", "encrypted"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""From the weakest to the strongest."""

DEFAULT_EPSILON = 2.0
LARGEST_ENCRYPTED_BATCH = 4096

_TASKS = {"noise": ("binary", "policy"), "dp": ("binary", "multiclass", "ctr_cvr", "policy")}


def obstacle(level: Level, task: str, *, negatives: bool) -> str | None:
    """What keeps a level from covering a task, if anything does."""
    if task not in _TASKS.get(level, (task,)):
        return f'the task "{task}"'
    return "`negatives`, whose label the partner knows" if level == "dp" and negatives else None


def require_cover(level: Level, task: str, *, negatives: bool) -> None:
    if what := obstacle(level, task, negatives=negatives):
        able = ", ".join(f'"{one}"' for one in LEVELS if not obstacle(one, task, negatives=negatives))
        raise ValueError(f'the protection "{level}" cannot cover {what}. These levels can: {able}')
