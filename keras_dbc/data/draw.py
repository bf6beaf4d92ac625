"""What it takes to make variants of training rows."""

from typing import NamedTuple, Protocol

import numpy as np

from keras_dbc.data import Dataset


class Draw(NamedTuple):
    """What strategies are built from."""

    data: Dataset
    shuffled: np.ndarray  # all its rows
    rows: np.ndarray  # the row that each stand-in is for
    rng: np.random.Generator


class Strategy(Protocol):
    """Varies one kind of feature. All its random draws are made when it is built."""

    name: str  # as results, warnings and the tab show it

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        """Replace its own features in `leaves`, which hold the rows of stand-ins `which`."""
