"""The labels that held-out predictions dispute. The tab and `suspect_labels` both count by this."""

import numpy as np
from scipy import special

from keras_dbc.cross_validation.choice import profile_of
from keras_dbc.cross_validation.estimates import Estimates
from keras_dbc.cross_validation.memory import FoldRecord
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.second_opinion import SecondOpinion
from keras_dbc.tasks import Evidence, Predictions, Suspects
from keras_dbc.utils.failures import attempt


def suspects_of(
    estimates: Estimates, features: Features, places: np.ndarray, options: Options
) -> Suspects:
    """Its rows are numbered as the record's are. Each is judged once, however often held out.

    `places` has the row of `features.inputs` behind each of the record's rows.
    """
    assert estimates.chosen is not None
    task, predictions = estimates.chosen
    rows = estimates.held_out.rows
    _, first = np.unique(rows, return_index=True)
    first = np.sort(first)
    first = first[predictions.weights[first].reshape(len(first), -1).any(axis=1)]
    own = estimates.own_outputs()
    evidence = Evidence(
        copies=_copies(estimates.record)[rows[first]],
        own_outputs=None if own is None else own[first],
        referee=attempt(lambda: _ask_referee(features, places[rows[first]], options)),
    )
    suspects = task.suspects(Predictions(*(part[first] for part in predictions)), evidence)
    return suspects._replace(rows=rows[first][suspects.rows])


def _ask_referee(features: Features, rows: np.ndarray, options: Options) -> np.ndarray | None:
    """Its held-out probabilities for these rows of `features.inputs`, if the task has a referee."""
    data = features.inputs
    if not data.task.has_risk:
        return None
    referee = SecondOpinion(features, profile_of(features, options), options.seed)
    return special.softmax(referee.logits(data.twins[rows]), axis=2)


def _copies(record: FoldRecord) -> np.ndarray:
    """Equal for copies. Rows that repeat by chance may differ in class, and share no group."""
    keys = np.stack([record.inputs, record.splits.groups], axis=1)
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()
