"""Step 2: where each segment from a to b crosses the boundary.

A crossing is the t for which a + t(b − a) lies on the edge of the region that the model predicts as
b's class. A segment has one if b is inside that region and a is not. The paper finds it by eight
halvings. `brackets.py` takes two or three forward passes, from the start that `hints.py` gives it.
"""

from typing import NamedTuple

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.boundary.brackets import Crossings, if_linear
from keras_dbc.boundary.ends import Candidates, choose_ends
from keras_dbc.boundary.hints import Hints
from keras_dbc.boundary.loops import Segments, Solver
from keras_dbc.models.engine import predicted, require_finite
from keras_dbc.models.tables import Block, Read, Tables
from keras_dbc.utils.budget import BUDGET, in_steps
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import DivergedError
from keras_dbc.utils.progress import Advance, scaled, unwatched

_PROBED_SEGMENTS = 128
_WINDING = 0.2  # Below this, at most 0.3% of segments crossed again in the runs that set it.


class SetCrossings(NamedTuple):
    """The crossings of P local sets, of which the first Q also measure bend."""

    rows: np.ndarray  # (P, k+2) the anchor and the neighbours that each took, as rows of the table
    t: np.ndarray  # (P, k+1) on each segment, or NaN throughout an invalid set
    flat_t: np.ndarray  # (P, k+1) the same, if the model were linear between the ends
    bends: np.ndarray  # (Q, 3) t toward the two rows of `bend_columns`, and toward their midpoint
    hints: Hints  # (P, L+1) toward each candidate, and toward the midpoint


def cross_sets(
    solver: Solver,
    table: Tensors,
    sets: Candidates,
    bend_columns: np.ndarray,
    earlier: Hints,
    advance: Advance = unwatched,
) -> SetCrossings:
    """The crossings of local sets.

    Args:
        solver: Searches many segments at once.
        table: The points on the device, as one tensor for each of the model's inputs.
        sets: Their rows in the table.
        bend_columns: (Q, 2) as in `LocalSets`.
        earlier: From the last measurement of these sets.
        advance: Is told of each finished share of the work.
    """
    n_sets, midpoint_column = sets.neighbors.shape
    bend_sets = np.arange(len(bend_columns))
    bend_cells = bend_sets[:, None], bend_columns
    bend_rows = sets.neighbors[bend_cells]
    ends = choose_ends(solver.engine, table, sets, bend_rows)
    taken = np.arange(n_sets)[:, None], ends.columns

    # Bend takes its segments from invalid sets too, so that wrong labels do not silence it.
    has_bend = ends.crosses[bend_cells].all(axis=1)
    halves = np.tile([0, 0.5, 0.5], (has_bend.sum(), 1))
    at_midpoints = solver.engine.mixed_logits(table, bend_rows[has_bend][:, [0, 0, 1]], halves)
    logits = np.concatenate([ends.logits, at_midpoints])
    midpoints = np.zeros(n_sets, int)
    midpoints[bend_sets[has_bend]] = np.arange(len(ends.logits), len(logits))

    is_searched = np.zeros((n_sets, midpoint_column + 1), bool)
    is_searched[taken] = ends.is_valid[:, None]
    is_searched[bend_cells] |= has_bend[:, None]
    has_middle = has_bend & _is_inside(logits, midpoints[bend_sets], sets.classes[bend_sets])
    is_searched[bend_sets, midpoint_column] = has_middle

    owners, columns = np.nonzero(is_searched)
    stops = np.column_stack([sets.neighbors, midpoints])[owners, columns]
    stop_rows = np.column_stack([stops, stops])
    stop_rows[columns == midpoint_column] = bend_rows[has_middle]
    segments, linear = _segments(
        logits, ends.anchors[owners], stops, stop_rows, sets.classes[owners]
    )
    hints = Hints.unknown(is_searched.shape)
    before = earlier.take((owners, columns))
    found = _solve_by_sets(solver, table, segments, linear, owners, before, advance)
    hints.put((owners, columns), Hints.of(found, linear))

    def by_set(values: np.ndarray) -> np.ndarray:
        cells = np.full(is_searched.shape, np.nan)
        cells[is_searched] = values
        return cells

    t = by_set(found.t)
    # Where a third class begins, even a linear model's boundary has a corner, which is no bend.
    rivals = by_set(found.rivals)
    at_a_corner = (rivals[bend_cells] != rivals[bend_sets, midpoint_column, None]).any(axis=1)
    middle_t = np.where(at_a_corner, np.nan, t[bend_sets, midpoint_column])
    return SetCrossings(
        rows=np.column_stack([ends.anchors, sets.neighbors[taken]]),
        t=np.where(ends.is_valid[:, None], t[taken], np.nan),
        flat_t=np.where(ends.is_valid[:, None], by_set(linear.t)[taken], np.nan),
        bends=np.column_stack([t[bend_cells], middle_t]),
        hints=hints,
    )


