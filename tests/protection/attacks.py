"""A curious partner, written apart from the product's audit. It has the transcript, and the truth to mark itself by."""

import numpy as np
import torch

from ninefold.learn.schedule import Schedule
from ninefold.tables.snapshot import TRAIN, SnapshotFile
from ninefold.v1.learn_pb2 import Gradients, TrainingPlan
from tests.trainer.jobs import messages


def folded_auc(scores, labels):
    ranks, positives = scores.argsort().argsort() + 1, labels.sum()
    auc = (ranks[labels].sum() - positives * (positives + 1) / 2) / (positives * (~labels).sum())
    return max(auc, 1 - auc)


def both_tests(gradients, labels):
    direction = np.linalg.svd(gradients, full_matrices=False)[2][0]
    return folded_auc(np.linalg.norm(gradients, axis=1), labels), folded_auc(gradients @ direction, labels)


def attack(job):
    """The means of both tests over all batches, and both on each row's gradients summed over the epochs."""
    lead = job.terms.lead
    with SnapshotFile.open(job.storage[lead], job.outcomes[lead]["match"].rows) as rows:
        labels = np.concatenate([table["labels"].to_numpy() for _, table in rows.tables(["labels"], 0, rows.matched)])
    schedule = Schedule.accept(*messages(job.wires, TrainingPlan), job.terms.train, len(labels))
    labels, found = labels[schedule.roles == TRAIN] > 0, []
    sums = np.zeros((len(labels), job.terms.train.cut_width))
    for message in messages(job.wires, Gradients):
        epoch, start, stop = schedule.batch(message.step)
        batch = epoch.window(0)[1][start:stop]
        gradients = (
            torch.frombuffer(bytearray(message.values), dtype=torch.bfloat16).float().view(len(batch), -1).numpy()
        )
        found.append(both_tests(gradients, labels[batch]))
        sums[batch] += gradients
    names = "norm", "direction", "norm_over_epochs", "direction_over_epochs"
    return dict(zip(names, [*np.mean(found, axis=0), *both_tests(sums, labels)], strict=True))
