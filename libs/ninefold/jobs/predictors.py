"""Finds a stored model's predictor through the list of kinds. Importing this module loads torch."""

from ninefold.jobs.kinds import kind_of_task
from ninefold.models.file import Model
from ninefold.models.predictor import Predictor


def predictor_of(model: Model) -> Predictor:
    predictor: Predictor = kind_of_task(model.design.settings.task).predictor.load()(model)
    return predictor
