"""Picks a strategy for each feature, and says whether the stand-ins can be trusted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.risk.stand_ins.augmented import Augmented
from keras_dbc.risk.stand_ins.base import StandIns, Strategy
from keras_dbc.risk.stand_ins.blend import Blend
from keras_dbc.risk.stand_ins.categories import BorrowedCategories
from keras_dbc.risk.stand_ins.kinds import Kind, kinds_of
from keras_dbc.risk.stand_ins.neighborhood import find_neighborhood
from keras_dbc.risk.stand_ins.shift import Shift
from keras_dbc.risk.stand_ins.words import SwappedCounts, SwappedTokens, special_ids
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_N_AUGMENTED = 1024
_KIND_ROWS = 128  # enough to tell what kind each feature is
_MIN_EVIDENCE = 2.0  # standard errors by which neighbours must share labels
_MIN_PHOTO_SKILL = 1 / 3  # below this, distances between pixels miss what a model can learn
_MIN_CHANGED = 0.1  # the share of texts that must have a word rare enough to swap


def draw_stand_ins(features: Dataset, discrete: Sequence[bool], seed: int) -> StandIns:
    """`discrete` says which of the features the model reads as ids."""
    draw = _Draw(features, discrete, seed)
    strategies = [*draw.for_words(), *draw.for_photos()]
    by_neighbors, problem = draw.for_the_rest()
    strategies += by_neighbors
    rows = draw.rows if by_neighbors else draw.rows[: draw.n_variants]
    return StandIns(features, rows, strategies, None if strategies else problem)


def augmented_stand_ins(
    features: Dataset, variants_of: Callable[[np.ndarray], list[np.ndarray]], seed: int
) -> StandIns:
    """`variants_of` gives the features of a variant of each of some rows."""
    rows = np.resize(features.shuffled_by_turns(Seed.STAND_INS.rng(seed)), _N_AUGMENTED)
    return StandIns(features, rows, [Augmented(variants_of(rows))])


class _Draw:
    """A feature that its own strategy does not suit is passed on as numbers or categories."""

    def __init__(self, data: Dataset, discrete: Sequence[bool], seed: int) -> None:
        self._data, self._rng = data, Seed.STAND_INS.rng(seed)
        self._shuffled = data.shuffled_by_turns(self._rng)
        n_rows, n_stand_ins, self.n_variants = BUDGET.stand_ins(data.n_features)
        n_rows = min(n_rows, len(self._shuffled))
        pairs = np.arange(n_stand_ins // 2) % n_rows  # blends come in mirrored pairs
        self._places = np.tile(pairs, 2)
        self.rows = self._shuffled[self._places]
        self._sample = data.take(self._shuffled[:_KIND_ROWS])
        self._kinds = kinds_of(self._sample, discrete)
        self._neighborhood = functools.cache(
            functools.partial(find_neighborhood, data, self._shuffled, n_rows)
        )

    def _columns(self, *kinds: Kind) -> tuple[int, ...]:
        return tuple(index for index, kind in enumerate(self._kinds) if kind in kinds)

    def for_words(self) -> list[Strategy]:
        chosen: list[Strategy] = []
        for index in self._columns(Kind.TOKENS, Kind.COUNTS):
            is_tokens = self._kinds[index] is Kind.TOKENS
            strategy = SwappedTokens if is_tokens else SwappedCounts
            words = strategy(self._data, index, self._shuffled, self.rows, self._rng)
            if words.changed >= _MIN_CHANGED:
                chosen.append(words)
            else:
                self._kinds[index] = Kind.LETTERS if is_tokens else Kind.NUMBERS
        return chosen

    def for_photos(self) -> list[Strategy]:
        chosen: list[Strategy] = []
        for index in self._columns(Kind.PHOTOS):
            if self._neighborhood((index,), ()).skill < _MIN_PHOTO_SKILL:
                chosen.append(Shift(index, len(self.rows), self._rng))
            else:
                self._kinds[index] = Kind.NUMBERS
        return chosen

    def for_the_rest(self) -> tuple[list[Strategy], str | None]:
        """The strategies that use neighbours, or why there are none."""
        numbers, ids = self._columns(Kind.NUMBERS), self._columns(Kind.CATEGORIES, Kind.LETTERS)
        if not (numbers or ids):
            return [], None
        near = self._neighborhood(numbers, ids)
        if near.evidence < _MIN_EVIDENCE:
            return [], "nearest neighbours share a label no more often than by chance"
        neighbors = near.neighbors[self._places]
        chosen: list[Strategy] = (
            [Blend(self._data, numbers, neighbors, self._rng)] if numbers else []
        )
        for index in ids:
            staying: Any = (
                special_ids(self._sample[index]) if self._kinds[index] is Kind.LETTERS else []
            )
            chosen.append(
                BorrowedCategories(self._data, index, self.rows, neighbors, staying, self._rng)
            )
        return chosen, None
