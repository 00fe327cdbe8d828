"""A curious lead, written apart from the product's audit. It has the transcript and its own files.

The partner's true rows are read only to mark it, and for the people whom it is taken to know.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ninefold.protection.encrypted.layer import SCORE_UNIT
from ninefold.protection.encrypted.scores import MaskedScores, Released
from ninefold.tables.snapshot import FEATURE, SnapshotFile
from ninefold.v1.learn_pb2 import Folds, LayerShape, MaskKey
from tests.jobs.train.jobs import messages

KNOWN_PEOPLE, MARKED_PEOPLE = 1000, 5000


def received(job, wires):
    """The scores of all matched rows, and their folds, from a training of one partner and one worker."""
    lead = job.terms.lead
    (shape,), (key,) = messages(wires, LayerShape), messages(wires, MaskKey)
    paths = sorted(path for path in job.storage[lead].files("jobs") if "/masked/" in path)
    scores = Released(MaskedScores(job.storage[lead], paths, shape.width, SCORE_UNIT), key.key)[0 : shape.rows]
    return scores.astype(np.float64), np.frombuffer(messages(wires, Folds)[-1].folds, np.uint8)


def matched_rows(job, party, prefix=FEATURE):
    with SnapshotFile.open(job.storage[party], job.outcomes[party]["match"].rows) as rows:
        names = [name for name in rows.columns if name.startswith(prefix)]
        return pa.concat_tables(table for _, table in rows.tables(names, 0, rows.matched))


def as_numbers(column):
    """A number's rank, and whether it is missing; or whether a row has each of a category's commonest values."""
    if pa.types.is_string(column.type):
        codes = pc.dictionary_encode(column.combine_chunks(), null_encoding="encode").indices.to_numpy()
        return (codes[:, None] == np.argsort(-np.bincount(codes))[:16]).astype(float)
    values = column.to_numpy()
    ordered = np.sort(values[~np.isnan(values)])
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / max(2 * len(ordered), 1)
    return np.c_[2.5 * (np.where(np.isnan(values), 0.5, ranks) - 0.5), np.isnan(values)]


def recovered(views, table):
    """For each column, the share of its variance that the best of these views explains, given the known people.

    It tries ridge regression on random features, and the mean of the nearest known people.
    """
    columns = {name: as_numbers(table[name])[: KNOWN_PEOPLE + MARKED_PEOPLE] for name in table.column_names}
    known = min(KNOWN_PEOPLE, len(table) // 2)
    shares = dict.fromkeys((name for name, column in columns.items() if column[known:].var(0).sum()), 0.0)
    for view in views:
        for guess in _guesses(view[: KNOWN_PEOPLE + MARKED_PEOPLE], known):
            for name in shares:
                given, hidden = np.split(columns[name] - columns[name][:known].mean(0), [known])
                share = 1 - np.square(guess(given) - hidden).sum() / np.square(hidden - hidden.mean(0)).sum()
                shares[name] = max(shares[name], float(share))
    return shares


def _guesses(view, known):
    random, values = np.random.default_rng(0), (view - view.mean(0)) / (view.std(0) + 1e-12)
    mixing = random.normal(size=(values.shape[1], 250)) / values.shape[1] ** 0.5
    features = np.c_[values, np.maximum(values @ mixing + random.normal(size=250), 0)]
    seen, others = np.split(features - features[:known].mean(0), [known])
    for ridge in 0.1, 10, 1000:
        fit = np.linalg.solve(seen.T @ seen + ridge * np.eye(seen.shape[1]), seen.T)
        yield lambda given, fit=fit: others @ (fit @ given)
    distances = np.square(values[:known]).sum(1) - 2 * values[known:] @ values[:known].T
    nearest = distances.argsort(1)[:, :20]
    yield lambda given: given[nearest].mean(1)


def views_of(scores, folds):
    return [scores, np.c_[scores, np.eye(folds.max() + 1)[folds]]]


def linked(scores, folds, table, pairs=100):
    """Of the pairs of people in one fold whose scores are closest, the share that have equal rows."""
    rows = np.unique([repr(row) for row in zip(*table.to_pydict().values(), strict=True)], return_inverse=True)[1]
    gaps, equal = [], []
    for fold in np.unique(folds):
        own, values = rows[folds == fold], scores[folds == fold]
        distances = sum(np.square(column[:, None] - column) for column in values.T)
        distances[np.tril_indices(len(own))] = np.inf
        gaps.append(distances.min(1))
        equal.append(own == own[distances.argmin(1)])
    return float(np.concatenate(equal)[np.concatenate(gaps).argsort()[:pairs]].mean())
