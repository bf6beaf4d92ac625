"""Small pictures of the boundary: predictions on the plane through three training rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.plane import grid_weights
from keras_dbc.utils.budget import BUDGET

Pair = tuple[int, int]


class Picture(NamedTuple):
    """A square grid on the plane through three rows, of which the first two differ in class.

    Its rows run along from the first to the midpoint of the other two.
    """

    classes: np.ndarray  # predicted at each point
    margins: np.ndarray  # of the predicted class over the runner-up
    at_rows: np.ndarray  # (3,) the classes predicted at the three rows
    labels: np.ndarray  # (3,) the classes that those are labelled with


class Absent(NamedTuple):
    """Why a pair of classes has no picture."""

    unpredicted: int | None = None  # the class that none of the rows which were tried got


def set_picture(meter: BoundaryMeter, boundary: Boundary) -> tuple[int, Picture | Absent]:
    """The first local set whose bend segments all cross the boundary, and its plane.

    Its rows must be predicted as labelled, or one of its two classes may be nowhere on the plane.
    """
    sets = meter.sets
    is_crossed = np.isfinite(boundary.bend_crossings).all(axis=1)
    tried = np.flatnonzero(is_crossed)[: _side(meter)]
    if not tried.size:
        return 0, Absent()
    ends = np.take_along_axis(sets.neighbors[tried], sets.bend_columns[tried], axis=1)
    triples = np.column_stack([sets.anchors[tried], ends])
    predicted = meter.engine.logits_of(meter.data.take(triples.ravel())).argmax(axis=2)
    is_right = predicted == meter.data.targets(triples.ravel())
    is_right = is_right.reshape(*triples.shape, -1)
    for position, index in enumerate(tried.tolist()):
        decision = sets.classes[1, index] // _n_choices(meter)
        if is_right[position, :, decision].all():
            return index, _draw(meter, triples[[position]], [decision])[0]
    return 0, Absent()


def pair_pictures(meter: BoundaryMeter, pairs: Sequence[Pair]) -> list[Picture | Absent]:
    """Each plane goes through a row that is predicted as either class, and the most confused."""
    members = meter.data.members
    classes = [members[label] for label in np.unique(pairs).tolist() if label in members]
    if not classes:
        return [Absent()] * len(pairs)
    n_tried = _side(meter) ** 2 // 4  # of each class, so that the search costs less than the grids
    rows = np.concatenate([own[:: math.ceil(len(own) / n_tried)] for own in classes])
    all_logits = meter.engine.logits_of(meter.data.take(rows))
    all_labels = meter.data.targets(rows)
    n_choices = _n_choices(meter)

    found: dict[Pair, Picture | Absent] = {}
    triples = {}
    for pair in pairs:
        decision = pair[0] // n_choices
        first, second = np.mod(pair, n_choices)
        logits = all_logits[:, decision]
        labels = all_labels[:, decision]
        firsts = _facing(logits, labels, first, second)
        seconds = _facing(logits, labels, second, first)
        if not firsts.size:
            found[pair] = Absent(pair[0])
        elif not seconds.size:
            found[pair] = Absent(pair[1])
        else:
            clear = [firsts[0], seconds[0]]
            others = np.r_[firsts[1:], seconds[1:]]
            confused = _most_confused(logits, labels, others, (first, second))
            triples[pair] = rows[[*clear, clear[1] if confused is None else confused]]
    if triples:
        decisions = [first // n_choices for first, _ in triples]
        drawn = _draw(meter, np.array(list(triples.values())), decisions)
        found.update(zip(triples, drawn, strict=True))
    return [found[pair] for pair in pairs]


def _facing(logits: np.ndarray, labels: np.ndarray, own: int, other: int) -> np.ndarray:
    """The rows predicted as `own`. The first are so labelled, sure, and have `other` second."""
    rows = np.flatnonzero(np.isfinite(logits).all(axis=1) & (logits.argmax(axis=1) == own))
    logits = logits[rows]
    lead = logits[:, own] - logits[:, other]
    third = np.delete(logits, [own, other], axis=1).max(axis=1, initial=-np.inf)
    fitness = np.minimum(lead, logits[:, other] - third)
    return rows[np.lexsort([-fitness, labels[rows] != own])]


def _most_confused(
    logits: np.ndarray, labels: np.ndarray, rows: np.ndarray, pair: Pair
) -> int | None:
    """Of those `rows` that have a label of the pair, the one that leans most to the other."""
    first, second = pair
    rows = rows[np.isin(labels[rows], pair)]
    if not rows.size:
        return None
    lead = logits[rows, first] - logits[rows, second]
    lead_of_label = np.where(labels[rows] == first, lead, -lead)
    return int(rows[lead_of_label.argmin()])


def _n_choices(meter: BoundaryMeter) -> int:
    return meter.engine.classifier.head.n_choices


def _side(meter: BoundaryMeter) -> int:
    return BUDGET.picture_side(meter.engine.classifier.values_per_row, len(meter.data.order))


def _draw(
    meter: BoundaryMeter, triples: np.ndarray, decisions: Sequence[int]
) -> list[Picture | Absent]:
    """For (n, 3) rows, each in its own decision."""
    engine = meter.engine
    side = _side(meter)
    weights = np.vstack([np.eye(3), grid_weights(side)])
    indices = np.arange(triples.size).reshape(-1, 3).repeat(len(weights), axis=0)
    with engine.measuring():
        table = engine.points(meter.data.take(triples.ravel()))
        logits = engine.mixed_logits(table, indices, np.tile(weights, (len(triples), 1)))
    parts = zip(np.split(logits, len(triples)), triples, decisions, strict=True)
    return [
        _picture(part, meter.data.targets(rows), decision, side) for part, rows, decision in parts
    ]


def _picture(logits: np.ndarray, labels: np.ndarray, decision: int, side: int) -> Picture | Absent:
    """`logits` has those of the three rows, and then those of the grid."""
    if not np.isfinite(logits).all():
        return Absent()  # The grid reaches outside the data's range, where a model may fail.
    first_class = decision * logits.shape[2]
    classes = first_class + logits[:, decision].argmax(axis=1)
    runner_up, best = np.sort(logits[3:, decision], axis=1)[:, -2:].T
    return Picture(
        classes=classes[3:].reshape(side, -1),
        margins=(best - runner_up).reshape(side, -1),
        at_rows=classes[:3],
        labels=first_class + labels[:, decision],
    )
