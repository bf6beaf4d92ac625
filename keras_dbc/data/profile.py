"""What the rows are like: the kind of each feature, and which rows lie near which."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.data import Dataset
from keras_dbc.data.copies import without_interpolated
from keras_dbc.data.draw import Draw, Strategy
from keras_dbc.data.geometry import Geometry
from keras_dbc.data.kinds import Kind, gives_label_away, kinds_of
from keras_dbc.data.neighborhood import Neighborhood, find_neighborhood
from keras_dbc.data.padding import Padding
from keras_dbc.data.words import SwappedCounts, SwappedTokens
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_SAMPLE_ROWS = 256  # enough to tell what kind each feature is
_MIN_CHANGED = 0.1  # the share of texts that must have a word rare enough to swap
_FINDING = threading.RLock()
_T = TypeVar("_T")


@functools.lru_cache(maxsize=2)
def findings_for(*question: Any) -> dict[str, Any]:
    """Outlives a fit, so that a search's trials share it. It holds none of the user's rows."""
    return {}


class DataProfile:
    """
    Args:
        data: The features.
        discrete: Which of them the model reads as ids.
        seed: The user's.
        named: By feature, the stand-ins that the user asked for.
        mask_value: What the model takes for padding among numbers.

    Attributes:
        sample: The features of a few rows.
        real_rows: All but those that were interpolated between others, shuffled.
        places: For each stand-in, its row's place in `draw.shuffled`.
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
        shuffled, named = data.shuffled_by_turns(rng := Seed.STAND_INS.rng(seed)), named or {}
        self.sample = data.take(sampled := shuffled[:_SAMPLE_ROWS])
        self.kinds, masks = kinds_of(self.sample, discrete, named)
        self.data, self.padding = data, Padding(masks, mask_value)
        self.has_leak = data.task.has_one_class and gives_label_away(
            self.sample, data.labels[sampled]
        )
        facts = (data.order, data.weights, data.groups)
        arrangement = checksum(fact for fact in facts if fact is not None)
        shapes = [leaf.shape for leaf in self.sample]
        options = seed, str(mask_value), *self.kinds, *named.items(), *shapes
        self._findings = findings_for(data.fingerprint, arrangement, *options)

        if set(self.kinds) == {Kind.NUMBERS}:
            originals = functools.partial(without_interpolated, data, self.geometry(), shuffled)
            shuffled = self.once("originals", originals)
        self.real_rows = shuffled
        n_rows, n_stand_ins, self.n_variants = BUDGET.stand_ins(data.n_features)
        self._n_rows = min(n_rows, len(shuffled))
        self.places = np.tile(np.arange(n_stand_ins // 2) % self._n_rows, 2)  # in mirrored pairs
        self.draw, self.swaps = Draw(data, shuffled, shuffled[self.places], rng), list[Strategy]()
        for index in self.columns(Kind.TOKENS, Kind.COUNTS):
            is_tokens = self.kinds[index] is Kind.TOKENS
            words = (SwappedTokens if is_tokens else SwappedCounts)(self.draw, index)
            if words.changed >= _MIN_CHANGED or index in named:
                self.swaps.append(words)
            else:
                self.kinds[index] = Kind.LETTERS if is_tokens else Kind.NUMBERS

    def once(self, name: str, find: Callable[[], _T]) -> _T:
        """What `find` gives, or gave in an earlier profile of the same rows."""
        with _FINDING:
            if name not in self._findings:
                self._findings[name] = find()
            return self._findings[name]

    def columns(self, *wanted: Kind) -> list[int]:
        return [index for index, kind in enumerate(self.kinds) if kind in wanted]

    def geometry(self, *also_numbers: Kind) -> Geometry:
        """By the numbers and the categories."""
        numbers = self.columns(Kind.NUMBERS, *also_numbers)
        ids = self.columns(Kind.CATEGORIES, Kind.LETTERS)
        return Geometry(self.data, self.sample, numbers, ids, self.padding)

    @property
    def neighborhood(self) -> Neighborhood | None:
        """None if there are no numbers or categories."""
        if not self.columns(Kind.NUMBERS, Kind.CATEGORIES, Kind.LETTERS):
            return None
        about = self.data, self.geometry(), self.draw.shuffled, self._n_rows
        return self.once("neighborhood", lambda: find_neighborhood(*about))
