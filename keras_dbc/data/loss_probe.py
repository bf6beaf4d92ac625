"""Finds out whether a loss of the user's own treats the targets as classes, or as numbers.

It is called on made-up outputs. The right ones must get a lower loss than any wrong ones. That is
not so for a loss that masks some targets, pairs rows, or reads the outputs in a way of its own.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from keras_dbc.utils.failures import attempt

LossFunction = Callable[[np.ndarray, np.ndarray], float]
"""Of a batch's targets and outputs."""

_ROWS = 32  # A loss on triplets takes their cube.
_ROUNDING = 1e-5


def telling_rows(y: np.ndarray) -> np.ndarray:
    """A few rows, among which are those with the values that may stand for "unknown"."""
    flat = y.reshape(len(y), -1)
    rows = [(flat == value).any(axis=1).argmax() for value in _telling_values(y)]
    return np.union1d(rows, np.arange(min(_ROWS, len(y))))


def _telling_values(y: np.ndarray) -> np.ndarray:
    values, counts = np.unique(y, return_counts=True)
    return np.unique([values[0], values[-1], values[counts.argmax()]])


def rewards_numbers(loss: LossFunction, y: np.ndarray) -> bool:
    """Whether it is least where each output equals its target."""
    right = y.reshape(len(y), -1) if y.ndim == 1 else y
    step = 0.5 * (np.std(y) or 1)
    labels = y.reshape(right.shape)
    # A loss of counts or ratios may have no value below zero.
    lower = right - step if right.min() < 0 else right / 2
    wrong = [*_spoiled(right, right + step, labels), *_spoiled(right, lower, labels)]
    return _is_least(loss, y, right, [each for each in wrong if (each != right).any()])


def rewards_classes(
    loss: LossFunction, y: np.ndarray, labels: np.ndarray, n_classes: int, is_bounded: bool | None
) -> bool:
    """Whether it is least where each label's class is predicted.

    Args:
        loss, y: The loss, and the targets as it takes them.
        labels: Their class numbers.
        n_classes: The length of the outputs' last axis, or 1 if each output is a yes or a no.
        is_bounded: Whether the outputs are probabilities, if that is known.
    """
    if n_classes == 1:
        is_right = labels > 0
        is_wrong = ~is_right
    else:
        labels = labels[..., None]
        is_right = labels == np.arange(n_classes)
        is_wrong = np.roll(is_right, 1, axis=-1)
    if is_bounded is not False:
        rest = 0.1 / max(1, n_classes - 1)
        right = np.where(is_right, 0.9, rest)
        wrong = list(_spoiled(right, np.where(is_wrong, 0.9, rest), labels))
        if n_classes == 1 and not is_right.all():
            wrong.append(np.where(is_right, 0.99, 0.6))
        if _is_least(loss, y, right, wrong):
            return True
    right = np.where(is_right, 4.0, -4.0)
    wrong = list(_spoiled(right, np.where(is_wrong, 1.0, -1.0), labels))
    if n_classes == 1 and not is_right.all():
        wrong.append(right + 8)  # A loss that only ranks the rows does not notice this.
    return not is_bounded and _is_least(loss, y, right, wrong)


def _spoiled(right: np.ndarray, wrong: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """Outputs that are wrong for all the labels, and for those of one value at a time."""
    yield wrong
    for value in _telling_values(labels):
        yield np.where(labels == value, wrong, right)


def _is_least(
    loss: LossFunction, y: np.ndarray, right: np.ndarray, wrong: list[np.ndarray]
) -> bool:
    def compare() -> bool:
        least = loss(y, right)
        margin = _ROUNDING * abs(least)
        return math.isfinite(least) and all(loss(y, each) > least + margin for each in wrong)

    return bool(attempt(compare))
