"""A model with several outputs, of which the user has named none."""

import numpy as np

from keras_dbc.tasks.base import Evidence, Predictions, Suspects, Task


class SeveralOutputs(Task):
    """Held-out predictions are judged by each output's own task. The first one's stratifies."""

    output = 0

    def __init__(self, labels: np.ndarray, strata: np.ndarray) -> None:
        self._known_labels = labels
        self._strata = strata

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return self._strata[np.searchsorted(self._known_labels, labels)]

    def constant(self, predictions: Predictions) -> np.ndarray:
        raise _name_one()

    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        raise _name_one()


def _name_one() -> ValueError:
    return ValueError("The model has several outputs. Name one with `output=`.")
