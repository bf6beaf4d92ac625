"""Stand-ins for photos: the photo itself, moved a little and never mirrored."""

import numpy as np

from keras_dbc.data import kinds
from keras_dbc.data.kinds import channels_last

# A photo moves by this share of its height and of its width.
_SHARE = 1 / 8


class Shift:
    """Moves the photos of the feature at `index` diagonally. Their edge is repeated in the gap."""

    name = kinds.SHIFTED

    def __init__(self, index: int, n_stand_ins: int, rng: np.random.Generator) -> None:
        self._index = index
        self._directions = rng.choice([-1, 1], (n_stand_ins, 2))

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = np.require(leaves[self._index], requirements=["WRITEABLE"])
        images = channels_last(leaves[self._index])
        height, width = images.shape[1:3]
        distances = np.ceil(_SHARE * np.array([height, width])).astype(int)
        shifts = self._directions[which] * distances
        for image, (down, right) in zip(images, shifts, strict=True):
            rows = (np.arange(height) - down).clip(0, height - 1)
            columns = (np.arange(width) - right).clip(0, width - 1)
            image[:] = image[rows][:, columns]
