"""What it takes to make stand-ins, which are variants of training rows."""

from typing import NamedTuple, Protocol

import numpy as np

from keras_dbc.data import Dataset


class Draw(NamedTuple):
    """The rows that were drawn to get stand-ins. A strategy takes what it needs from it.

    Attributes:
        data: The features.
        shuffled: All the rows of `data`.
        rows: The row that each stand-in is for.
        rng: The source of the strategies' random numbers.
    """

    data: Dataset
    shuffled: np.ndarray
    rows: np.ndarray
    rng: np.random.Generator


class Strategy(Protocol):
    """Varies one kind of feature. All its random draws are made when it is built."""

    name: str  # Results, warnings and the TensorBoard tab show this.

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        """Replace its own features in `leaves`, which hold the rows of stand-ins `which`."""
