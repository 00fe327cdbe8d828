"""The stages that a trainer's worker runs. Importing this module loads torch."""

from contextlib import AbstractContextManager

import torch

from ninefold.errors import NinefoldError
from ninefold.learn import lead, partner, prediction
from ninefold.learn.model import Model
from ninefold.tables.snapshot import SnapshotFile
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step) -> Outcome:
    torch.set_num_threads(step.threads)
    if step.terms.train is None:
        raise NinefoldError("A job without [train] was asked to train.")
    role = lead.train if step.leads else partner.train
    with _rows(step, "match") as snapshot:
        return await role(step, step.terms.train, snapshot)


async def predict(step: Step) -> Outcome:
    torch.set_num_threads(step.threads)
    half = step.earlier["train"].model if "train" in step.earlier else step.stored_model
    if half is None:
        raise NinefoldError("A job without a model was asked to predict.")
    role = prediction.lead if step.leads else prediction.partner
    with _rows(step, "match_to_score" if "match_to_score" in step.earlier else "match") as snapshot:
        return await role(step, Model.load(step, half), snapshot)


def _rows(step: Step, stage: str) -> AbstractContextManager[SnapshotFile]:
    path = step.earlier[stage].rows
    if path is None:
        raise NinefoldError(f"The stage {stage} left no rows to read.")
    return SnapshotFile.open(step.storage, path)
