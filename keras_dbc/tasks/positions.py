"""A class for each position of a row, such as each token or pixel."""

import math

import numpy as np
from scipy import special

from keras_dbc.tasks.base import Evidence, Predictions, Suspects
from keras_dbc.tasks.choices import ChoiceTask
from keras_dbc.tasks.label_noise import judge_labels


class Positions(ChoiceTask):
    """
    Args:
        takes_logits, ignore_class: What the loss says.
        is_binary: Whether each value of the output is a decision of its own.
    """

    def __init__(
        self, takes_logits: bool | None, ignore_class: int | None, is_binary: bool
    ) -> None:
        super().__init__(takes_logits)
        self._ignore_class = ignore_class
        self._is_binary = is_binary

    def fits_output(self, output_shape: tuple[int, ...], label_width: int) -> bool:
        return label_width in (math.prod(output_shape), math.prod(output_shape[:-1]))

    def _shape_of(self, outputs: np.ndarray) -> tuple[int, ...]:
        """That of a row's positions."""
        has_class_axis = not self._is_binary or outputs.shape[-1] == 1
        return outputs.shape[1:-1] if has_class_axis else outputs.shape[1:]

    def _by_decision(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.reshape(len(outputs), math.prod(self._shape_of(outputs)), -1)

    def labels_and_weights(self, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        shape = self._shape_of(predictions.outputs)
        weights = predictions.weights
        weights = weights.reshape(*weights.shape, *[1] * (1 + len(shape) - weights.ndim))
        weights = np.broadcast_to(weights, (len(weights), *shape))
        labels, weights = super().labels_and_weights(predictions._replace(weights=weights))
        y = predictions.y.reshape(*labels.shape, -1)
        is_real = y.any(axis=2) if y.shape[2] > 1 else y[..., 0] != self._ignore_class
        return labels, weights * is_real

    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        logits, labels, weights = self.choices(predictions)
        is_real = weights > 0
        rows, indices = np.nonzero(is_real)
        own = None
        if evidence.own_outputs is not None:
            own = self.probabilities(evidence.own_outputs)[is_real]
        same_position = evidence.duplicates[rows] * labels.shape[1] + indices
        found = judge_labels(
            special.softmax(logits[is_real], axis=1), labels[is_real], same_position, own
        )
        positions = np.column_stack(np.unravel_index(indices, self._shape_of(predictions.outputs)))
        positions = positions[:, 0] if positions.shape[1] == 1 else positions
        return Suspects(
            rows, found.scores, labels[is_real], found.suggested, found.n_wrong, None, positions
        )
