"""Picks a strategy for each feature, and has the referee say whether blends can be trusted."""

from dataclasses import replace

import numpy as np

from keras_dbc.data.draw import Strategy
from keras_dbc.data.kinds import Kind
from keras_dbc.data.neighborhood import Neighborhood
from keras_dbc.data.profile import DataProfile
from keras_dbc.data.words import special_ids
from keras_dbc.risk.referee import MIN_EVIDENCE, Referee
from keras_dbc.risk.stand_ins.base import Opinion, StandIns
from keras_dbc.risk.stand_ins.blend import Blend
from keras_dbc.risk.stand_ins.categories import BorrowedCategories
from keras_dbc.risk.stand_ins.shift import Shift
from keras_dbc.utils.budget import BUDGET

_LEAK = "an input gives the label away, so a model need not learn from the rest"
_NO_SKILL = "a row's label cannot be told from the rows near it"
_COPIES = ", once its near-copies are left out (pass `groups=` to say which rows are copies)"


def draw_stand_ins(profile: DataProfile, with_referee: bool = True) -> StandIns:
    """Beside folds, the referee gains nothing."""
    data, _, rows, rng = draw = profile.draw
    if profile.has_leak:
        return StandIns(data, rows[: profile.n_variants], [], _LEAK)
    chosen = [*profile.swaps, *(Shift(i, len(rows), rng) for i in profile.columns(Kind.PHOTOS))]
    variants = StandIns(data, rows[: profile.n_variants], chosen, groups=data.groups)
    if (near := profile.neighborhood) is None:
        return variants

    neighbors, borrowed = near.neighbors[profile.places], list[Strategy]()
    if numbers := profile.columns(Kind.NUMBERS):
        borrowed.append(Blend(draw, numbers, neighbors, profile.padding))
    for index in profile.columns(Kind.CATEGORIES, Kind.LETTERS):
        staying = special_ids(profile.sample[index]) if profile.kinds[index] is Kind.LETTERS else ()
        borrowed.append(BorrowedCategories(draw, index, neighbors, staying))
    stand_ins = StandIns(data, rows, [*chosen, *borrowed], groups=near.groups)
    if not with_referee:
        return stand_ins
    opinion = profile.once("opinion", lambda: _ask_referee(profile, near, stand_ins))
    if opinion is None:
        why = _NO_SKILL + (_COPIES if near.has_copies else "")
        return variants if chosen else replace(variants, blind_because=why)
    # A variant of the row itself keeps its label, which the referee would only spoil.
    return stand_ins if chosen else replace(stand_ins, opinion=opinion)


def _ask_referee(profile: DataProfile, near: Neighborhood, stand_ins: StandIns) -> Opinion | None:
    """None if it is no better than chance."""
    (data, rows, *_), geometry = profile.draw, profile.geometry()
    if len(data.members) > BUDGET.referee_rows / 4:  # a random sample has few of any one class
        rows = np.column_stack([rows[: len(near.neighbors)], near.neighbors]).ravel()
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
    rows = rows[: BUDGET.referee_rows]
    groups = rows if near.groups is None else near.groups[rows]
    points = geometry.projected(geometry.of_rows, rows)
    referee = Referee(points, data.targets(rows), data.represented(rows), groups, near.radius)
    if referee.evidence < MIN_EVIDENCE:
        return None

    def made(which: np.ndarray) -> np.ndarray:
        return geometry.of_leaves(stand_ins.make(which))

    scores = referee.scores(geometry.projected(made, np.arange(len(stand_ins.rows))))
    return Opinion(referee.choices[scores.argmax(axis=2)], len(rows) / len(profile.draw.shuffled))
