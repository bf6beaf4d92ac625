"""What a measurement returns."""

import dataclasses
from typing import Any

import numpy as np


def mean_of(values: np.ndarray) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else float("nan")


def quantile_of(values: np.ndarray, q: float) -> float:
    known = values[~np.isnan(values)]
    return float(np.quantile(known, q)) if known.size else float("nan")


class _Frozen:
    """Makes a dataclass's arrays read-only, and gives its pickles a version."""

    format_version = 1

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "format_version": self.format_version}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LocalDBC(_Frozen):
    """The local DBC of one model on P sets of k+1 segments.

    Attributes:
        scores: (P,) the paper's score of each set. NaN for an invalid set.
        anchors: (P,) the row of `x` where each set's segments start.
        neighbors: (P, k+1) the rows where they end: b, then its neighbours, nearest first.
        crossings: (P, k+1) t such that a + t(b − a) is on the boundary. NaN for an invalid set.
        anchor_classes: (P,) the label of a.
        neighbor_classes: (P,) the label of b, whose region's edge is the boundary.
        n_classes: The number of classes that the model predicts.
        flat_reference: The valid sets' mean score with all t equal: what the data alone sets.
        bend: How far crossings are from where a flat boundary would put them, in units of t.
        risk: The stopping signal, `risk_fit + risk_penalty`. Lower is better.
        risk_fit: The soft error rate on a sample of training rows.
        risk_penalty: How much worse the model does on stand-ins for unseen rows.
        risk_applies: False where nearest neighbours say too little about labels, and the risk
            falls back to a weaker signal.
        epoch: The epoch, from 0, if a `DBCCallback` made the measurement.
    """

    scores: np.ndarray
    anchors: np.ndarray
    neighbors: np.ndarray
    crossings: np.ndarray
    anchor_classes: np.ndarray
    neighbor_classes: np.ndarray
    n_classes: int
    flat_reference: float
    bend: float
    risk: float
    risk_fit: float
    risk_applies: bool
    epoch: int | None = None

    @property
    def mean(self) -> float:
        return mean_of(self.scores)

    @property
    def median(self) -> float:
        return quantile_of(self.scores, 0.5)

    @property
    def valid_fraction(self) -> float:
        """The share of sets whose anchor is outside b's predicted region and the rest inside."""
        return float(np.isfinite(self.crossings).all(axis=1).mean())

    @property
    def risk_penalty(self) -> float:
        return self.risk - self.risk_fit

    @property
    def by_class(self) -> np.ndarray:
        """(n_classes,) the mean score of the edge of each class's region. NaN if unmeasured."""
        return self._means(self.neighbor_classes, self.n_classes)

    @property
    def by_class_pair(self) -> np.ndarray:
        """(n_classes, n_classes) the mean score from the row's class into the column's."""
        pairs = self.anchor_classes * self.n_classes + self.neighbor_classes
        return self._means(pairs, self.n_classes**2).reshape(self.n_classes, self.n_classes)

    def _means(self, groups: np.ndarray, size: int) -> np.ndarray:
        known = ~np.isnan(self.scores)
        counts = np.bincount(groups[known], minlength=size)
        sums = np.bincount(groups[known], self.scores[known], minlength=size)
        return sums / np.where(counts > 0, counts, np.nan)

    def __repr__(self) -> str:
        return (
            f"LocalDBC(mean={self.mean:.4f}, median={self.median:.4f}, sets={len(self.scores)}, "
            f"valid_fraction={self.valid_fraction:.2f}, bend={self.bend:.4f}, risk={self.risk:.4f})"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class GlobalDBC(_Frozen):
    """The score of one crossing from each of many pairs.

    Attributes:
        score: The paper's global DBC. NaN if fewer than two pairs cross the boundary.
        eigenvalues: Those of the crossing points' covariance, largest first.
        pairs: (P, 2) the rows a and b of `x`.
        crossings: (P,) t for each pair. NaN where the pair does not straddle the boundary.
    """

    score: float
    eigenvalues: np.ndarray = dataclasses.field(repr=False)
    pairs: np.ndarray = dataclasses.field(repr=False)
    crossings: np.ndarray = dataclasses.field(repr=False)

    @property
    def valid_fraction(self) -> float:
        return float(np.isfinite(self.crossings).mean())
