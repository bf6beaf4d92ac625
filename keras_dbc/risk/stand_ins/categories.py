"""Category ids: each is taken from one of the row's nearest neighbours."""

import numpy as np
from numpy.typing import ArrayLike

from keras_dbc.data import Dataset
from keras_dbc.risk.rule import CLEAR_RISE
from keras_dbc.risk.stand_ins.blend import BLENDED


class BorrowedCategories:
    """`neighbors` has a line for each of `rows`. A cell with one of the `staying` ids is kept."""

    name = "neighbours' categories"
    clear_rise = CLEAR_RISE

    def __init__(
        self,
        data: Dataset,
        index: int,
        rows: np.ndarray,
        neighbors: np.ndarray,
        staying: ArrayLike,
        rng: np.random.Generator,
    ) -> None:
        column, self._index = data.columns[index], index
        options = np.stack([column.take(lenders) for lenders in neighbors.T[: min(BLENDED)]])
        picks = rng.integers(len(options), size=(1, *options.shape[1:]))
        own, borrowed = column.take(rows), np.take_along_axis(options, picks, axis=0)[0]
        self._ids = np.where(np.isin(own, staying) | np.isin(borrowed, staying), own, borrowed)

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = self._ids[which]
