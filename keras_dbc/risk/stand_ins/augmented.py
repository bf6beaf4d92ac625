"""Any kind of row: the variants that the user's own `augment` made."""

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.risk.stand_ins import kinds
from keras_dbc.utils.seeds import Seed

_N_STAND_INS = 1024


def rows_to_augment(data: Dataset, seed: int) -> np.ndarray:
    return np.resize(data.shuffled_by_turns(Seed.STAND_INS.rng(seed)), _N_STAND_INS)


class Augmented:
    """`variants` holds the features of all the stand-ins."""

    name = kinds.AUGMENTED

    def __init__(self, variants: list[np.ndarray]) -> None:
        self._variants = variants

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[:] = [leaf[which] for leaf in self._variants]
