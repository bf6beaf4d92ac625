"""Which folds are much weaker than the model, judged on some of the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from keras_dbc.held_out.rows import Output
from keras_dbc.tasks.choices import ChoiceTask
from keras_dbc.tasks.numbers import squared_errors

_STANDARD_ERRORS = 2.0
_MOST_EXCESS = 0.25  # of the loss on new rows. A sound fold seldom has more than 0.05.


class SideBySide(NamedTuple):
    """What the model and its folds give for one output, on the same rows.

    Attributes:
        held_out: By the fold that held each row out.
        own, by_fold: The model's and each fold's, which trained on all of the rows or on most.
    """

    held_out: Output
    own: np.ndarray
    by_fold: Sequence[np.ndarray]

    def _losses(self, outputs: np.ndarray) -> np.ndarray:
        """Each row's."""
        task, predictions = self.held_out
        predictions = predictions._replace(outputs=outputs)
        if not isinstance(task, ChoiceTask):
            return squared_errors(predictions)
        logits, labels, weights = task.choices(predictions)
        logs = special.log_softmax(logits.astype(float), axis=2)
        return -(weights * np.take_along_axis(logs, labels[..., None], 2)[..., 0]).sum(axis=1)

    @property
    def held_out_losses(self) -> np.ndarray:
        return self._losses(self.held_out.predictions.outputs)

    def beats(self, other: "SideBySide") -> bool:
        """Whether its folds do clearly better on the rows that they held out."""
        return _is_clearly_over(other.held_out_losses - self.held_out_losses, 0)

    def is_weak(self, fold: int, is_trained_on: np.ndarray, is_held_out: np.ndarray) -> bool:
        """Whether it does much worse than the model even on the rows that both trained on.

        Its held-out rows then say little of the model, and averaging would do harm.
        """
        if not is_held_out.any() or not is_trained_on.any():
            return False
        excess = self._excess(self.by_fold[fold])[is_trained_on]
        own_on_new_rows = self.held_out_losses[is_held_out].mean() - excess.mean()
        if not isinstance(self.held_out.task, ChoiceTask):
            # Numbers need no calibration, so only the mean matters, in which noise cancels.
            excess = self._excess((self.by_fold[fold] + self.own) / 2)[is_trained_on]
        return _is_clearly_over(excess, _MOST_EXCESS * own_on_new_rows)

    def _excess(self, outputs: np.ndarray) -> np.ndarray:
        return self._losses(outputs) - self._losses(self.own)


def _is_clearly_over(differences: np.ndarray, limit: float) -> bool:
    """Their mean must also be further above zero than chance would put it."""
    if len(differences) < 2:
        return False
    return bool(differences.mean() > max(limit, _STANDARD_ERRORS * stats.sem(differences)))
