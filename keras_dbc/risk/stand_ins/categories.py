"""Stand-ins for category ids: each id is taken from one of the row's nearest neighbours."""

import numpy as np
from numpy.typing import ArrayLike

from keras_dbc.data import kinds
from keras_dbc.data.draw import Draw
from keras_dbc.risk.stand_ins.blend import SIZES


class BorrowedCategories:
    """Replaces the ids of the feature at `index`.

    `neighbors` has a row for each stand-in. An id among `staying` is neither replaced nor borrowed.
    """

    name = kinds.BORROWED

    def __init__(self, draw: Draw, index: int, neighbors: np.ndarray, staying: ArrayLike) -> None:
        self._index = index
        column = draw.data.columns[index]
        nearest = neighbors.T[: min(SIZES)]
        candidates = np.stack([column.take(rows) for rows in nearest])
        picks = draw.rng.integers(len(candidates), size=(1, *candidates.shape[1:]))
        own = column.take(draw.rows)
        borrowed = np.take_along_axis(candidates, picks, axis=0)[0]
        stays = np.isin(own, staying) | np.isin(borrowed, staying)
        self._ids = np.where(stays, own, borrowed)

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = self._ids[which]
