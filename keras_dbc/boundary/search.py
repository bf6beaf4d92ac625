"""Step 2: where each segment from a to b crosses the boundary.

A crossing is the t for which a + t(b − a) lies on the edge of the region that the model predicts as
b's class. A segment has one if b is inside that region and a is not. The paper finds it by eight
halvings. `brackets.py` reaches the same precision in about half as many forward passes.
"""

from typing import NamedTuple

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.boundary.loops import Segments, Solver
from keras_dbc.models.engine import predicted
from keras_dbc.models.tables import Block, Read, Tables
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import DivergedError
from keras_dbc.utils.progress import Advance, scaled, unwatched


class SetCrossings(NamedTuple):
    """The crossings of P local sets, of which the first Q also measure bend."""

    t: np.ndarray  # (P, k+1) on each segment, or NaN throughout an invalid set
    bends: np.ndarray  # (Q, 3) t toward the two rows of `bend_columns`, and toward their midpoint


def cross_sets(
    solver: Solver,
    table: Tensors,
    rows: np.ndarray,
    classes: np.ndarray,
    bend_columns: np.ndarray,
    advance: Advance = unwatched,
) -> SetCrossings:
    """The crossings of local sets. A set is valid if all its segments have one.

    Args:
        solver: Searches many segments at once.
        table: The points on the device, as one tensor for each of the model's inputs.
        rows: (P, k+2) each set's anchor and then its neighbours, as rows of the table.
        classes: (P,) the class of each set's neighbours.
        bend_columns: (Q, 2) as in `LocalSets`.
        advance: Is told of each finished share of the work.
    """
    anchors = rows[:, 0]
    neighbors = rows[:, 1:]
    bend_sets = np.arange(len(bend_columns))
    bend_cells = bend_sets[:, None], bend_columns
    logits, midpoints = _logits_with_midpoints(solver, table, rows.max() + 1, neighbors[bend_cells])

    starts_outside = ~_is_inside(logits, anchors, classes)
    crosses = starts_outside[:, None] & _is_inside(logits, neighbors, classes[:, None])
    is_valid = crosses.all(axis=1)
    # Bend takes its segments from invalid sets too, so that wrong labels do not silence it.
    has_bend = crosses[bend_cells].all(axis=1)
    is_searched = np.repeat(is_valid[:, None], neighbors.shape[1], axis=1)
    is_searched[bend_cells] |= has_bend[:, None]
    with_middle = bend_sets[has_bend & _is_inside(logits, midpoints, classes[bend_sets])]

    # One search takes the segments to neighbours, and after them those to midpoints.
    owners = np.nonzero(is_searched)[0]
    ends = neighbors[is_searched]
    n_ends = len(ends)
    segments = _segments(
        logits,
        starts=np.concatenate([anchors[owners], anchors[with_middle]]),
        ends=np.concatenate([ends, midpoints[with_middle]]),
        end_rows=np.vstack([np.column_stack([ends, ends]), neighbors[bend_cells][with_middle]]),
        classes=np.concatenate([classes[owners], classes[with_middle]]),
    )
    found = solver.solve(table, segments, advance)
    if np.isnan(found.t).any():
        raise DivergedError

    t = np.full(neighbors.shape, np.nan)
    t[is_searched] = found.t[:n_ends]
    middle_t = np.full(len(bend_sets), np.nan)
    middle_t[with_middle] = found.t[n_ends:]

    # The rest is for bend alone. Where a third class begins, even a linear model's boundary has a
    # corner, which is no bend.
    rivals = np.full(neighbors.shape, -1)
    rivals[is_searched] = found.rivals[:n_ends]
    middle_rivals = found.rivals[n_ends:, None]
    at_a_corner = (rivals[bend_cells][with_middle] != middle_rivals).any(axis=1)
    middle_t[with_middle[at_a_corner]] = np.nan

    bends = np.column_stack([t[bend_cells], middle_t])
    return SetCrossings(np.where(is_valid[:, None], t, np.nan), bends)


def cross_pairs(
    solver: Solver,
    pairs: np.ndarray,
    read: Read,
    classes: np.ndarray | None,
    advance: Advance = unwatched,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """One crossing for each pair, from its first row into the class of its second.

    Args:
        solver: Searches many segments at once.
        pairs: (P, 2) rows.
        read: Gives the inputs of some rows.
        classes: (P,) the second rows' classes, or None for the predicted ones.
        advance: Is told of each finished share of the work.

    Returns:
        (P,) t, and the points' coordinates. Both are NaN for a pair that has no crossing.
    """
    engine = solver.engine

    def cross(block: Block, table: Tensors) -> tuple[np.ndarray, list[np.ndarray]]:
        a, b = block.local.T
        logits = engine.logits(table, len(block.rows))
        _require_finite(logits)
        goals = predicted(logits)[b, 0] if classes is None else classes[block.groups]
        crosses = _is_inside(logits, b, goals) & ~_is_inside(logits, a, goals)
        end_rows = np.column_stack([b, b])[crosses]
        segments = _segments(logits, a[crosses], b[crosses], end_rows, goals[crosses])
        t = np.full(len(a), np.nan)
        found = solver.solve(table, segments, scaled(advance, len(a) / len(pairs)))
        t[crosses] = found.t
        leaves = map(to_numpy, table[: engine.classifier.space.n_coordinates])
        return t, [along(leaf[a], leaf[b], t) for leaf in leaves]

    t_by_block, points_by_block = zip(*Tables(engine, pairs, read).map(cross), strict=True)
    points = [np.concatenate(parts) for parts in zip(*points_by_block, strict=True)]
    return np.concatenate(t_by_block), points


def along(a: np.ndarray, b: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The points a + t(b − a)."""
    t_shape = (-1,) + (1,) * (a.ndim - 1)
    return a + t.reshape(t_shape) * np.subtract(b, a, dtype=np.float64)


def _logits_with_midpoints(
    solver: Solver, table: Tensors, n_rows: int, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The logits at the table's rows and then at the pairs' midpoints, and the latter's indices."""
    own_rows = np.arange(n_rows).repeat(3).reshape(n_rows, 3)
    rows = np.vstack([own_rows, pairs[:, [0, 0, 1]]])
    weights = np.repeat([[1, 0, 0], [0, 0.5, 0.5]], [n_rows, len(pairs)], axis=0)
    logits = solver.engine.mixed_logits(table, rows, weights)
    _require_finite(logits[:n_rows])
    return logits, n_rows + np.arange(len(pairs))


def _require_finite(logits: np.ndarray) -> None:
    if not np.isfinite(logits).all():
        raise DivergedError


def _is_inside(logits: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each of `rows` is predicted as its entry of `classes`."""
    decisions, choices = np.divmod(classes, logits.shape[2])
    return predicted(logits)[rows, decisions] == choices


def _segments(
    logits: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    end_rows: np.ndarray,
    classes: np.ndarray,
) -> Segments:
    """`starts` and `ends` are rows of `logits`. An end is the midpoint of its two `end_rows`."""
    decisions = classes // logits.shape[2]
    rows = np.column_stack([starts, end_rows])
    return Segments(rows, classes, logits[starts, decisions], logits[ends, decisions])
