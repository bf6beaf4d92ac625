"""The labels that held-out predictions dispute. The tab and `suspect_labels` both count by this."""

import numpy as np

from keras_dbc.cross_validation.estimates import Estimates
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
        estimates.record.inputs[rows[first]],
    )
    return suspects._replace(rows=rows[first][suspects.rows])
