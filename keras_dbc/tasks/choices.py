"""What the tasks share whose labels are each one of a few choices."""

import abc
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_dbc.tasks.base import Evidence, Predictions, Task
from keras_dbc.tasks.label_noise import Judgement, judge_labels
from keras_dbc.utils.errors import check_probability

_SUM_TOLERANCE = 0.01  # enough for half precision
LEAST_SHARE = 1e-7
LEAST_PROBABILITY = 1e-30


class Choices(NamedTuple):
    """Every label of n rows."""

    logits: np.ndarray  # (n, decisions, choices)
    labels: np.ndarray  # (n, decisions)
    weights: np.ndarray  # (n, decisions)

    @property
    def probabilities(self) -> np.ndarray:
        return special.softmax(self.logits, axis=2)


class ChoiceTask(Task):
    """`takes_logits` is what the loss says of the output, if it says."""

    def __init__(self, takes_logits: bool | None = None) -> None:
        self._takes_logits = takes_logits

    @abc.abstractmethod
    def _by_decision(self, outputs: np.ndarray) -> np.ndarray:
        """(n, decisions, width). A width of 1 stands for two choices."""

    def _labels(self, y: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        n_rows, n_decisions, width = shape
        y = y.reshape(n_rows, n_decisions, -1)
        if y.shape[2] > 1:
            return y.argmax(axis=2)
        return np.rint(y[..., 0]).astype(np.int64).clip(0, max(1, width - 1))

    def _are_logits(self, outputs: np.ndarray) -> bool:
        if self._takes_logits or outputs.min() < 0 or outputs.max() > 1:
            return True
        is_normalised = np.allclose(outputs.sum(axis=2), 1, atol=_SUM_TOLERANCE)
        return outputs.shape[2] > 1 and not is_normalised

    def gives_logits(self, outputs: np.ndarray) -> bool:
        return self._are_logits(self._by_decision(outputs))

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """(n, decisions, choices). A sigmoid saturates within float32's last step before 1."""
        outputs = self._by_decision(outputs)
        is_binary = outputs.shape[2] == 1
        if not self._are_logits(outputs):
            if is_binary:
                outputs = special.logit(outputs.clip(LEAST_SHARE, 1 - LEAST_SHARE))
            else:
                outputs = np.log(outputs.clip(LEAST_PROBABILITY))
        return np.concatenate([np.zeros_like(outputs), outputs], axis=2) if is_binary else outputs

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return special.softmax(self.logits(outputs), axis=2)

    def labels_and_weights(self, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        labels = self._labels(predictions.y, self._by_decision(predictions.outputs).shape)
        weights = predictions.weights.reshape(len(labels), -1)
        return labels, np.broadcast_to(weights, labels.shape)

    def choices(self, predictions: Predictions) -> Choices:
        return Choices(self.logits(predictions.outputs), *self.labels_and_weights(predictions))

    def _judge_decisions(self, choices: Choices, evidence: Evidence) -> list[Judgement]:
        """Which of the rows' labels are wrong, in each decision."""
        own = None if evidence.own_outputs is None else self.probabilities(evidence.own_outputs)
        probabilities = choices.probabilities
        return [
            judge_labels(
                probabilities[:, decision],
                labels,
                evidence.duplicates,
                own=None if own is None else own[:, decision],
                referee=None if evidence.referee is None else evidence.referee[:, decision],
            )
            for decision, labels in enumerate(choices.labels.T)
        ]

    def cut_off(self, threshold: float | None) -> float:
        if threshold is None:
            return 0.0
        check_probability(threshold)
        return math.log(threshold / (1 - threshold))

    def accuracy(self, predictions: Predictions, threshold: float | None) -> float:
        outputs = self._by_decision(predictions.outputs)
        labels, weights = self.labels_and_weights(predictions)
        if threshold is not None:
            answers = self.probabilities(predictions.outputs)[..., 1] > threshold
        elif outputs.shape[2] > 1:
            answers = outputs.argmax(axis=2)  # Logits and probabilities agree on that.
        else:
            answers = self.logits(predictions.outputs).argmax(axis=2)
        if not weights.any():
            return math.nan
        return float(np.average(answers == labels, weights=weights))

    def _shares(self, choices: Choices) -> np.ndarray:
        """(1 or decisions, choices) of the labels."""
        n_choices = choices.logits.shape[2]
        totals = np.bincount(choices.labels.ravel(), choices.weights.ravel(), n_choices)
        return totals[None] / totals.sum()

    def constant(self, predictions: Predictions) -> np.ndarray:
        outputs = self._by_decision(predictions.outputs)
        shares = self._shares(self.choices(predictions)).clip(LEAST_SHARE, 1 - LEAST_SHARE)
        is_binary = outputs.shape[2] == 1
        if self._are_logits(outputs):
            shares = special.logit(shares) if is_binary else np.log(shares)
        one_row = np.broadcast_to(shares[:, 1:] if is_binary else shares, outputs.shape[1:])
        return one_row.reshape(predictions.outputs.shape[1:])
