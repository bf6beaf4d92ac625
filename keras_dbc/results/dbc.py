"""The results of `local_dbc` and `global_dbc`. `DBCCallback` keeps the former for each epoch."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from keras_dbc.boundary.meter import FEWEST_VALID, Boundary
from keras_dbc.boundary.score import bends
from keras_dbc.models.features import Features
from keras_dbc.risk.error import FORMULA, Risk
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.utils import checks
from keras_dbc.utils.formats import FrozenResult, public
from keras_dbc.utils.statistics import mean_of, quantile_of, stderr_of

PairRecord: TypeAlias = dict[str, str | int | float | None]


@public
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LocalDBC(FrozenResult):
    """The local DBC of one model on P sets of k+1 segments.

    Attributes:
        scores: (P,) the paper's score of each set. NaN for an invalid set.
        anchors: (P,) the row of `x` where each set's segments start.
        neighbors: (P, k+1) the rows where they end: b, then its neighbours, nearest first.
        crossings: (P, k+1) t such that a + t(b − a) is on the boundary. NaN for an invalid set.
        anchor_classes: (P,) the label of a.
        neighbor_classes: (P,) the label of b, whose region's edge is the boundary.
        n_classes: The number of classes that the model predicts.
        flat_reference: The valid sets' mean score if the model were linear along each segment.
        bend: How far crossings are from where a flat boundary would put them, in units of t.
        risk: The soft error rate on stand-ins for unseen rows, if a `DBCCallback` measured it.
        risk_fit: The error rate on a sample of training rows, with classes counted alike.
        risk_applies: False where no stand-in can show overfitting. Risk is then the soft
            error rate on training rows.
        epoch: The epoch, from 0, if a `DBCCallback` made the measurement.
        stand_ins: The names of the ways in which the stand-ins were made.
        risk_formula: The version of risk's definition. Risks of two versions do not compare.

    With multi-label data, class 2t is "without tag t", and class 2t + 1 "with it".
    """

    format_version = 2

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
    stand_ins: tuple[str, ...] = ()
    risk_formula: int = 1

    @property
    def mean(self) -> float:
        return mean_of(self.scores)

    @property
    def stderr(self) -> float:
        """The standard error of `mean`, over the choice of sets. NaN with under two valid ones."""
        return stderr_of(self.scores)

    @property
    def median(self) -> float:
        return quantile_of(self.scores, 0.5)

    @property
    def valid_fraction(self) -> float:
        """The share of sets whose anchor is outside b's predicted region and the rest inside."""
        return mean_of(np.isfinite(self.crossings).all(axis=1))

    @property
    def risk_penalty(self) -> float:
        """How much worse the model does on the stand-ins than on training rows."""
        return self.risk - self.risk_fit

    @property
    def by_class(self) -> np.ndarray:
        """(n_classes,) the mean score of the edge of each class's region. NaN if unmeasured."""
        return self._means(self.neighbor_classes, self.n_classes)

    @property
    def by_class_pair(self) -> np.ndarray:
        """(n_classes, n_classes) the mean score from the row's class into the column's.

        It does not tell which classes are confused: `DBCCallback.report().confusions` does.
        """
        return self._means(self._pairs, self.n_classes**2).reshape(self.n_classes, self.n_classes)

    @property
    def sets_by_class_pair(self) -> np.ndarray:
        """(n_classes, n_classes) how many valid sets each mean of `by_class_pair` rests on."""
        counts = np.bincount(self._pairs[~np.isnan(self.scores)], minlength=self.n_classes**2)
        return counts.reshape(self.n_classes, self.n_classes)

    @property
    def _pairs(self) -> np.ndarray:
        return self.anchor_classes * self.n_classes + self.neighbor_classes

    def to_records(self, class_names: Sequence[object] | None = None) -> list[PairRecord]:
        """A dict for each ordered pair of classes that has sets, for `pandas.DataFrame`.

        Its keys are `from_class`, `into_class`, `n_sets`, `n_valid`, and the valid sets' `dbc`,
        `dbc_stderr` and `dbc_median`. With `class_names` it also has `from_name` and `into_name`.
        """
        names = checks.names("class_names", class_names, self.n_classes)
        pairs = self._pairs
        records = []
        for pair in np.unique(pairs).tolist():
            first, second = divmod(pair, self.n_classes)
            scores = self.scores[pairs == pair]
            record: PairRecord = {"from_class": first, "into_class": second}
            if names:
                record |= {"from_name": names[first], "into_name": names[second]}
            record |= {
                "n_sets": len(scores),
                "n_valid": int(np.count_nonzero(~np.isnan(scores))),
                "dbc": mean_of(scores),
                "dbc_stderr": stderr_of(scores),
                "dbc_median": quantile_of(scores, 0.5),
            }
            records.append(record)
        return records

    def _means(self, groups: np.ndarray, size: int) -> np.ndarray:
        known = ~np.isnan(self.scores)
        counts = np.bincount(groups[known], minlength=size)
        sums = np.bincount(groups[known], self.scores[known], minlength=size)
        return sums / np.where(counts > 0, counts, np.nan)

    def __repr__(self) -> str:
        risk = "" if np.isnan(self.risk) else f", risk={self.risk:.4f}"
        return (
            f"LocalDBC(mean={self.mean:.4f}, median={self.median:.4f}, sets={len(self.scores)}, "
            f"valid_fraction={self.valid_fraction:.2f}, bend={self.bend:.4f}{risk})"
        )


