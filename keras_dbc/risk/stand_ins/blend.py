"""Numbers: a random blend of the row's nearest neighbours, with the row itself left out.

The blend keeps the neighbours' variance, which their mean would lose. So it lies where a new row
might, and a model cannot get it right by having memorised the row's label.
"""

from collections.abc import Sequence

import numpy as np

from keras_dbc.data import kinds
from keras_dbc.data.draw import Draw
from keras_dbc.data.neighborhood import N_NEIGHBORS
from keras_dbc.data.padding import Padding

SIZES = (4, N_NEIGHBORS)  # how many neighbours


class Blend:
    """`neighbors` has a line for each stand-in. Its second half repeats its first."""

    name = kinds.BLENDED

    def __init__(
        self, draw: Draw, columns: Sequence[int], neighbors: np.ndarray, padding: Padding
    ) -> None:
        self._padding = padding
        self._data, self._columns, self.sources = draw.data, columns, neighbors[:, : max(SIZES)]
        n_pairs, width = len(neighbors) // 2, self.sources.shape[1]
        # The weights sum to one, and so do their squares on average.
        sizes = np.minimum(draw.rng.choice(SIZES, (n_pairs, 1)), width)
        used = np.arange(width) < sizes
        noise = used * draw.rng.normal(size=used.shape) / np.sqrt(sizes)
        noise -= used * noise.sum(axis=1, keepdims=True) / sizes
        # Mirroring each blend about the neighbours' mean cancels much of the draw's luck.
        self.weights = np.concatenate([used / sizes + noise, used / sizes - noise])

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        sources, weights = self.sources[which].T, self.weights[which].T
        real = {index: self._padding.real_steps(leaves, index) for index in self._columns}

        def read(rows: np.ndarray, index: int) -> np.ndarray:
            if real[index] is None:
                return self._data.columns[index].take(rows)
            return self._padding.stretched(self._data.take(rows), index, real[index])

        for index, steps in real.items():
            first = read(sources[0], index)
            first = first.astype(np.result_type(first.dtype, np.float32))
            blend, shape = np.zeros_like(first), (-1, *[1] * (first.ndim - 1))
            # Differences keep a value exact where all the neighbours share it, however large.
            for rows, weight in zip(sources[1:], weights[1:], strict=True):
                blend += (read(rows, index) - first) * weight.astype(blend.dtype).reshape(shape)
            blend += first
            leaves[index] = (
                blend if steps is None else np.where(steps[..., None], blend, leaves[index])
            )
