"""The labels that held-out predictions dispute. The tab and `suspect_labels` both count by this."""

import numpy as np

from keras_dbc.cross_validation.estimates import Estimates
from keras_dbc.cross_validation.memory import FoldRecord
from keras_dbc.tasks import Predictions, Suspects


def suspects_of(estimates: Estimates) -> Suspects:
    """Its rows are numbered as the record's are. Each is judged once, however often held out."""
    assert estimates.chosen is not None
    task, predictions = estimates.chosen
    rows = estimates.held_out.rows
    _, first = np.unique(rows, return_index=True)
    first = np.sort(first)
    first = first[predictions.weights[first].reshape(len(first), -1).any(axis=1)]
    own = estimates.own_outputs()
    suspects = task.suspects(
        Predictions(*(part[first] for part in predictions)),
        None if own is None else own[first],
        _copies(estimates.record)[rows[first]],
    )
    return suspects._replace(rows=rows[first][suspects.rows])


def _copies(record: FoldRecord) -> np.ndarray:
    """Equal for copies. Rows that repeat by chance may differ in class, and share no group."""
    keys = np.stack([record.inputs, record.splits.groups], axis=1)
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()
