"""One crossing for each pair of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbc.data.convert import to_numpy
from keras_dbc.engine.engine import Engine, Segments, deciding, is_inside, predicted
from keras_dbc.engine.tables import Block, Read, Tables
from keras_dbc.utils.errors import DivergedError
from keras_dbc.utils.progress import Advance, scaled, unwatched


def cross_pairs(
    engine: Engine,
    pairs: np.ndarray,
    read: Read,
    classes: np.ndarray | None,
    advance: Advance = unwatched,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Search from each pair's first row into the class of its second.

    Args:
        engine: The model.
        pairs: (P, 2) rows.
        read: Gives the inputs of some rows.
        classes: (P,) the second rows' classes, or None for the predicted ones.
        advance: Is told of each finished share of the work.

    Returns:
        (P,) t, and the points' coordinates. Both are NaN for a pair that does not straddle.
    """

    def cross(block: Block, table: Sequence[Any]) -> list[np.ndarray]:
        a, b = block.local.T
        logits = engine.logits(table, len(block.rows))
        if not np.isfinite(logits).all():
            raise DivergedError
        goal = predicted(logits)[b, 0] if classes is None else classes[block.groups]
        ok = is_inside(logits, b, goal) & ~is_inside(logits, a, goal)
        at_ends = (deciding(logits, end[ok], goal[ok]) for end in (a, b))
        segments = Segments(np.column_stack([a, b, b])[ok], goal[ok], *at_ends)
        t = np.full(len(a), np.nan)
        t[ok] = engine.search(table, segments, scaled(advance, len(a) / len(pairs)))
        leaves = map(to_numpy, table[: engine.classifier.space.n_coordinates])
        return [t, *(along(leaf[a], leaf[b], t) for leaf in leaves)]

    parts = Tables(engine, pairs, read).map(cross)
    t, *points = (np.concatenate(column) for column in zip(*parts, strict=True))
    return t, points


def along(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> np.ndarray:
    return a + t.reshape(-1, *[1] * (a.ndim - 1)) * np.subtract(b, a, dtype=np.float64)
