"""Some rows' inputs, which stay in memory after a fit, so that its folds can be checked on them."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbc.folds.rows import Rows
from keras_dbc.models.caller import Caller
from keras_dbc.models.scoring import Predicted
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_MOST_ROWS = 1024
_LEAST_ROWS = 4
_BATCH_SIZE = 64


class Sample(NamedTuple):
    """It is never stored.

    Attributes:
        indices: Among the folds' held-out predictions.
        batches: Their inputs, as the model takes them. All have the same size.
    """

    indices: np.ndarray
    batches: list[Nested]


def draw_sample(
    caller: Caller, rows: Rows, ids: np.ndarray, predicted: Predicted, seed: int
) -> Sample:
    """Of the rows with these `ids`, for which the folds have `predicted`."""
    row_bytes = sum(column.width * column.dtype.itemsize for column in rows.fed)
    row_bytes += sum(leaf[0].nbytes for leaf in predicted.leaves)
    n_rows = min(len(ids), _MOST_ROWS, max(_LEAST_ROWS, BUDGET.step // row_bytes))
    n_batches = math.ceil(n_rows / _BATCH_SIZE)
    drawn = Seed.FOLD_SAMPLE.rng(seed).choice(len(ids), (n_batches, n_rows // n_batches), False)
    batches = [[column.take(ids[indices]) for column in rows.fed] for indices in drawn]
    return Sample(drawn.ravel(), [caller.packed(caller.as_in_fit(batch)) for batch in batches])
