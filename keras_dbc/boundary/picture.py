"""Small pictures of the boundary: predictions on the plane through three training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.plane import grid_weights
from keras_dbc.utils.budget import BUDGET

Pair = tuple[int, int]


class Picture(NamedTuple):
    """A square grid on the plane through an anchor and two rows of another class.

    Its rows run along from the anchor to the midpoint of the other two.
    """

    classes: np.ndarray  # predicted at each point
    margins: np.ndarray  # of the predicted class over the runner-up
    at_rows: np.ndarray  # (3,) the classes predicted at the three rows


class Absent(NamedTuple):
    """Why a pair of classes has no picture."""

    unpredicted: int | None = None  # the class that none of the rows which were tried got


def set_picture(meter: BoundaryMeter, boundary: Boundary) -> tuple[int, Picture | Absent]:
    """The first local set whose three bend segments all cross the boundary, and its plane."""
    if not (cut := np.flatnonzero(np.isfinite(boundary.bend_crossings).all(axis=1))).size:
        return 0, Absent()
    sets, index = meter.sets, int(cut[0])
    rows = [sets.anchors[index], *sets.neighbors[index, sets.bend_columns[index]]]
    return index, _draw(meter, np.array([rows]), [sets.classes[1, index]])[0]


def pair_pictures(meter: BoundaryMeter, pairs: Sequence[Pair]) -> list[Picture | Absent]:
    """Each plane goes through rows that the model takes for those classes, so both show."""
    members, n_choices = meter.data.members, meter.engine.classifier.head.n_choices
    classes = [members[label] for label in np.unique(pairs).tolist() if label in members]
    if not classes:
        return [Absent()] * len(pairs)
    n_tried = 2 * _side(meter)
    rows = np.concatenate([own[:: -(-len(own) // n_tried)] for own in classes])
    logits, labels = meter.engine.logits_of(meter.data.take(rows)), meter.data.targets(rows)
    found: dict[Pair, Picture | Absent] = {}
    triples = {}
    for pair in pairs:
        decision, (a, b) = pair[0] // n_choices, np.mod(pair, n_choices)
        seen = logits[:, decision], labels[:, decision]
        anchors, ends = _facing(*seen, a, b), _facing(*seen, b, a)
        if anchors.size and ends.size:
            triples[pair] = rows[[anchors[0], *np.resize(ends, 2)]]
        else:
            found[pair] = Absent(pair[1] if anchors.size else pair[0])
    if triples:
        drawn = _draw(meter, np.array([*triples.values()]), [b for _, b in triples])
        found |= zip(triples, drawn, strict=True)
    return [found[pair] for pair in pairs]


def _facing(logits: np.ndarray, labels: np.ndarray, own: int, other: int) -> np.ndarray:
    """The rows predicted as `own`. The first are so labelled, sure, and have `other` second."""
    rows = np.flatnonzero(np.isfinite(logits).all(axis=1) & (logits.argmax(axis=1) == own))
    logits = logits[rows]
    lead = logits[:, own] - logits[:, other]
    third = np.delete(logits, [own, other], axis=1).max(axis=1, initial=-np.inf)
    fitness = np.minimum(lead, logits[:, other] - third)
    return rows[np.lexsort([-fitness, labels[rows] != own])]


def _side(meter: BoundaryMeter) -> int:
    return BUDGET.picture_side(meter.engine.classifier.values_per_row, len(meter.data.order))


def _draw(meter: BoundaryMeter, rows: np.ndarray, labels: Sequence[int]) -> list[Picture | Absent]:
    """For (n, 3) rows, each in the decision that its class in `labels` takes part in."""
    engine, side = meter.engine, _side(meter)
    weights = np.vstack([np.eye(3), grid_weights(side)])
    places = np.arange(rows.size).reshape(-1, 3).repeat(len(weights), axis=0)
    with engine.measuring():
        table = engine.points(meter.data.take(rows.ravel()))
        logits = engine.mixed_logits(table, places, np.tile(weights, (len(rows), 1)))
    parts = zip(np.split(logits, len(rows)), labels, strict=True)
    return [_picture(part, label, side) for part, label in parts]


def _picture(logits: np.ndarray, label: int, side: int) -> Picture | Absent:
    if not np.isfinite(logits).all():  # the grid reaches outside the data's range
        return Absent()
    decision = label // logits.shape[2]
    classes = decision * logits.shape[2] + logits[:, decision].argmax(axis=1)
    runner_up, best = np.sort(logits[3:, decision], axis=1)[:, -2:].T
    return Picture(classes[3:].reshape(side, -1), (best - runner_up).reshape(side, -1), classes[:3])
