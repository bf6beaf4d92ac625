"""What every strategy provides, and the stand-ins that several make together."""

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class StandIns:
    """
    Attributes:
        features: The training rows.
        rows: (n,) the row that each stand-in is for. A row may have several.
        strategies: Features that none of them varies stay as they are.
        blind_because: Why they cannot show overfitting, or None if they can.
        refereed: (n, decisions) the referee's answers, if they are made from neighbours alone.
        referee_share: How much those count. The rest of a stand-in's label is its row's.
    """

    features: Dataset
    rows: np.ndarray
    strategies: Sequence[Strategy]
    blind_because: str | None = None
    refereed: np.ndarray | None = None
    referee_share: float = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(strategy.name for strategy in self.strategies))

    @property
    def warning(self) -> str | None:
        return self.blind_because and (
            f"The risk signal does not apply to this data: {self.blind_because}. So keras_dbc "
            "cannot tell whether the model overfits, and DBCEarlyStopping keeps the last epoch. "
            "Pass `stand_ins=` if the features are of another kind, `augment=` with changes that "
            "keep a row's class, or use a validation set."
        )

    def make(self, which: np.ndarray) -> list[np.ndarray]:
        """The features of these stand-ins."""
        leaves = self.features.take(self.rows[which])
        for strategy in self.strategies:
            strategy.vary(leaves, which)
        return leaves