@public
@dataclasses.dataclass(frozen=True, eq=False)
class GlobalDBC(FrozenResult):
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


def with_risk_of(result: LocalDBC, other: LocalDBC) -> LocalDBC:
    fields = "risk", "risk_fit", "risk_applies", "stand_ins"
    return dataclasses.replace(result, **{field: getattr(other, field) for field in fields})


def local_result(
    features: Features,
    boundary: Boundary,
    meter: RiskMeter | None = None,
    risk: Risk | None = None,
    epoch: int | None = None,
) -> LocalDBC:
    """Join a measurement of the boundary and one of risk. Either may be empty."""
    risk = risk or Risk()
    return LocalDBC(
        scores=boundary.scores,
        anchors=boundary.rows[:, 0],
        neighbors=boundary.rows[:, 1:],
        crossings=boundary.crossings,
        anchor_classes=boundary.classes[0],
        neighbor_classes=boundary.classes[1],
        n_classes=features.classifier.head.n_classes if features.inputs.task.has_boundary else 0,
        flat_reference=mean_of(boundary.flat_scores),
        bend=mean_of(bends(boundary.bend_crossings)),
        risk=risk.reported,
        risk_fit=risk.error,
        risk_applies=meter is not None and meter.stand_ins.blind_because is None,
        epoch=epoch,
        stand_ins=meter.stand_ins.names if meter else (),
        risk_formula=FORMULA,
    )


def why_no_score(result: LocalDBC) -> str:
    """The warning for a result whose mean is NaN."""
    n_sets, size = result.neighbors.shape
    n_valid = round(result.valid_fraction * n_sets)
    if n_valid >= FEWEST_VALID or (n_valid and n_valid == n_sets):
        return (
            "DBC is NaN: each valid set's boundary points coincide or have a single feature, "
            "so their score is undefined. Bend is not affected."
        )
    count = f"only {n_valid} of the" if n_valid else "none of the"
    return (
        f"DBC is NaN: {count} {n_sets} local sets {'are' if n_valid > 1 else 'is'} valid. A set "
        f"needs {size} neighbours on their own side of the boundary, and an anchor on the other. "
        'That is rare before a model has learned. Train longer. With n_pairs="auto", sets pass '
        "over rows that are predicted wrongly."
    )
