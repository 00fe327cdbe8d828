"""The compiled loops, which go event by event: FTRL-Proximal (McMahan et al., KDD 2013), and a bias that follows drift.

A table has, for each row and output, FTRL's z, the root of its n, and the weight that follows from the two.
An event is some rows of the table, each with a value. `factors` scales those values, by column and output.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Array = NDArray[Any]

BINARY, MULTICLASS, REGRESSION, CTR_CVR = range(4)
Z, ROOT, WEIGHT = range(3)
BETA = 1.0

MEMORIES = np.array([16.0, 64.0, 256.0, 1024.0, 8192.0, 65536.0])
"""Of each bias, in events. It takes Newton's step over so many, and the one with the least recent loss is used."""
_JUDGED_OVER = 1024
_LEAST_CURVATURE = 1.0
_REPAID_OVER = 1024
"""Corrections come in lumps, which would throw a quick bias far off. It gets their gradient over so many events."""
_LARGEST_ERROR = 100.0
"""In deviations of a regression's label. One that is further off pulls no harder."""
_TINY = 1e-300

_EVENTS = "f8[:, :, ::1], i4[:, ::1], f4[:, ::1], f4[:, ::1]"


def _compiled(signature: str) -> Callable[[Function], Function]:
    """When the module is imported, so that no event waits for it."""

    def build(function: Function) -> Function:
        options = {"nogil": True, "error_model": "numpy"}
        try:
            return cast(Function, numba.njit(signature, cache=True, **options)(function))
        except (OSError, RuntimeError):  # there is nowhere to keep it
            return cast(Function, numba.njit(signature, **options)(function))

    return build


def _inlined(function: Function) -> Function:
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


@_inlined
def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@_inlined
def _loss(task: int, replaced: float, outputs: Array, label: float, slopes: Array, bends: Array) -> float:
    """As the task's `Objective` has it, or `Response` if labels are `replaced`. Leaves its first two derivatives."""
    if task == REGRESSION:
        error = outputs[0] - label
        slopes[0], bends[0] = min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR), 1
        return float(slopes[0] * (2 * error - slopes[0]))
    if task == MULTICLASS:
        classes, highest, total = len(outputs), outputs.max(), 0.0
        for one in range(classes):
            slopes[one] = math.exp(outputs[one] - highest)
            total += slopes[one]
        for one in range(classes):
            slopes[one] /= total
            bends[one] = slopes[one] * (1 - slopes[one])
        chance = slopes[int(label)]
        slopes[int(label)] -= 1
    else:
        classes, click = 2, _sigmoid(outputs[0])
        chance = click if label > 0 else 1 - click
        slopes[0], bends[0] = click - (label > 0), click * (1 - click)
        if task == CTR_CVR:
            classes, then, bought = 3, _sigmoid(outputs[1]), label > 1
            both = click * then
            neither = max(1 - both, 1e-12)
            bends[1] = both * (1 - then) ** 2 / neither
            if replaced:
                chance *= (then if bought else 1 - then) if label > 0 else 1
                slopes[1] = (then - bought) * (label > 0)
            else:
                chance *= both if bought else neither
                pull = -1 if bought else both / neither
                slopes[0] += pull * (1 - click)
                slopes[1] = pull * (1 - then)
    if replaced:
        kept = (1 - replaced) * chance
        chance = kept + replaced / classes
        for one in range(len(outputs)):
            slopes[one] *= kept / chance
    return -math.log(max(chance, _TINY))


@_inlined
def _add_up(table: Array, rows: Array, values: Array, factors: Array, at: int, sums: Array) -> None:
    for output in range(len(sums)):
        total = 0.0
        for column in range(rows.shape[1]):
            total += table[rows[at, column], output, WEIGHT] * values[at, column] * factors[column, output]
        sums[output] = total


