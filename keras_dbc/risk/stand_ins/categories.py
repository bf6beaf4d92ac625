"""Category ids: each is taken from one of the row's nearest neighbours."""

import numpy as np
from numpy.typing import ArrayLike

from keras_dbc.data import kinds
from keras_dbc.data.draw import Draw
from keras_dbc.risk.stand_ins.blend import SIZES


class BorrowedCategories:
    """`neighbors` has a line for each stand-in. A cell with one of the `staying` ids is kept."""

    name = kinds.BORROWED

    def __init__(self, draw: Draw, index: int, neighbors: np.ndarray, staying: ArrayLike) -> None:
        column, self._index = draw.data.columns[index], index
        options = np.stack([column.take(lenders) for lenders in neighbors.T[: min(SIZES)]])
        picks = draw.rng.integers(len(options), size=(1, *options.shape[1:]))
        own, borrowed = column.take(draw.rows), np.take_along_axis(options, picks, axis=0)[0]
        self._ids = np.where(np.isin(own, staying) | np.isin(borrowed, staying), own, borrowed)

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = self._ids[which]
