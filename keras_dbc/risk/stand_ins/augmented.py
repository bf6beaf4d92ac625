"""Any kind of row: the variants that the user's own `augment` made."""

import numpy as np

from keras_dbc.risk.rule import CLEAR_RISE_OF_VARIANTS


class Augmented:
    """`variants` holds the features of all the stand-ins."""

    name = "augmented rows"
    clear_rise = CLEAR_RISE_OF_VARIANTS

    def __init__(self, variants: list[np.ndarray]) -> None:
        self._variants = variants

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[:] = [leaf[which] for leaf in self._variants]