def _solve_by_sets(
    solver: Solver,
    table: Tensors,
    segments: Segments,
    linear: Crossings,
    owners: np.ndarray,
    earlier: Hints,
    advance: Advance,
) -> Crossings:
    """Each set's first segment is searched first, as it shows where to start on the others."""
    _, firsts, set_numbers = np.unique(owners, return_index=True, return_inverse=True)
    may_cross_again = _is_winding(solver, table, segments.take(firsts[:_PROBED_SEGMENTS]))

    def solve(which: np.ndarray, hints: Hints) -> Crossings:
        guess, slope = hints.start(linear.take(which))
        started = segments.take(which)._replace(guess=guess, slope=slope)
        share = len(which) / max(1, len(owners))
        found = solver.solve(table, started, scaled(advance, share), may_cross_again)
        if np.isnan(found.t).any():
            raise DivergedError
        return found

    others = np.delete(np.arange(len(owners)), firsts)
    first_before = earlier.take(firsts)
    on_firsts = solve(firsts, first_before)
    first_now = Hints.of(on_firsts, linear.take(firsts))
    own_sets = set_numbers[others]
    hints = earlier.take(others).following(first_before.take(own_sets), first_now.take(own_sets))
    on_others = solve(others, hints)
    found = Crossings.blank(len(owners))
    found.put(firsts, on_firsts)
    found.put(others, on_others)
    return found


def _is_winding(solver: Solver, table: Tensors, segments: Segments) -> bool:
    """Whether the margin strays so far from a straight line that segments cross more than once."""
    if not len(segments.rows):
        return False

    def margins(logits: np.ndarray) -> np.ndarray:
        is_own = np.arange(logits.shape[1]) == segments.classes[:, None] % logits.shape[1]
        return logits[is_own] - np.where(is_own, -np.inf, logits).max(axis=1)

    if_straight = margins((segments.at_low + segments.at_high) / 2)
    strays = margins(solver.logits_at(table, segments, 0.5)) - if_straight
    rises = margins(segments.at_high) - margins(segments.at_low)
    return bool(np.sqrt(np.mean(strays**2)) > _WINDING * np.median(rises))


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
        logits = require_finite(engine.logits(table, len(block.rows)))
        goals = predicted(logits)[b, 0] if classes is None else classes[block.groups]
        crosses = _is_inside(logits, b, goals) & ~_is_inside(logits, a, goals)
        end_rows = np.column_stack([b, b])[crosses]
        segments, _ = _segments(logits, a[crosses], b[crosses], end_rows, goals[crosses])
        t = np.full(len(a), np.nan)
        found = solver.solve(table, segments, scaled(advance, len(a) / len(pairs)), halves=True)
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


def _is_inside(logits: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each of `rows` is predicted as its entry of `classes`."""
    decisions, choices = np.divmod(classes, logits.shape[2])
    return predicted(logits[rows, decisions]) == choices


def _segments(
    logits: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    end_rows: np.ndarray,
    classes: np.ndarray,
) -> tuple[Segments, Crossings]:
    """The segments, and a linear model's crossings, at which their searches start.

    `starts` and `ends` are rows of `logits`. An end is the midpoint of its two `end_rows`.
    """
    decisions = classes // logits.shape[2]
    rows = np.column_stack([starts, end_rows])
    at_start = logits[starts, decisions]
    at_end = logits[ends, decisions]

    def cross(part: slice) -> Crossings:
        return if_linear(at_start[part], at_end[part], classes[part])

    parts = in_steps(cross, max(1, len(classes)), at_start.shape[1], BUDGET.cache)
    linear = Crossings(*map(np.concatenate, zip(*parts, strict=True)))
    zeros = np.zeros_like(linear.t)
    whole = Segments(
        rows, classes, at_start, at_end, guess=linear.t, slope=zeros, low=zeros, high=zeros + 1
    )
    return whole, linear
