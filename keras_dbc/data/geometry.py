"""Rows as points, between which distances mean something."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from keras_dbc.data import Dataset
from keras_dbc.data.hashing import flatten
from keras_dbc.data.neighbors import Vectors
from keras_dbc.data.padding import Padding
from keras_dbc.utils.aliases import Matrix
from keras_dbc.utils.budget import BUDGET, in_steps

_CODE_LENGTH = 16  # A category stands for a random vector of this length, its code.
_CODES = 4099  # This is a prime, so that few ids of one column share a code.
_WIDEST = 16_384  # Wider rows are projected before their neighbours are sought.
_PROJECTED_WIDTH = 4096  # Squared distances then have an error of about 2%.


class Geometry:
    """Makes points of rows. Another category is as far away as a typical number's other value.

    Args:
        data: The features.
        sample: Some rows of each feature.
        numbers, categories: The indices of the features of these kinds. Others are left out.
        padding: How to tell the real steps of a sequence.
    """

    def __init__(
        self,
        data: Dataset,
        sample: Sequence[np.ndarray],
        numbers: Sequence[int],
        categories: Sequence[int],
        padding: Padding,
    ) -> None:
        self._data = data
        self.numbers = numbers
        self._categories = categories
        self._padding = padding
        spread = 1.0
        if numbers and categories:
            low, high = np.quantile(flatten([sample[i] for i in numbers]), [0.16, 0.84], axis=0)
            spread = float(np.median(high - low) / 2) or 1.0
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_CODES, _CODE_LENGTH))
        self._codes = signs * (spread / np.sqrt(_CODE_LENGTH))
        self.width = self.of_leaves([leaf[:1] for leaf in sample]).size

    def of_leaves(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        """The points of rows that are given as an array for each feature."""
        numbers = [self._padding.stretched(leaves, i) for i in self.numbers]
        codes = [self._codes[leaves[i].astype(np.int64) % _CODES] for i in self._categories]
        return flatten([*numbers, *codes])

    def of_rows(self, rows: np.ndarray) -> Matrix:
        """The points of these rows of the data. They are sparse if the one input is."""
        if self._data.is_sparse and len(self._data.columns) == len(self.numbers) == 1:
            return self._data.vectors(rows)
        return self.of_leaves(self._data.take(rows))

    def for_search(self, rows: np.ndarray) -> Vectors:
        """`of_rows` for these rows, projected once if they are dense and very wide."""
        if self.width <= _WIDEST or sparse.issparse(self.of_rows(rows[:1])):
            return self.of_rows
        sorted_rows = np.sort(rows)
        points = self.projected(self.of_rows, sorted_rows, _PROJECTED_WIDTH)
        return lambda wanted: points[np.searchsorted(sorted_rows, wanted)]

    def projected(
        self, read: Vectors, rows: np.ndarray, width: int = BUDGET.referee_width
    ) -> np.ndarray:
        """What `read` gives, dense. If wider, a random projection nearly keeps its distances."""

        def step(part: slice) -> np.ndarray:
            points = read(rows[part])
            if self.width > width:
                points = linalg.clarkson_woodruff_transform(points.T, width, 0).T
            return points.toarray() if sparse.issparse(points) else points

        return np.vstack(list(in_steps(step, len(rows), 2 * self.width)))
