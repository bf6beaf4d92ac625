"""Picks a strategy for each feature, and says whether the stand-ins can be trusted."""

import functools
from collections.abc import Sequence

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.risk.stand_ins.base import Draw, StandIns, Strategy
from keras_dbc.risk.stand_ins.blend import Blend
from keras_dbc.risk.stand_ins.categories import BorrowedCategories
from keras_dbc.risk.stand_ins.kinds import Kind, kinds_of
from keras_dbc.risk.stand_ins.neighborhood import find_neighborhood
from keras_dbc.risk.stand_ins.shift import Shift
from keras_dbc.risk.stand_ins.words import SwappedCounts, SwappedTokens, special_ids
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_KIND_ROWS = 128  # enough to tell what kind each feature is
_MIN_EVIDENCE = 2.0  # standard errors by which neighbours must share labels
_MIN_PHOTO_SKILL = 1 / 3  # below this, distances between pixels miss what a model can learn
_MIN_CHANGED = 0.1  # the share of texts that must have a word rare enough to swap


def draw_stand_ins(data: Dataset, discrete: Sequence[bool], seed: int) -> StandIns:
    """`discrete` says which of the features the model reads as ids.

    A feature that its own strategy does not suit is passed on as numbers or categories.
    """
    shuffled = data.shuffled_by_turns(rng := Seed.STAND_INS.rng(seed))
    n_rows, n_stand_ins, n_variants = BUDGET.stand_ins(data.n_features)
    n_rows = min(n_rows, len(shuffled))
    places = np.tile(np.arange(n_stand_ins // 2) % n_rows, 2)  # blends come in mirrored pairs
    draw, sample = Draw(data, shuffled, shuffled[places], rng), data.take(shuffled[:_KIND_ROWS])
    kinds, chosen = kinds_of(sample, discrete), list[Strategy]()
    neighborhood = functools.cache(functools.partial(find_neighborhood, data, shuffled, n_rows))

    def columns(*wanted: Kind) -> tuple[int, ...]:
        return tuple(index for index, kind in enumerate(kinds) if kind in wanted)

    for index in columns(Kind.TOKENS, Kind.COUNTS):
        is_tokens = kinds[index] is Kind.TOKENS
        words = SwappedTokens(draw, index) if is_tokens else SwappedCounts(draw, index)
        if words.changed >= _MIN_CHANGED:
            chosen.append(words)
        else:
            kinds[index] = Kind.LETTERS if is_tokens else Kind.NUMBERS
    for index in columns(Kind.PHOTOS):
        if neighborhood((index,), ()).skill < _MIN_PHOTO_SKILL:
            chosen.append(Shift(index, n_stand_ins, rng))
        else:
            kinds[index] = Kind.NUMBERS
    numbers, ids = columns(Kind.NUMBERS), columns(Kind.CATEGORIES, Kind.LETTERS)
    if not (numbers or ids) or neighborhood(numbers, ids).evidence < _MIN_EVIDENCE:
        problem = "nearest neighbours share a label no more often than by chance"
        return StandIns(data, draw.rows[:n_variants], chosen, None if chosen else problem)
    neighbors = neighborhood(numbers, ids).neighbors[places]
    chosen += [Blend(draw, numbers, neighbors)] if numbers else []
    for index in ids:
        staying = special_ids(sample[index]) if kinds[index] is Kind.LETTERS else ()
        chosen.append(BorrowedCategories(draw, index, neighbors, staying))
    return StandIns(data, draw.rows, chosen)