@_inlined
def _update(table: Array, rows: Array, values: Array, factors: Array, at: int, slopes: Array, rule: Array) -> None:
    slowness, l1, l2 = 1 / rule[0], rule[1], rule[2]
    for output in range(len(slopes)):
        for column in range(rows.shape[1]):
            row, slope = rows[at, column], slopes[output] * values[at, column] * factors[column, output]
            if slope:
                before = table[row, output, ROOT]
                root = math.sqrt(before * before + slope * slope)
                z = table[row, output, Z] + slope - (root - before) * slowness * table[row, output, WEIGHT]
                table[row, output, Z], table[row, output, ROOT] = z, root
                table[row, output, WEIGHT] = math.copysign(max(abs(z) - l1, 0), -z) / ((BETA + root) * slowness + l2)


@_compiled(f"f8[:, ::1]({_EVENTS})")
def sums(table: Array, rows: Array, values: Array, factors: Array) -> Array:
    found = np.empty((len(rows), table.shape[1]))
    for at in range(len(rows)):
        _add_up(table, rows, values, factors, at, found[at])
    return found


@_compiled(f"void({_EVENTS}, f8[::1], f8[:, ::1])")
def follow(table: Array, rows: Array, values: Array, factors: Array, rule: Array, gradients: Array) -> None:
    """`rule` is alpha, l1 and l2."""
    for at in range(len(rows)):
        _update(table, rows, values, factors, at, gradients[at], rule)


@_compiled(
    f"Tuple((f8[:, ::1], f8[::1]))({_EVENTS}, f8[::1], i8, f8, f8[:, :, ::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1])"
)
def learn(
    table: Array,
    rows: Array,
    values: Array,
    factors: Array,
    rule: Array,
    task: int,
    replaced: float,
    biases: Array,
    records: Array,
    debt: Array,
    targets: Array,
    outputs: Array,
) -> tuple[Array, Array]:
    """Adds to each event's `outputs` what the table and the bias say before it is learned. Gives gradients and losses.

    `biases` holds each one's values and their curvatures, and `records` its recent loss. A target is a label, a weight,
    and the label that the event was learned with before, or NaN.
    """
    width, count = outputs.shape[1], len(biases)
    gradients, losses = np.zeros_like(outputs), np.zeros(len(outputs))
    plain, shifted, slopes, bends, pull = np.empty(width), np.empty(width), np.empty(width), np.empty(width), debt * 0
    for at in range(len(outputs)):
        label, weight, before, best = targets[at, 0], targets[at, 1], targets[at, 2], 0
        for one in range(count):
            best = one if records[one] <= records[best] else best
        _add_up(table, rows, values, factors, at, plain)
        for output in range(width):
            plain[output] += outputs[at, output]
            outputs[at, output] = shifted[output] = plain[output] + biases[best, 0, output]
        if math.isnan(label) or not weight:
            continue
        if not math.isnan(before):
            _loss(task, replaced, shifted, label, pull, bends)
            _loss(task, replaced, shifted, before, slopes, bends)
            for output in range(width):
                pull[output] = weight * (pull[output] - slopes[output])
                debt[output] += pull[output]
        else:
            for one in range(count):
                for output in range(width):
                    shifted[output] = plain[output] + biases[one, 0, output]
                loss = _loss(task, replaced, shifted, label, slopes, bends)
                records[one] += weight * loss - records[one] / _JUDGED_OVER
                for output in range(width):
                    if one == best:
                        losses[at], pull[output] = loss, weight * slopes[output]
                    bend = biases[one, 1, output] = (
                        biases[one, 1, output] * (1 - 1 / MEMORIES[one]) + weight * bends[output]
                    )
                    slope = weight * slopes[output] + debt[output] / _REPAID_OVER
                    biases[one, 0, output] -= slope / (bend + _LEAST_CURVATURE * max(weight, 1))
            for output in range(width):
                debt[output] *= 1 - 1 / _REPAID_OVER
        for output in range(width):
            gradients[at, output] = pull[output]
        _update(table, rows, values, factors, at, pull, rule)
    return gradients, losses
