"""Which segments of each local set cross the boundary, from the predictions at their ends."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.models.engine import Engine, predicted, require_finite

# Each round predicts the neighbours up to this multiple of a set's size, in the undecided sets.
_ROUNDS = (0.3, 1, 1.25, 2)


class Candidates(NamedTuple):
    """The rows that P sets may take, as indices in a table."""

    anchors: np.ndarray  # (P, A) in order of preference
    neighbors: np.ndarray  # (P, L) nearest first
    n_neighbors: np.ndarray  # (P,) how many of those count, as a small class has fewer
    classes: np.ndarray  # (P,) the neighbours' class
    size: int  # the segments that a set needs


class Ends(NamedTuple):
    """What each set has taken. It is valid if it has an anchor outside its class, and enough
    neighbours inside."""

    logits: np.ndarray  # at the table's rows, or NaN where they were not needed
    anchors: np.ndarray  # (P,)
    columns: np.ndarray  # (P, size) of the candidates' neighbours; the first ones if it is invalid
    crosses: np.ndarray  # (P, L) whether each segment is known to
    is_valid: np.ndarray  # (P,)


def choose_ends(engine: Engine, table: Tensors, sets: Candidates, needed: np.ndarray) -> Ends:
    """Predict the `needed` rows, and only as many others as it takes to decide each set."""
    head = engine.classifier.head
    logits = np.full((table[0].shape[0], head.n_decisions, head.n_choices), np.nan, "float32")
    choices = np.full(logits.shape[:2], -1)
    decisions, goals = np.divmod(sets.classes[:, None], head.n_choices)

    def predict(*rows: np.ndarray) -> None:
        new = np.unique(np.concatenate([part.ravel() for part in rows]))
        new = new[choices[new, 0] < 0]
        logits[new] = require_finite(engine.logits_at(table, new))
        choices[new] = predicted(logits[new])

    n_listed = sets.neighbors.shape[1]
    is_listed = np.arange(n_listed) < sets.n_neighbors[:, None]
    is_open = np.ones(len(goals), bool)
    lacks_anchor = np.zeros(len(goals), bool)
    for width in (*(math.ceil(share * sets.size) for share in _ROUNDS), n_listed):
        spare_anchors = sets.anchors[lacks_anchor]
        predict(needed, sets.anchors[:, 0], spare_anchors, sets.neighbors[is_open, :width])
        at_anchors = choices[sets.anchors, decisions]
        at_neighbors = choices[sets.neighbors, decisions]
        is_outside = (at_anchors >= 0) & (at_anchors != goals)
        is_inside = is_listed & (at_neighbors == goals)
        may_be_inside = is_inside | (is_listed & (at_neighbors < 0))
        may_be_valid = (at_anchors != goals).any(axis=1) & (may_be_inside.sum(axis=1) >= sets.size)
        lacks_anchor = may_be_valid & ~is_outside.any(axis=1)
        is_open = may_be_valid & (is_inside[:, :width].sum(axis=1) < sets.size)
        if not (is_open | lacks_anchor).any():
            break

    crosses = is_inside & is_outside.any(axis=1, keepdims=True)
    is_valid = crosses.sum(axis=1) >= sets.size
    columns = np.argsort(~crosses & is_valid[:, None], axis=1, kind="stable")[:, : sets.size]
    anchors = sets.anchors[np.arange(len(goals)), is_outside.argmax(axis=1)]
    return Ends(logits, anchors, columns, crosses, is_valid)
