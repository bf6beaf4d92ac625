"""Stand-ins for numbers: a random blend of a row's nearest neighbours, without the row itself.

The blend keeps the neighbours' variance, which their mean would lose. So it lies where a new row
might, and a model cannot get it right by having memorised the row's label.
"""

from collections.abc import Sequence

import numpy as np

from keras_dbc.data import kinds
from keras_dbc.data.draw import Draw
from keras_dbc.data.neighborhood import N_NEIGHBORS
from keras_dbc.data.padding import Padding

# A blend has one of these numbers of neighbours.
SIZES = (4, N_NEIGHBORS)


class Blend:
    """Replaces the features in `columns` by weighted sums of the neighbours' values.

    `neighbors` has a row for each stand-in, and its second half repeats its first.

    Attributes:
        sources, weights: (n, neighbours) the rows in each blend, and the weight of each.
    """

    name = kinds.BLENDED

    def __init__(
        self, draw: Draw, columns: Sequence[int], neighbors: np.ndarray, padding: Padding
    ) -> None:
        self._padding = padding
        self._data = draw.data
        self._columns = columns
        self.sources = neighbors[:, : max(SIZES)]
        self.weights = _draw_weights(len(neighbors) // 2, self.sources.shape[1], draw.rng)

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        real_steps = {index: self._padding.real_steps(leaves, index) for index in self._columns}
        for index, steps in real_steps.items():
            blend = self._blend(index, which, steps)
            if steps is None:
                leaves[index] = blend
            else:
                leaves[index] = np.where(steps[..., None], blend, leaves[index])

    def _blend(self, index: int, which: np.ndarray, steps: np.ndarray | None) -> np.ndarray:
        """One feature's blends. A padded sequence is first stretched to the row's real `steps`."""

        def read(rows: np.ndarray) -> np.ndarray:
            if steps is None:
                return self._data.columns[index].take(rows)
            return self._padding.stretched(self._data.take(rows), index, steps)

        sources = self.sources[which].T
        weights = self.weights[which].T
        first = read(sources[0])
        first = first.astype(np.result_type(first.dtype, np.float32))
        weight_shape = (-1,) + (1,) * (first.ndim - 1)
        # Summing differences keeps a value exact where all the neighbours share it, however large.
        blend = np.zeros_like(first)
        for rows, weight in zip(sources[1:], weights[1:], strict=True):
            blend += (read(rows) - first) * weight.astype(blend.dtype).reshape(weight_shape)
        blend += first
        return blend


def _draw_weights(n_pairs: int, n_neighbors: int, rng: np.random.Generator) -> np.ndarray:
    """(2 · n_pairs, n_neighbors) weights. Each row sums to one, and its squares do on average."""
    sizes = np.minimum(rng.choice(SIZES, (n_pairs, 1)), n_neighbors)
    mask = np.where(np.arange(n_neighbors) < sizes, 1.0, 0.0)
    noise = mask * rng.normal(size=mask.shape) / np.sqrt(sizes)
    noise -= mask * noise.sum(axis=1, keepdims=True) / sizes
    # Mirroring each blend about the neighbours' mean cancels much of the draw's luck.
    mean = mask / sizes
    return np.concatenate([mean + noise, mean - noise])
