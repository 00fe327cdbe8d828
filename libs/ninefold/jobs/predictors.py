"""Finds a stored model's predictor through the list of kinds. Importing this module loads torch."""

from ninefold.jobs.kinds import KINDS, kind_of_task
from ninefold.jobs.model_kind import ModelKind
from ninefold.models.file import Model
from ninefold.models.predictor import Predictor
from ninefold.protection.levels import LEVELS


def predictor_of(model: Model) -> Predictor:
    predictor: Predictor = kind_of_task(model.design.settings.task).predictor.load()(model)
    return predictor


def import_all() -> None:
    """Imports the code that any stored model needs. A replica calls it first, so that no import delays a request."""
    for kind in KINDS:
        if isinstance(kind, ModelKind):
            kind.predictor.load()
    for level in LEVELS.values():
        level.model.load()
