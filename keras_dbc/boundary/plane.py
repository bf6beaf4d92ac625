"""The plane on which the boundary is pictured. The tab reads its extent, so this needs no Keras.

The first of its three rows is at (0, 0), and the other two are at (1, −1) and (1, 1).
"""

import numpy as np

ALONG = (-0.15, 1.15)
ACROSS = (-1.3, 1.3)


def grid_weights(size: int) -> np.ndarray:
    """(size², 3) the weights of the three rows that make each point of a square grid."""
    along, across = np.meshgrid(np.linspace(*ALONG, size), np.linspace(*ACROSS, size))
    return np.stack([1 - along, (along - across) / 2, (along + across) / 2], axis=-1).reshape(-1, 3)
