"""Rows as points, between which distances mean something."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from keras_dbc.data import Dataset
from keras_dbc.data.hashing import flatten
from keras_dbc.data.neighbors import Vectors
from keras_dbc.data.padding import Padding
from keras_dbc.utils.budget import BUDGET, in_steps

_CODE_LENGTH = 16  # of the random vector that stands for a category
_CODES = 4099  # a prime, so that few ids of one column share a code
_WIDEST, _PROJECTED_WIDTH = 16_384, 4096  # squared distances then have an error of about 2%


class Geometry:
    """By the features in `numbers` and `categories`, of which `sample` has some rows.

    Another category is as far away as a typical number's value.
    """

    def __init__(
        self,
        data: Dataset,
        sample: Sequence[np.ndarray],
        numbers: Sequence[int],
        categories: Sequence[int],
        padding: Padding,
    ) -> None:
        self._data, self.numbers, self._categories = data, numbers, categories
        self._padding, spread = padding, 1.0
        if numbers and categories:
            low, high = np.quantile(flatten([sample[i] for i in numbers]), [0.16, 0.84], axis=0)
            spread = float(np.median(high - low) / 2) or 1.0
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_CODES, _CODE_LENGTH))
        self._codes = signs * (spread / np.sqrt(_CODE_LENGTH))
        self.width = self.of_leaves([leaf[:1] for leaf in sample]).size

    def of_leaves(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        coded = [self._codes[leaves[i].astype(np.int64) % _CODES] for i in self._categories]
        return flatten([*(self._padding.stretched(leaves, i) for i in self.numbers), *coded])

    def of_rows(self, rows: np.ndarray) -> Any:
        """Sparse if the one input is."""
        if self._data.is_sparse and len(self._data.columns) == len(self.numbers) == 1:
            return self._data.vectors(rows)
        return self.of_leaves(self._data.take(rows))

    def for_search(self, rows: np.ndarray) -> Vectors:
        """`of_rows` for these rows, projected once if they are dense and very wide."""
        if self.width <= _WIDEST or sparse.issparse(self.of_rows(rows[:1])):
            return self.of_rows
        short = self.projected(self.of_rows, rows := np.sort(rows), _PROJECTED_WIDTH)
        return lambda wanted: short[np.searchsorted(rows, wanted)]

    def projected(
        self, read: Callable[[np.ndarray], Any], rows: np.ndarray, width: int = BUDGET.referee_width
    ) -> np.ndarray:
        """What `read` gives, dense. If wider, a random projection nearly keeps its distances."""

        def step(part: slice) -> np.ndarray:
            points = read(rows[part])
            if self.width > width:
                points = linalg.clarkson_woodruff_transform(points.T, width, 0).T
            return points.toarray() if sparse.issparse(points) else points

        return np.vstack(list(in_steps(step, len(rows), 2 * self.width)))
