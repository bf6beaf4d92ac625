"""What every strategy provides, and the stand-ins that several make together."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.data.draw import Strategy


class Opinion(NamedTuple):
    """What the referee makes of n stand-ins."""

    answers: np.ndarray  # (n, decisions)
    seen: float  # the share of the rows that it learned from


@dataclass(frozen=True)
class StandIns:
    """
    Attributes:
        features: The training rows.
        rows: (n,) the row that each stand-in is for. A row may have several.
        strategies: Features that none of them varies stay as they are.
        blind_because: Why they cannot show overfitting, or None if they can.
        opinion: The referee's, if they are made from neighbours alone.
        groups: Of all the rows, if they come in groups.
        drawn: The place of each among those that the strategies drew, if they are only some.
    """

    features: Dataset
    rows: np.ndarray
    strategies: Sequence[Strategy]
    blind_because: str | None = None
    opinion: Opinion | None = None
    groups: np.ndarray | None = None
    drawn: np.ndarray | None = None

    def at_most(self, n: int) -> "StandIns":
        """From the start of each half, since blends in the second mirror those in the first."""
        if n >= len(self.rows):
            return self
        drawn = np.add.outer([0, len(self.rows) // 2], np.arange(n // 2)).ravel()
        opinion = self.opinion and self.opinion._replace(answers=self.opinion.answers[drawn])
        return replace(self, rows=self.rows[drawn], opinion=opinion, drawn=drawn)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(strategy.name for strategy in self.strategies))

    @property
    def warning(self) -> str | None:
        return self.blind_because and (
            f"The risk signal does not apply to this data: {self.blind_because}. So keras_dbc "
            "cannot tell whether the model overfits, and DBCEarlyStopping keeps the last epoch. "
            "Pass `stand_ins=` if the features are of another kind, `augment=` with changes that "
            "keep a row's class, or folds=5."
        )

    def make(self, which: np.ndarray) -> list[np.ndarray]:
        """The features of these stand-ins."""
        leaves = self.features.take(self.rows[which])
        for strategy in self.strategies:
            strategy.vary(leaves, which if self.drawn is None else self.drawn[which])
        return leaves

    @functools.cached_property
    def point_rows(self) -> np.ndarray:
        """A model is measured at the stand-ins, and then at rows that have one."""
        first = self.rows if self.drawn is None else self.rows[: len(self.rows) // 2]
        return np.r_[self.rows, first[: len(np.unique(first))]]

    @property
    def vouched_for(self) -> np.ndarray:
        """For each measured row, whether the referee gives its label to half its stand-ins."""
        measured = self.point_rows[len(self.rows) :]
        if self.opinion is None:
            return np.zeros(len(measured), bool)
        agrees = (self.opinion.answers == self.features.targets(self.rows)).all(axis=1)
        return np.bincount(self.rows, agrees - 0.5)[measured] >= 0

    def points(self, which: np.ndarray) -> list[np.ndarray]:
        """The features at these places in `point_rows`."""
        is_made = which < len(self.rows)
        leaves = self.make(which[is_made])
        for index, column in enumerate(self.features.columns):  # one at a time, to save memory
            dtype = np.result_type(leaves[index], column.dtype)
            both = np.empty((len(which), *leaves[index].shape[1:]), dtype)
            both[is_made] = leaves[index]
            leaves[index] = both
            both[~is_made] = column.take(self.point_rows[which[~is_made]])
        return leaves
