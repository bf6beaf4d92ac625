"""All that a run's verdict depends on, as one plain value. Epochs count from 0."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

RISK = "dbc_risk"
BY_EVIDENCE, BY_BEST_VALUE = "evidence", "best value"


def is_ours(key: str) -> bool:
    return key.startswith("dbc")


class Point(NamedTuple):
    """One measurement. `risk.score.Risk` defines the values."""

    risk: float = math.nan
    error: float = math.nan
    disputed: float = 0.0
    has_diverged: bool = False  # why the values are NaN, if they are
    accuracy: float = math.nan
    regret: float = math.nan

    @classmethod
    def of(cls, values: Sequence[float]) -> "Point":
        point = cls(*map(float, values))  # type: ignore[arg-type]
        return point._replace(has_diverged=bool(point.has_diverged))


class Confusions(NamedTuple):
    """Most confused first."""

    pairs: np.ndarray  # (n, 2) classes
    rates: np.ndarray  # (n,) the part of the risk that comes from taking either for the other


class Basis(NamedTuple):
    """What risk is measured on. Points on different bases do not compare."""

    risk_id: str = ""  # of the data, the stand-ins and the formula
    fixed_weights: int | None = None  # their checksum, if it is known
    learned_error: float = 1.0  # the `error` of a model that clearly beats a constant guess
    clear_rise: float = 0.01  # how far risk must rise to count as evidence
    can_tell: bool = True  # whether the stand-ins can show overfitting
    sure_rise: float = 0.03  # the rise from which it is called overfitting
    tie: float = 0.002  # how near the lowest risk a later epoch's must be to beat it

    def matches(self, new: "Basis") -> bool:
        return self.risk_id == new.risk_id and self.fixed_weights in (None, new.fixed_weights)


class Rule(NamedTuple):
    """How to choose the epoch to keep. `DBCEarlyStopping` describes the options."""

    name: str = BY_EVIDENCE
    monitor: str = RISK
    mode: str = "min"
    min_delta: float = 0.0
    patience: int | None = None
    start_from_epoch: int = 0


@dataclass(frozen=True)
class History:
    """
    Attributes:
        rule: The stopper's, or None without one.
        every: The epochs from one measurement to the next.
        points, confusions: By epoch.
        logs: {key: {epoch: value}} of our keys, the metrics and whatever a stopper monitors.
        start: The epoch that stands for weights which were trained before this history began.
        patience_from: The epoch from which the user trained on, after training had been stopped.
    """

    basis: Basis = Basis()  # noqa: RUF009 (it is frozen)
    rule: Rule | None = None
    every: int = 1
    points: dict[int, Point] = field(default_factory=dict)
    confusions: dict[int, Confusions | None] = field(default_factory=dict, compare=False)
    logs: dict[str, dict[int, float]] = field(default_factory=dict)
    start: int | None = None
    patience_from: int = 0

    def values(self, key: str) -> dict[int, float]:
        return self.logs.get(key, {})

    def has_learned(self, epoch: int) -> bool:
        return self.points.get(epoch, Point()).error <= self.basis.learned_error

    def with_logs(self, epoch: int, logs: Mapping[str, float]) -> "History":
        plain = {key: math.nan if math.isnan(value) else value for key, value in logs.items()}
        added = {key: self.values(key) | {epoch: value} for key, value in plain.items()}
        return replace(self, logs=self.logs | added)

    def with_point(self, epoch: int, point: Point, found: Confusions | None = None) -> "History":
        points, confusions = self.points | {epoch: point}, self.confusions | {epoch: found}
        logged = self.with_logs(epoch, {RISK: point.risk})
        return replace(logged, points=points, confusions=confusions)

    def before(self, epoch: float) -> "History":
        def earlier(by_epoch: dict) -> dict:
            return {at: value for at, value in by_epoch.items() if at < epoch}

        logs = {key: earlier(values) for key, values in self.logs.items()}
        points, confusions = earlier(self.points), earlier(self.confusions)
        history = replace(self, points=points, confusions=confusions, logs=logs)
        return history if any(logs.values()) else History(rule=self.rule, every=self.every)

    def on_basis(self, basis: Basis) -> "History":
        """Without our own measurements, unless they compare with those on `basis`."""
        if self.basis.matches(basis):
            return replace(self, basis=basis)
        logs = {key: values for key, values in self.logs.items() if not is_ours(key)}
        return History(basis, self.rule, self.every, logs=logs)

    def joined(self, other: "History") -> "History":
        """With what `other` knows of the same run. The options stay this one's."""
        logs = {key: other.values(key) | self.values(key) for key in other.logs | self.logs}
        points, confusions = other.points | self.points, other.confusions | self.confusions
        known = replace(self if self.points else other, rule=self.rule, every=self.every)
        return replace(known, points=points, confusions=confusions, logs=logs)
