"""The labels that held-out predictions dispute. The tab and `suspect_labels` both rank by this."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_dbc.held_out.rows import HeldOut
from keras_dbc.tasks import Classes, Evidence, Predictions, Suspects
from keras_dbc.tasks.label_noise import judge_labels
from keras_dbc.utils.sorting import distinct_values

Referee = Callable[[np.ndarray], np.ndarray | None]
"""Gives its held-out probabilities for the rows with these ids, if it can."""

NO_EVIDENCE = "the held-out predictions are too few, or no better than a constant guess"

# These were chosen on the stopping benchmark's tuning runs.
_MANY = 0.1  # of the labels, by the low count
_TOO_MANY = 1 / 3  # by the high count. A model's own mistakes then pass for wrong labels.
_SURE_GAIN = 100  # in log likelihood, over a constant guess
_GAIN_FOR_A_FIGURE = 200
_MOST_JUDGED = 20_000  # rows
_MOST_PROBABILITIES = 500_000


class WrongLabels(NamedTuple):
    """
    Attributes:
        share: Of the labels, or NaN unless many surely are wrong.
        true_accuracy: What the predictions would get against right labels, if that can be told.
    """

    share: float = math.nan
    true_accuracy: float = math.nan


def _judged_once(held_out: HeldOut, predictions: Predictions) -> np.ndarray:
    """The index of each row that counts, however often it was held out."""
    _, first = np.unique(held_out.rows.ids, return_index=True)
    return first[predictions.weights[first].reshape(len(first), -1).any(axis=1)]


def suspects_of(
    held_out: HeldOut, referee: Referee | None = None, own_outputs: np.ndarray | None = None
) -> Suspects:
    """Its rows are ids. `own_outputs` are by id, from a model that may have trained on them."""
    assert held_out.chosen is not None
    task, predictions = held_out.chosen
    indices = _judged_once(held_out, predictions)
    ids = held_out.rows.ids[indices]
    evidence = Evidence(
        duplicates=held_out.rows.duplicates[indices],
        own_outputs=None if own_outputs is None else own_outputs[ids],
        referee=referee(ids) if referee else None,
    )
    found = task.suspects(Predictions(*(part[indices] for part in predictions)), evidence)
    coverage = len(distinct_values(held_out.rows.ids)) / held_out.n_rows
    return found._replace(rows=ids[found.rows], coverage=coverage)


def wrong_labels(held_out: HeldOut) -> WrongLabels:
    """It takes a wrong label to be drawn by its row's true class, and not by the row itself."""
    if held_out.chosen is None or not isinstance(held_out.chosen.task, Classes):
        return WrongLabels()
    task, predictions = held_out.chosen
    assert isinstance(task, Classes)
    indices = _judged_once(held_out, predictions)
    most_rows = min(_MOST_JUDGED, _MOST_PROBABILITIES / predictions.outputs[0].size)
    indices = indices[:: math.ceil(len(indices) / most_rows)]
    choices = task.choices(Predictions(*(part[indices] for part in predictions)))
    found = judge_labels(
        choices.probabilities[:, 0], choices.labels[:, 0], held_out.rows.duplicates[indices]
    )
    if found.n_wrong is None:
        return WrongLabels()
    low, share, high = (count / len(indices) for count in found.n_wrong)
    if low < _MANY or found.gain < _SURE_GAIN:
        return WrongLabels()
    if high > _TOO_MANY or found.gain < _GAIN_FOR_A_FIGURE:
        return WrongLabels(share)
    return WrongLabels(share, float(np.average(found.are_right, weights=choices.weights[:, 0])))
