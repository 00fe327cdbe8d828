import math

import numpy as np
import pyarrow as pa
import pytest
import torch

from ninefold.jobs.online.learning import kernel
from ninefold.jobs.online.learning.gate import PromotionGate
from ninefold.jobs.online.learning.learner import Bias
from ninefold.jobs.online.learning.running import Running
from ninefold.nn import columns
from ninefold.nn.network import Design
from ninefold.nn.objectives import OBJECTIVES
from ninefold.protection.dp.labels import Response
from ninefold.spec.training import Training

TASKS = ["binary", "multiclass", "regression", "ctr_cvr"]


def drawn(task, rows):
    random, objective = np.random.default_rng(0), OBJECTIVES[task](["a", "b", "c"] * (task == "multiclass"))
    labels = random.integers(0, objective.label_values or 5, rows).astype(float)
    return objective, 2 * random.normal(size=(rows, objective.outputs)), labels, random.uniform(0.5, 2, rows)


def targets(labels, weights=1.0, before=np.nan):
    return np.column_stack(np.broadcast_arrays(labels, weights, before)).astype(float)


def test_the_table_follows_the_papers_algorithm():
    random, (alpha, l1, l2) = np.random.default_rng(0), (0.2, 0.5, 2.0)
    rows = (random.integers(0, 3, (200, 2)) + np.array([0, 3])).astype(np.int32)
    values, gradients = random.normal(size=(200, 2)).astype(np.float32), random.normal(0.1, 1, (200, 1))
    z, n = np.zeros(6), np.zeros(6)

    def weight(i):
        return 0 if abs(z[i]) <= l1 else -(z[i] - np.sign(z[i]) * l1) / ((1 + math.sqrt(n[i])) / alpha + l2)

    for i, slope in zip(rows.ravel(), (values * gradients).ravel(), strict=True):
        z[i] += slope - (math.sqrt(n[i] + slope**2) - math.sqrt(n[i])) / alpha * weight(i)
        n[i] += slope**2
    table = np.zeros((6, 1, 3))
    kernel.follow(table, rows, values, np.ones((2, 1), np.float32), np.array([alpha, l1, l2]), gradients)
    np.testing.assert_allclose(table[:, 0, kernel.WEIGHT], [weight(i) for i in range(6)])


@pytest.mark.parametrize(
    ("task", "epsilon"), [*((task, None) for task in TASKS), *((task, 1) for task in TASKS[:2]), ("ctr_cvr", 1)]
)
def test_gradients_are_those_of_training(task, epsilon):
    objective, outputs, labels, weights = drawn(task, 100)
    response = epsilon and Response(b"", epsilon, objective.label_values)
    bias = Bias(Design(Training(task=task), objective.outputs), response.replaced if response else 0.0)
    gradients = bias.learn(targets(labels, weights), outputs)

    said, labels = torch.tensor(outputs, requires_grad=True), torch.tensor(labels)
    wanted = response.losses(objective.log_chances(said, labels)) if response else objective.losses(said, labels)
    (wanted @ torch.tensor(weights).to(wanted.dtype)).backward()
    np.testing.assert_allclose(gradients, said.grad / (2 if task == "regression" else 1), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("task", TASKS)
def test_running_metrics_are_those_of_training(task):
    objective, outputs, labels, weights = drawn(task, 2000)
    running = Running(objective)
    for part in np.array_split(np.arange(2000), 3):
        running.add(outputs[part], labels[part], weights[part])
    condensed = objective.condense(torch.tensor(outputs), torch.tensor(labels)).numpy()
    assert running.metrics() == pytest.approx(objective.measure(condensed, labels)(weights), abs=1e-4)


@pytest.mark.parametrize("replaced", [0.0, 1e-9])
def test_the_bias_follows_a_change_quickly_and_a_rare_label_closely(replaced):
    rates = np.repeat([0.002, 0.5], [30_000, 2000])
    outputs = np.zeros((len(rates), 1))
    Bias(Design(Training(), 1), replaced).learn(targets(np.random.default_rng(0).random(len(rates)) < rates), outputs)
    chances = 1 / (1 + np.exp(-outputs[:, 0]))
    assert 0.001 < np.median(chances[15_000:30_000]) < 0.004
    assert chances[30_100:].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("knots", [[], [1.0], [-1.0, 0.0, 0.25, 3.0]])
def test_numbers_are_encoded_as_in_a_stored_model(knots):
    values = np.append(np.random.default_rng(0).normal(size=200) * 2, [np.nan, np.inf, -np.inf, 0.125, *knots])
    codes, ranks = np.empty(len(values), np.int32), np.empty(len(values), np.float32)
    kernel.bin_and_rank(values, np.array(knots), codes, ranks)
    wanted = columns.bin_and_rank(pa.chunked_array([values]), np.array(knots))
    assert (codes == wanted[0]).all()
    assert (ranks == wanted[1].astype(np.float32)).all()


@pytest.mark.parametrize(
    ("events", "rate", "skill", "reason"),
    [
        (199, 0.5, 1, "fewer than 200"),
        (900, 0, 1, "same label"),
        (900, 0.5, -0.5, "moving average"),
        (900, 0.5, 1, "passed"),
    ],
)
def test_the_gate_says_why(events, rate, skill, reason):
    gate, labels = PromotionGate(Design(Training(), 1), None, 0.5), np.random.default_rng(0).random(events) < rate
    outputs = skill * (2 * labels[:, None] - 1.0)
    gate.watch(np.arange(events, dtype=np.uint64), targets(labels), outputs)
    verdict = gate.judge()
    assert reason in verdict.reason
    assert verdict.passed == (reason == "passed")


def test_the_gate_judges_an_event_by_its_last_label():
    gate, labels = PromotionGate(Design(Training(), 1), None, 0.9), np.random.default_rng(0).random(900) < 0.5
    names, late = np.arange(900, dtype=np.uint64), labels & (np.arange(900) % 2 == 0)
    gate.watch(names, targets(labels & ~late), 10 * labels[:, None] - 5.0)
    assert not gate.judge().passed
    gate.watch(names[late], targets(labels[late], before=0), np.zeros((late.sum(), 1)))
    assert gate.judge()[:4] == (True, "it passed the gate", 900, 1)
