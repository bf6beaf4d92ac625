"""A small picture of the boundary: predictions on the plane through three training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.boundary.plane import grid_weights
from keras_dbc.data import Dataset
from keras_dbc.engine.engine import Engine

# Points a side: many for a cheap model, and otherwise as many as an epoch's length can hide.
_FINE, _COARSE, _COARSEST = 24, 11, 8
_CHEAP_MODEL_VALUES, _LONG_EPOCH_ROWS = 4096, 8192


@dataclass(frozen=True)
class Picture:
    """A square grid on the plane through an anchor and two rows of another class.

    Its rows run along from the anchor to the midpoint of the other two.
    """

    classes: np.ndarray  # predicted at each point
    margins: np.ndarray  # of the predicted class over the runner-up
    at_rows: np.ndarray  # (3,) the classes predicted at the three rows


def draw_picture(
    engine: Engine, n_rows: int, table: Sequence[Any], triple: np.ndarray, label: int
) -> Picture | None:
    """For three rows of `table`, in the decision that the class `label` takes part in."""
    size = _COARSE if n_rows > _LONG_EPOCH_ROWS else _COARSEST
    size = _FINE if engine.classifier.values_per_row < _CHEAP_MODEL_VALUES else size
    weights = np.vstack([np.eye(3), grid_weights(size)])
    logits = engine.mixed_logits(table, np.tile(triple, (len(weights), 1)), weights)
    if not np.isfinite(logits).all():  # the grid reaches outside the data's range
        return None
    decision = label // logits.shape[2]
    classes = decision * logits.shape[2] + logits[:, decision].argmax(axis=1)
    runner_up, best = np.sort(logits[3:, decision], axis=1)[:, -2:].T
    return Picture(
        classes[3:].reshape(size, size), (best - runner_up).reshape(size, size), classes[:3]
    )


def pair_picture(engine: Engine, data: Dataset, first: int, second: int) -> Picture | None:
    """The boundary between two classes, always on the same plane. None if one has no rows."""
    if not {first, second} <= data.members.keys():
        return None
    # Rows are in order of content, so those near the middle are typical of their class.
    own, other = data.members[first], data.members[second]
    rows = np.array([own[len(own) // 2], other[len(other) * 2 // 5], other[len(other) * 3 // 5]])

    def draw() -> Picture | None:
        table = engine.points(data.take(rows))
        return draw_picture(engine, len(data.order), table, np.arange(3), second)

    return engine.run(draw)
