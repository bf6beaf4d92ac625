"""Photos, and maps of features made from them: moved a little, and never mirrored."""

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.risk.rule import CLEAR_RISE

_SHARE = 1 / 8  # of the height and the width


class Shift:
    name = "shifted photos"
    clear_rise = CLEAR_RISE

    def __init__(
        self, data: Dataset, index: int, n_stand_ins: int, rng: np.random.Generator
    ) -> None:
        self._index, size = index, np.array(data.columns[index].shape[1:3])
        self.shifts = rng.choice([-1, 1], (n_stand_ins, 2)) * np.ceil(_SHARE * size).astype(int)

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        """The edge is repeated."""
        images = leaves[self._index] = np.require(leaves[self._index], requirements="W")
        height, width = images.shape[1:3]
        for image, (down, right) in zip(images, self.shifts[which], strict=True):
            rows = (np.arange(height) - down).clip(0, height - 1)
            image[:] = image[rows][:, (np.arange(width) - right).clip(0, width - 1)]
