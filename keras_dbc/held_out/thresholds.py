"""The threshold at which a binary output's held-out predictions do best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn import metrics

from keras_dbc.held_out.calibration import Calibration, Scale
from keras_dbc.stopping.curves import FOLDS
from keras_dbc.tasks import Classes, Predictions, Task
from keras_dbc.utils import checks

Metric = Callable[[np.ndarray, np.ndarray], float]
"""A function of labels and predicted labels. Higher is better."""

_METRICS: dict[str, Metric] = {
    "f1": lambda labels, predicted: metrics.f1_score(labels, predicted, zero_division=0),
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
}
_MOST_TRIED = 500


class BinaryPredictions(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray  # of class 1

    def best_threshold(self, metric: str | Metric) -> float:
        if not callable(metric):
            checks.one_of("metric", metric, list(_METRICS))
            metric = _METRICS[metric]
        thresholds = self._thresholds()
        scores = [metric(self.labels, (self.probabilities > t).astype(int)) for t in thresholds]
        best = thresholds[np.asarray(scores) == np.nanmax(scores)]
        return float(best[len(best) // 2])

    def _thresholds(self) -> np.ndarray:
        """Midway between two rows. Within a run of one label, the best lies at an end."""
        values, indices = np.unique(self.probabilities, return_inverse=True)
        shares = np.bincount(indices, self.labels) / np.bincount(indices)
        is_change = (shares[1:] != shares[:-1]) | (shares[1:] % 1 > 0)
        between = ((values[1:] + values[:-1]) / 2)[is_change]
        step = 1 + len(between) // _MOST_TRIED
        return np.r_[values[0] / 2, between[::step], (values[-1] + 1) / 2]


def on_calibrated_scale(
    threshold: float, calibration: Calibration, source: str | None
) -> tuple[float, str]:
    """The model's own threshold as the predictor needs it, and how that was estimated."""
    scaled = Scale(calibration["temperature"], calibration["smoothing"]).of_probability(threshold)
    rows = "the folds' held-out rows" if source == FOLDS else "the validation rows"
    how = (
        f"The best threshold on {rows} is {threshold:.3g}, which their calibration turns into "
        f"{scaled:.3g}."
    )
    if source == FOLDS:
        how += " That is an estimate from single folds, as no row was held out from their average."
    return scaled, how


def binary_predictions(task: Task, predictions: Predictions) -> BinaryPredictions | None:
    if not isinstance(task, Classes):
        return None
    choices = task.choices(predictions)
    logits, labels, weights = choices
    if logits.shape[2] != 2:
        return None
    is_used = weights[:, 0] > 0
    return BinaryPredictions(labels[is_used, 0], choices.probabilities[is_used, 0, 1].astype(float))
