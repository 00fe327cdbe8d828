"""A curious partner, written apart from the product's audit. It has the transcript, and the truth to mark itself by."""

import numpy as np
import torch

from ninefold.nn.schedule import Schedule
from ninefold.tables.snapshot import TRAIN, SnapshotFile
from ninefold.v1.learn_pb2 import Gradients, TrainingPlan
from tests.jobs.train.jobs import messages


def folded_auc(scores, labels):
    ranks, positives = scores.argsort().argsort() + 1, labels.sum()
    auc = (ranks[labels].sum() - positives * (positives + 1) / 2) / (positives * (~labels).sum())
    return max(auc, 1 - auc)


def scores_of_attacks(gradients, labels):
    directions = np.linalg.svd(gradients, full_matrices=False)[2]
    trailing = np.linalg.norm(gradients @ directions[len(directions) // 2 :].T, axis=1)
    return [folded_auc(one, labels) for one in (np.linalg.norm(gradients, axis=1), gradients @ directions[0], trailing)]


def attack(job):
    """The means of the tests over all batches, and each on each row's gradients summed over the epochs."""
    lead = job.terms.lead
    with SnapshotFile.open(job.storage[lead], job.outcomes[lead]["match"].rows) as rows:
        labels = np.concatenate([table["labels"].to_numpy() for _, table in rows.tables(["labels"], 0, rows.matched)])
    schedule = Schedule.accept(*messages(job.wires, TrainingPlan), job.terms.train, len(labels))
    labels, found = labels[schedule.roles == TRAIN] > 0, []
    sums = np.zeros((len(labels), job.terms.train.most_numbers))
    for message in messages(job.wires, Gradients):
        epoch, start, stop = schedule.batch(message.step)
        batch = epoch.window(0)[1][start:stop]
        gradients = (
            torch.frombuffer(bytearray(message.values), dtype=torch.bfloat16).float().view(len(batch), -1).numpy()
        )
        found.append(scores_of_attacks(gradients, labels[batch]))
        sums[batch] += gradients
    names = [test + span for span in ("", "_over_epochs") for test in ("norm", "direction", "residual")]
    return dict(zip(names, [*np.mean(found, axis=0), *scores_of_attacks(sums, labels)], strict=True))
