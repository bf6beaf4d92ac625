"""Regression."""

import math

import numpy as np
from scipy import stats

from keras_dbc.tasks.base import Evidence, Predictions, Suspects, Task

_STRATA = 10
_WRONG_FROM = 3.5  # robust standard deviations, after Iglewicz and Hoaglin
_RANGE = 5.0, _WRONG_FROM, 2.5
_CLIPPED_AT = 2.0  # robust standard deviations, so that wrong targets do not sway a mean
_MOST_BINS = 5
_LEAST_ROWS_PER_BIN = 40


class Numbers(Task):
    """Several for each row, in any shape."""

    def fits_output(self, output_shape: tuple[int, ...], label_width: int) -> bool:
        return math.prod(output_shape) == label_width

    def constant(self, predictions: Predictions) -> np.ndarray:
        y, weights = _flat(predictions)
        means = (y * weights).sum(axis=0) / weights.sum(axis=0).clip(np.finfo(float).tiny)
        return means.reshape(predictions.outputs.shape[1:])

    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        """Each row's target that is farthest from its prediction, in that target's usual errors."""
        y, weights = _flat(predictions)
        outputs = predictions.outputs.reshape(y.shape)
        if evidence.own_outputs is not None:
            outputs = (outputs + evidence.own_outputs.reshape(y.shape)) / 2
        is_real = weights > 0
        distances = np.zeros(y.shape)
        for target in np.flatnonzero(is_real.any(axis=0)):
            cells = is_real[:, target], target
            distances[cells] = _robust_distances(y[cells], outputs[cells])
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


def _robust_distances(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """How unusual each error is among the rows with like predictions, in standard deviations.

    Errors often grow with the target, as a price's do. One scale for all the rows would then
    suspect the large targets, and miss mistakes in the small ones.
    """
    errors = y - predicted
    errors -= np.median(errors)
    deviation = _robust_deviation(errors)
    limit = _CLIPPED_AT * deviation
    errors -= _local_mean(errors.clip(-limit, limit), predicted)
    sizes = np.abs(errors).clip(max=limit)
    if not sizes.any():
        return sizes
    # A bin's figure is noisy and may be zero, so the root draws it halfway to that of all the rows.
    spreads = np.sqrt((_local_mean(sizes, predicted) / sizes.mean()).clip(min=0.1))
    return np.abs(errors) / (spreads * deviation)


def _robust_deviation(errors: np.ndarray) -> float:
    sizes = np.abs(errors)
    return float(np.median(sizes) / stats.norm.ppf(0.75) or np.mean(sizes))


def _local_mean(values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each row, between the means in the nearest bins of the predictions.

    Medians would jump from bin to bin where the targets are whole numbers, such as grades.
    """
    n_bins = min(_MOST_BINS, len(values) // _LEAST_ROWS_PER_BIN)
    edges = np.quantile(predicted, np.linspace(0, 1, n_bins + 1)[1:-1])
    bin_of_row = np.searchsorted(edges, predicted)
    bins = [bin_of_row == number for number in np.unique(bin_of_row)]
    centres = [np.median(predicted[rows]) for rows in bins]
    means = [np.mean(values[rows]) for rows in bins]
    return np.interp(predicted, centres, means)


def squared_errors(predictions: Predictions) -> np.ndarray:
    """Each row's weighted sum."""
    y, weights = _flat(predictions)
    return (weights * np.square(y - predictions.outputs.reshape(y.shape))).sum(axis=1)


def _flat(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """(n, targets) the targets and their weights."""
    shape = predictions.outputs.shape
    weights = predictions.weights
    weights = weights.reshape(*weights.shape, *[1] * (len(shape) - weights.ndim))
    weights = np.broadcast_to(weights, shape).reshape(shape[0], -1)
    return predictions.y.reshape(weights.shape).astype(float), weights
