"""Picks a strategy for each feature, and has the referee say whether blends can be trusted."""

from dataclasses import replace

import numpy as np

from keras_dbc.data.draw import Strategy
from keras_dbc.data.kinds import Kind
from keras_dbc.data.neighborhood import Neighborhood
from keras_dbc.data.profile import DataProfile
from keras_dbc.data.words import special_ids
from keras_dbc.risk.referee import MIN_EVIDENCE, Referee
from keras_dbc.risk.stand_ins.base import RefereePredictions, StandIns
from keras_dbc.risk.stand_ins.blend import Blend
from keras_dbc.risk.stand_ins.categories import BorrowedCategories
from keras_dbc.risk.stand_ins.shift import Shift
from keras_dbc.utils.budget import BUDGET

_LEAK = "an input gives the label away, so a model need not learn from the rest"
_NO_SKILL = "a row's label cannot be told from the rows near it"
_DUPLICATES = (
    ", once its near-duplicates are left out (pass `groups=` to say which rows are duplicates)"
)


def draw_stand_ins(profile: DataProfile, with_referee: bool = True) -> StandIns:
    """The stand-ins that suit this data. Beside folds the referee gains nothing, so it is optional.

    Texts and photos get variants of the row itself. Numbers and categories come from its
    neighbours, unless the referee finds that those say nothing about its label.
    """
    draw = profile.draw
    variant_rows = draw.rows[: profile.n_variants]
    if profile.has_leak:
        return StandIns(draw.data, variant_rows, [], blind_because=_LEAK)

    shifts = [Shift(index, len(draw.rows), draw.rng) for index in profile.columns(Kind.PHOTOS)]
    from_own_row = [*profile.swaps, *shifts]
    variants = StandIns(draw.data, variant_rows, from_own_row, groups=draw.data.groups)
    neighborhood = profile.neighborhood
    if neighborhood is None:
        return variants

    strategies = [*from_own_row, *_strategies_from_neighbors(profile, neighborhood)]
    stand_ins = StandIns(draw.data, draw.rows, strategies, groups=neighborhood.groups)
    if not with_referee:
        return stand_ins
    predictions = profile.once("referee", lambda: _ask_referee(profile, neighborhood, stand_ins))
    if from_own_row:
        # A variant of the row itself keeps its label, which the referee would only spoil.
        return variants if predictions is None else stand_ins
    if predictions is None:
        reason = _NO_SKILL + (_DUPLICATES if neighborhood.has_duplicates else "")
        return replace(variants, blind_because=reason)
    return replace(stand_ins, opinion=predictions)


def _strategies_from_neighbors(profile: DataProfile, neighborhood: Neighborhood) -> list[Strategy]:
    neighbors = neighborhood.neighbors[profile.indices]
    strategies: list[Strategy] = []
    number_columns = profile.columns(Kind.NUMBERS)
    if number_columns:
        strategies.append(Blend(profile.draw, number_columns, neighbors, profile.padding))
    for index in profile.columns(Kind.CATEGORIES, Kind.LETTERS):
        staying = special_ids(profile.sample[index]) if profile.kinds[index] is Kind.LETTERS else ()
        strategies.append(BorrowedCategories(profile.draw, index, neighbors, staying))
    return strategies


def _ask_referee(
    profile: DataProfile, neighborhood: Neighborhood, stand_ins: StandIns
) -> RefereePredictions | None:
    """The referee's labels for the stand-ins, or None if it is no better than chance."""
    data = profile.draw.data
    geometry = profile.geometry()
    rows = _referee_rows(profile, neighborhood)
    groups = rows if neighborhood.groups is None else neighborhood.groups[rows]
    x = geometry.projected(geometry.of_rows, rows)
    referee = Referee(x, data.targets(rows), data.represented(rows), groups, neighborhood.radius)
    if referee.evidence < MIN_EVIDENCE:
        return None

    def stand_in_vectors(which: np.ndarray) -> np.ndarray:
        return geometry.of_leaves(stand_ins.make(which))

    scores = referee.scores(geometry.projected(stand_in_vectors, np.arange(len(stand_ins.rows))))
    return RefereePredictions(
        answers=referee.choices[scores.argmax(axis=2)],
        seen=len(rows) / len(profile.draw.shuffled),
    )


def _referee_rows(profile: DataProfile, neighborhood: Neighborhood) -> np.ndarray:
    """The rows that the referee learns from."""
    rows = profile.draw.shuffled
    if len(profile.draw.data.members) > BUDGET.referee_rows / 4:
        # A random sample would have few rows of any one class, so each row brings its neighbours.
        neighbors = neighborhood.neighbors
        rows = np.column_stack([rows[: len(neighbors)], neighbors]).ravel()
        _, first_appearances = np.unique(rows, return_index=True)
        rows = rows[np.sort(first_appearances)]
    return rows[: BUDGET.referee_rows]
