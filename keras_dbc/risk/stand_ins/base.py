"""The stand-ins that several strategies make together, each varying its own features."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.data.draw import Strategy


class RefereePredictions(NamedTuple):
    """The referee's labels for n stand-ins."""

    answers: np.ndarray  # (n, decisions)
    seen: float  # the share of the rows that it learned from


@dataclass(frozen=True)
class StandIns:
    """A recipe for n stand-ins. Their features are made on demand, and are the same each time.

    Attributes:
        features: The training rows.
        rows: (n,) the row that each stand-in is for. A row may have several.
        strategies: How the rows are varied. Features that none of them varies stay as they are.
        blind_because: Why they cannot show overfitting, or None if they can.
        opinion: The referee's labels, if the stand-ins are made from neighbours alone.
        groups: The group of every training row, if the rows come in groups.
        drawn: If these are only some of the stand-ins that the strategies drew, the index of each.
    """

    features: Dataset
    rows: np.ndarray
    strategies: Sequence[Strategy]
    blind_because: str | None = None
    opinion: RefereePredictions | None = None
    groups: np.ndarray | None = None
    drawn: np.ndarray | None = None

    def at_most(self, n: int) -> "StandIns":
        """The first of each half are kept, since blends in the second mirror those in the first."""
        if n >= len(self.rows):
            return self
        first_half = np.arange(n // 2)
        drawn = np.concatenate([first_half, first_half + len(self.rows) // 2])
        opinion = self.opinion
        if opinion is not None:
            opinion = opinion._replace(answers=opinion.answers[drawn])
        return replace(self, rows=self.rows[drawn], opinion=opinion, drawn=drawn)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(strategy.name for strategy in self.strategies))

    @property
    def warning(self) -> str | None:
        if not self.blind_because:
            return None
        return (
            f"The risk signal does not apply to this data: {self.blind_because}. So keras_dbc "
            "cannot tell whether the model overfits, and DBCEarlyStopping keeps the last epoch. "
            "Pass `stand_ins=` if the features are of another kind, `augment=` with changes that "
            "keep a row's class, or folds=5."
        )

    def make(self, which: np.ndarray) -> list[np.ndarray]:
        """The features of these stand-ins."""
        leaves = self.features.take(self.rows[which])
        drawn = which if self.drawn is None else self.drawn[which]
        for strategy in self.strategies:
            strategy.vary(leaves, drawn)
        return leaves

    @functools.cached_property
    def measured_rows(self) -> np.ndarray:
        """The distinct rows that have a stand-in, on which the training error is measured."""
        rows = self.rows if self.drawn is None else self.rows[: len(self.rows) // 2]
        # No row comes a second time before every row has come once.
        return rows[: len(np.unique(rows))]

    @functools.cached_property
    def point_rows(self) -> np.ndarray:
        """The row behind each point that is measured: the stand-ins, and then `measured_rows`."""
        return np.concatenate([self.rows, self.measured_rows])

    def points(self, which: np.ndarray) -> list[np.ndarray]:
        """The features at these indices of `point_rows`."""
        is_stand_in = which < len(self.rows)
        leaves = self.make(which[is_stand_in])
        # Each feature replaces its stand-ins' array before its rows are read, to save memory.
        for index, column in enumerate(self.features.columns):
            dtype = np.result_type(leaves[index], column.dtype)
            values = np.empty((len(which), *leaves[index].shape[1:]), dtype)
            values[is_stand_in] = leaves[index]
            leaves[index] = values
            values[~is_stand_in] = column.take(self.point_rows[which[~is_stand_in]])
        return leaves
