"""Regression."""

import numpy as np
from scipy import stats

from keras_dbc.tasks.base import Predictions, Suspects, Task

_STRATA = 10
_WRONG_FROM = 3.5  # robust standard deviations, after Iglewicz and Hoaglin
_RANGE = 5.0, _WRONG_FROM, 2.5


class Numbers(Task):
    """Several for each row, in any shape."""

    def constant(self, predictions: Predictions) -> np.ndarray:
        y, weights = _flat(predictions)
        means = (y * weights).sum(axis=0) / weights.sum(axis=0).clip(np.finfo(float).tiny)
        return means.reshape(predictions.outputs.shape[1:])

    def suspects(
        self, predictions: Predictions, own_outputs: np.ndarray | None, copies: np.ndarray
    ) -> Suspects:
        """Each row's target that is farthest from its prediction, in that target's usual errors."""
        y, weights = _flat(predictions)
        outputs = predictions.outputs.reshape(y.shape)
        if own_outputs is not None:
            outputs = (outputs + own_outputs.reshape(y.shape)) / 2
        errors = np.ma.masked_array(y - outputs, weights == 0)
        sizes = np.abs(errors - np.ma.median(errors, axis=0))
        usual = np.ma.median(sizes, axis=0) / stats.norm.ppf(0.75)
        usual = np.ma.where(usual > 0, usual, sizes.mean(axis=0))
        distances = np.ma.filled(sizes / usual, 0)
        rows = np.arange(len(y))
        worst = distances.argmax(axis=1)
        distances = distances[rows, worst]
        low, likeliest, high = (int((distances > limit).sum()) for limit in _RANGE)
        return Suspects(
            rows=rows,
            scores=distances - _WRONG_FROM,
            given=y[rows, worst],
            suggested=outputs[rows, worst],
            n_wrong=(low, likeliest, high),
            positions=worst if y.shape[1] > 1 else None,
        )


class Number(Numbers):
    """One for each row. Its boundary is where the prediction crosses a threshold.

    Args:
        labels: Sorted.
        values: The target behind each.
        threshold: The user's, or else the median target.
    """

    has_boundary = True

    def __init__(self, labels: np.ndarray, values: np.ndarray, threshold: float) -> None:
        self._known_labels = labels
        self._values = values
        self._threshold = threshold

    def _values_of(self, labels: np.ndarray) -> np.ndarray:
        return self._values[np.searchsorted(self._known_labels, labels)]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return (self._values_of(labels) > self._threshold).astype(np.int64)[:, None]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        ranks = stats.rankdata(self._values_of(labels), "min") - 1
        return (ranks * _STRATA // len(labels)).astype(np.int64)

    def cut_off(self, threshold: float | None) -> float:
        return self._threshold

    def class_names(self, given: object, n_classes: int) -> list[str] | None:
        return [f"up to {self._threshold:.4g}", f"above {self._threshold:.4g}"]


def _flat(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """(n, targets) the targets and their weights."""
    shape = predictions.outputs.shape
    weights = predictions.weights
    weights = weights.reshape(*weights.shape, *[1] * (len(shape) - weights.ndim))
    weights = np.broadcast_to(weights, shape).reshape(shape[0], -1)
    return predictions.y.reshape(weights.shape).astype(float), weights
