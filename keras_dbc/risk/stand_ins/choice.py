"""Picks a strategy for each feature, and has the referee say whether blends can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.risk.referee import Referee
from keras_dbc.risk.stand_ins.base import Draw, StandIns, Strategy
from keras_dbc.risk.stand_ins.blend import Blend
from keras_dbc.risk.stand_ins.categories import BorrowedCategories
from keras_dbc.risk.stand_ins.copies import without_interpolated
from keras_dbc.risk.stand_ins.geometry import Geometry
from keras_dbc.risk.stand_ins.kinds import Kind, gives_label_away, kinds_of
from keras_dbc.risk.stand_ins.neighborhood import Neighborhood, find_neighborhood
from keras_dbc.risk.stand_ins.padding import Padding
from keras_dbc.risk.stand_ins.shift import Shift
from keras_dbc.risk.stand_ins.words import SwappedCounts, SwappedTokens, special_ids
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_SAMPLE_ROWS = 256  # enough to tell what kind each feature is
_MIN_EVIDENCE = 2.0  # standard errors by which the referee must beat chance
_REFEREE_SHARE = 0.6  # of a blend's label, if the referee has seen every row
_MIN_CHANGED = 0.1  # the share of texts that must have a word rare enough to swap
_LEAK = "an input gives the label away, so a model need not learn from the rest"
_NO_SKILL = "a row's label cannot be told from the rows near it"
_COPIES = ", once its near-copies are left out (pass `groups=` to say which rows are copies)"


def draw_stand_ins(
    data: Dataset,
    discrete: Sequence[bool],
    seed: int,
    named: Mapping[int, str] | None = None,
    mask_value: float | None = None,
) -> StandIns:
    """
    Args:
        data: The features.
        discrete: Which of them the model reads as ids.
        seed: The user's.
        named: By feature, the stand-ins that the user asked for.
        mask_value: What the model takes for padding among numbers.
    """
    shuffled, named = data.shuffled_by_turns(rng := Seed.STAND_INS.rng(seed)), named or {}
    sample = data.take(sampled := shuffled[:_SAMPLE_ROWS])
    kinds, masks = kinds_of(sample, discrete, named)
    padding, chosen = Padding(masks, mask_value), list[Strategy]()
    n_rows, n_stand_ins, n_variants = BUDGET.stand_ins(data.n_features)

    def columns(*wanted: Kind) -> list[int]:
        return [index for index, kind in enumerate(kinds) if kind in wanted]

    if set(kinds) == {Kind.NUMBERS}:
        geometry = Geometry(data, sample, columns(Kind.NUMBERS), (), padding)
        shuffled = without_interpolated(data, geometry, shuffled)
    n_rows = min(n_rows, len(shuffled))
    places = np.tile(np.arange(n_stand_ins // 2) % n_rows, 2)  # blends come in mirrored pairs
    draw = Draw(data, shuffled, shuffled[places], rng)
    if data.tags is None and gives_label_away(sample, data.labels[sampled]):
        return StandIns(data, draw.rows[:n_variants], [], _LEAK)

    for index in columns(Kind.TOKENS, Kind.COUNTS):
        is_tokens = kinds[index] is Kind.TOKENS
        words = SwappedTokens(draw, index) if is_tokens else SwappedCounts(draw, index)
        if words.changed >= _MIN_CHANGED or index in named:
            chosen.append(words)
        else:
            kinds[index] = Kind.LETTERS if is_tokens else Kind.NUMBERS
    chosen += [Shift(index, n_stand_ins, rng) for index in columns(Kind.PHOTOS)]
    variants = StandIns(data, draw.rows[:n_variants], chosen)
    numbers, ids = columns(Kind.NUMBERS), columns(Kind.CATEGORIES, Kind.LETTERS)
    if not (numbers or ids):
        return variants

    geometry = Geometry(data, sample, numbers, ids, padding)
    neighborhood = find_neighborhood(data, geometry, shuffled, n_rows)
    referee, neighbors = _fit_referee(draw, geometry, neighborhood), neighborhood.neighbors
    if referee.evidence < _MIN_EVIDENCE:
        has_copies = neighborhood.radius > 0 or neighborhood.groups is not data.groups
        why = _NO_SKILL + (_COPIES if has_copies else "")
        return variants if chosen else replace(variants, blind_because=why)
    borrowed: list[Strategy] = [Blend(draw, numbers, neighbors[places], padding)] if numbers else []
    for index in ids:
        staying = special_ids(sample[index]) if kinds[index] is Kind.LETTERS else ()
        borrowed.append(BorrowedCategories(draw, index, neighbors[places], staying))
    stand_ins = StandIns(data, draw.rows, [*chosen, *borrowed])
    if chosen:  # a variant of the row itself keeps its label, which the referee would only spoil
        return stand_ins

    def made(which: np.ndarray) -> np.ndarray:
        return geometry.of_leaves(stand_ins.make(which))

    points = geometry.projected(made, np.arange(n_stand_ins))
    # A model that learns from more rows than the referee may outgrow it.
    share = _REFEREE_SHARE * min(1, BUDGET.referee_rows / len(shuffled))
    return replace(stand_ins, refereed=referee.predict(points), referee_share=share)


def _fit_referee(draw: Draw, geometry: Geometry, neighborhood: Neighborhood) -> Referee:
    data, rows, (neighbors, groups, radius) = draw.data, draw.shuffled, neighborhood
    if len(data.members) > BUDGET.referee_rows / 4:  # a random sample has few of any one class
        rows = np.column_stack([rows[: len(neighbors)], neighbors]).ravel()
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
    rows = rows[: BUDGET.referee_rows]
    groups = rows if groups is None else groups[rows]
    points = geometry.projected(geometry.of_rows, rows)
    return Referee(points, data.targets(rows), data.represented(rows), groups, radius)
