"""What the rows are like: the kind of each feature, and which rows lie near which."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.data import Dataset
from keras_dbc.data.draw import Draw, Strategy
from keras_dbc.data.duplicates import without_interpolated
from keras_dbc.data.geometry import Geometry
from keras_dbc.data.kinds import Kind, gives_label_away, kinds_of
from keras_dbc.data.neighborhood import Neighborhood, find_neighborhood
from keras_dbc.data.padding import Padding
from keras_dbc.data.words import SwappedCounts, SwappedTokens
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.caches import Cache
from keras_dbc.utils.seeds import Seed

_SAMPLE_ROWS = 256  # These are enough to tell what kind each feature is.
_MIN_CHANGED = 0.1  # This share of the texts must have a word that is rare enough to swap.
_KEPT_PROFILES = 2
_FINDINGS_PER_PROFILE = 8  # This is more than there are names for `DataProfile.once`.
_T = TypeVar("_T")


class SharedFindings:
    """Owns what the latest profiles found, so that a tuner's trials need not find it again.

    It outlives a fit, and holds none of the user's rows.
    """

    def __init__(self) -> None:
        self._by_profile = Cache(limit=_KEPT_PROFILES)

    def __call__(self, key: Hashable) -> Cache:
        """The findings, by name, of the profiles that have this key."""
        return self._by_profile.get(key, lambda: Cache(limit=_FINDINGS_PER_PROFILE))

    def cache_clear(self) -> None:
        self._by_profile.clear()


findings_for = SharedFindings()


class DataProfile:
    """The kind of each feature, and the rows from which stand-ins are made.

    Args:
        data: The features.
        discrete: Which of them the model reads as ids.
        seed: The user's.
        named: By feature, the stand-ins that the user asked for.
        mask_value: What the model takes for padding among numbers.

    Attributes:
        sample: The features of a few rows.
        kinds: The `Kind` of each feature.
        real_rows: All but those that were interpolated between others, shuffled.
        draw: The row that each stand-in is for.
        indices: For each stand-in, its row's index in `draw.shuffled`.
        swaps: The strategies for the features that are texts with rare words.
        has_leak: Whether an input gives the label away.
    """

    def __init__(
        self,
        data: Dataset,
        discrete: Sequence[bool],
        seed: int,
        named: Mapping[int, str] | None = None,
        mask_value: float | None = None,
    ) -> None:
        named = named or {}
        rng = Seed.STAND_INS.rng(seed)
        shuffled = data.shuffled_by_turns(rng)
        sampled = shuffled[:_SAMPLE_ROWS]
        self.data = data
        self.sample = data.take(sampled[: BUDGET.telling_rows(data.n_features)])
        self.kinds, masks = kinds_of(self.sample, discrete, named)
        self.padding = Padding(masks, mask_value)
        self.has_leak = False
        if data.task.has_one_class:
            self.has_leak = gives_label_away(data, sampled)
        self._findings = findings_for(self._cache_key(seed, named))

        self.real_rows = self._without_interpolated(shuffled)
        n_rows, n_stand_ins, self.n_variants = BUDGET.stand_ins(data.n_features)
        self._n_rows = min(n_rows, len(self.real_rows))
        # Stand-ins come in mirrored pairs, so the second half is for the same rows as the first.
        first_half = np.arange(n_stand_ins // 2) % self._n_rows
        self.indices = np.tile(first_half, 2)
        self.draw = Draw(data, self.real_rows, self.real_rows[self.indices], rng)
        self.swaps = self._word_swaps(named)

    def _cache_key(self, seed: int, named: Mapping[int, str]) -> Hashable:
        """Everything on which the findings depend."""
        data = self.data
        per_row = (data.order, data.weights, data.groups)
        return (
            data.fingerprint,
            checksum(array for array in per_row if array is not None),
            seed,
            str(self.padding.value),
            tuple(self.kinds),
            tuple(named.items()),
            tuple(leaf.shape for leaf in self.sample),
        )

    def _without_interpolated(self, shuffled: np.ndarray) -> np.ndarray:
        if set(self.kinds) != {Kind.NUMBERS}:
            return shuffled
        geometry = self.geometry()
        return self.once("originals", lambda: without_interpolated(self.data, geometry, shuffled))

    def _word_swaps(self, named: Mapping[int, str]) -> list[Strategy]:
        """A strategy for each text. One with too few rare words gets another kind instead."""
        swaps: list[Strategy] = []
        for index in self.columns(Kind.TOKENS, Kind.COUNTS):
            swap: SwappedTokens | SwappedCounts
            if self.kinds[index] is Kind.TOKENS:
                swap = SwappedTokens(self.draw, index)
                kind_without_rare_words = Kind.LETTERS
            else:
                swap = SwappedCounts(self.draw, index)
                kind_without_rare_words = Kind.NUMBERS
            if swap.changed >= _MIN_CHANGED or index in named:
                swaps.append(swap)
            else:
                self.kinds[index] = kind_without_rare_words
        return swaps

    def once(self, name: str, find: Callable[[], _T]) -> _T:
        """What `find` gives, or gave in an earlier profile of the same rows."""
        return self._findings.get(name, find)

    def columns(self, *wanted: Kind) -> list[int]:
        """The indices of the features of these kinds."""
        return [index for index, kind in enumerate(self.kinds) if kind in wanted]

    def geometry(self, *also_numbers: Kind) -> Geometry:
        """Distances by the numbers and the categories, and by any further kinds as numbers."""
        numbers = self.columns(Kind.NUMBERS, *also_numbers)
        ids = self.columns(Kind.CATEGORIES, Kind.LETTERS)
        return Geometry(self.data, self.sample, numbers, ids, self.padding)

    @property
    def neighborhood(self) -> Neighborhood | None:
        """None if there are no numbers or categories."""
        if not self.columns(Kind.NUMBERS, Kind.CATEGORIES, Kind.LETTERS):
            return None
        find = functools.partial(
            find_neighborhood, self.data, self.geometry(), self.draw.shuffled, self._n_rows
        )
        return self.once("neighborhood", find)
