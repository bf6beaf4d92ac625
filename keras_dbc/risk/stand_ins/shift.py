"""Photos: moved a little, and never mirrored."""

import numpy as np

from keras_dbc.data import kinds
from keras_dbc.data.kinds import channels_last

_SHARE = 1 / 8  # of the height and the width


class Shift:
    name = kinds.SHIFTED

    def __init__(self, index: int, n_stand_ins: int, rng: np.random.Generator) -> None:
        self._index, self._directions = index, rng.choice([-1, 1], (n_stand_ins, 2))

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        """The edge is repeated."""
        leaves[self._index] = np.require(leaves[self._index], requirements="W")
        images = channels_last(leaves[self._index])
        height, width = size = images.shape[1:3]
        shifts = self._directions[which] * np.ceil(_SHARE * np.array(size)).astype(int)
        for image, (down, right) in zip(images, shifts, strict=True):
            rows = (np.arange(height) - down).clip(0, height - 1)
            image[:] = image[rows][:, (np.arange(width) - right).clip(0, width - 1)]
