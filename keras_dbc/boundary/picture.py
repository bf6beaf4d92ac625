"""A small picture of the boundary: predictions on the plane through three training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.boundary.plane import grid_weights
from keras_dbc.data import Dataset
from keras_dbc.engine.engine import Engine
from keras_dbc.utils.budget import BUDGET


@dataclass(frozen=True)
class Picture:
    """A square grid on the plane through an anchor and two rows of another class.

    Its rows run along from the anchor to the midpoint of the other two.
    """

    classes: np.ndarray  # predicted at each point
    margins: np.ndarray  # of the predicted class over the runner-up
    at_rows: np.ndarray  # (3,) the classes predicted at the three rows


def draw_pictures(
    engine: Engine, n_rows: int, table: Sequence[Any], triples: np.ndarray, labels: Sequence[int]
) -> list[Picture | None]:
    """For each three rows of `table`, in the decision that its class in `labels` takes part in."""
    side = BUDGET.picture_side(engine.classifier.values_per_row, n_rows)
    weights = np.vstack([np.eye(3), grid_weights(side)])
    rows = triples.repeat(len(weights), axis=0)
    logits = engine.mixed_logits(table, rows, np.tile(weights, (len(triples), 1)))
    parts = zip(np.split(logits, len(triples)), labels, strict=True)
    return [_picture(part, label, side) for part, label in parts]


def _picture(logits: np.ndarray, label: int, side: int) -> Picture | None:
    if not np.isfinite(logits).all():  # the grid reaches outside the data's range
        return None
    decision = label // logits.shape[2]
    classes = decision * logits.shape[2] + logits[:, decision].argmax(axis=1)
    runner_up, best = np.sort(logits[3:, decision], axis=1)[:, -2:].T
    return Picture(classes[3:].reshape(side, -1), (best - runner_up).reshape(side, -1), classes[:3])


def pair_pictures(engine: Engine, data: Dataset, pairs: list[list[int]]) -> list[Picture | None]:
    """The boundary of each pair of classes, always on the same plane. None if one has no rows."""
    if not (known := [(a, b) for a, b in pairs if {a, b} <= data.members.keys()]):
        return [None] * len(pairs)
    # Rows are in order of content, so those near the middle are typical of their class.
    members = ((data.members[a], data.members[b]) for a, b in known)
    rows = np.array([[a[len(a) // 2], b[len(b) * 2 // 5], b[len(b) * 3 // 5]] for a, b in members])
    with engine.measuring():
        table, triples = engine.points(data.take(rows.ravel())), np.arange(rows.size).reshape(-1, 3)
        pictures = draw_pictures(engine, len(data.order), table, triples, [b for _, b in known])
    drawn = dict(zip(known, pictures, strict=True))
    return [drawn.get((a, b)) for a, b in pairs]
