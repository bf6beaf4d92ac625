"""All that a run's verdict depends on, as one plain value. Epochs count from 0."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from keras_dbc.utils.keys import split_key

RISK = "dbc_risk"
DBC = "dbc"
DBC_STDERR = "dbc_stderr"
DBC_FLAT = "dbc_flat"
BEND = "dbc_bend"
BEND_STDERR = "dbc_bend_stderr"
DBC_SKIPPED = "dbc_skipped"  # noted in an epoch in which it was put off for its cost
ROWS_CHANGED = "dbc_rows_changed"  # noted in the epoch that showed a stream's rows to change
DBC_SAME_SETS = "dbc_same_sets"  # moves only by what the sets that stay valid do
CV_PREFIX = "cv_"
HELD_OUT_ERROR = "held_out_error"
AUTO = "auto"  # as a monitor, the best evidence that the fit has
FOLDS = "folds"
VALIDATION = "validation"
N_BLOCKS = 20
_UNUSED_KEYS = "folds/error", "folds/skill"  # in a history of format 4
BY_EVIDENCE = "evidence"
BY_BEST_VALUE = "best value"
BY_SIMPLEST = "simplest"
COMPLEXITY_KEYS = (DBC, "dbc_median", BEND)
START = -1  # the epoch that stands for the weights which a fit from epoch 0 began with
_T = TypeVar("_T")


def name_epoch(epoch: int) -> str:
    """In sentences they count from 1, as Keras prints them."""
    return "the start" if epoch == START else f"epoch {epoch + 1}"


def name_weights(epoch: int) -> str:
    return "the starting weights" if epoch == START else name_epoch(epoch)


def is_ours(key: str) -> bool:
    return key.startswith("dbc")


class EpochMetrics(NamedTuple):
    """One measurement. `risk.error.Risk` defines the values."""

    risk: float = math.nan
    error: float = math.nan
    has_diverged: bool = False  # why the values are NaN, if they are
    accuracy: float = math.nan

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        point = cls(*map(float, values))  # type: ignore[arg-type]
        return point._replace(has_diverged=bool(point.has_diverged))


class HeldOutError(NamedTuple):
    """One epoch's, from one source, as `held_out/error.py` defines it. The default is a failure.

    Attributes:
        blocks: Its value on each of up to `N_BLOCKS` parts of the rows, the same in every epoch.
        skill: By how many standard errors the model beats a constant, or NaN if that is unknown.
        is_loss: Whether it is in the loss's units, and not on the scale of an error rate.
        rows: Equal where errors compare.
    """

    blocks: tuple[float, ...] = ()
    skill: float = math.nan
    n_rows: int = 0
    is_loss: bool = False
    rows: str = ""

    @property
    def value(self) -> float:
        return math.fsum(self.blocks) / len(self.blocks) if self.blocks else math.nan


class Confusions(NamedTuple):
    """Most confused first."""

    pairs: np.ndarray  # (n, 2) classes
    rates: np.ndarray  # (n,) the part of an error that comes from taking either for the other


class MeasurementConfig(NamedTuple):
    """What risk is measured on. Points on different bases do not compare."""

    risk_id: str = ""  # of the data, the stand-ins and the formula
    fixed_weights: int | None = None  # their checksum, if it is known
    learned_error: float = 1.0  # the `error` of a model that clearly beats a constant guess
    can_tell: bool = True  # whether the stand-ins can show overfitting
    has_risk: bool = True  # or else the held-out error stands in each point in its place

    def matches(self, new: Self) -> bool:
        return self.risk_id == new.risk_id and self.fixed_weights in (None, new.fixed_weights)


class Rule(NamedTuple):
    """How to choose the epoch to keep. `DBCEarlyStopping` describes the options."""

    name: str = BY_EVIDENCE
    monitor: str = AUTO
    mode: str = "min"
    min_delta: float = 0.0
    patience: int | None = None
    start_from_epoch: int = 0


def rule_name(monitor: str, mode: str) -> str:
    if mode == "min" and monitor in (AUTO, RISK):
        return BY_EVIDENCE
    if mode == "min" and split_key(monitor)[1] in COMPLEXITY_KEYS:
        return BY_SIMPLEST
    return BY_BEST_VALUE


@dataclass(frozen=True)
class MetricHistory:
    """All that a run has measured and logged. Its methods give a changed copy.

    Attributes:
        basis: How risk was measured. Values on different bases do not compare.
        rule: The stopper's, or None without one.
        every: The epochs from one measurement to the next.
        points, confusions: By epoch.
        held_out: {source: {epoch: error}}.
        logs: {key: {epoch: value}} of our keys, the metrics and whatever a stopper monitors.
        start: The epoch that stands for weights which were trained before this history began.
        patience_from: The epoch from which the user trained on, after training had been stopped.
        warm_from: The epoch from which batch normalisation's statistics can be trusted.
    """

    basis: MeasurementConfig = field(default_factory=MeasurementConfig)
    rule: Rule | None = None
    every: int = 1
    points: dict[int, EpochMetrics] = field(default_factory=dict)
    confusions: dict[int, Confusions | None] = field(default_factory=dict, compare=False)
    logs: dict[str, dict[int, float]] = field(default_factory=dict)
    start: int | None = None
    patience_from: int = 0
    warm_from: int = 0
    held_out: dict[str, dict[int, HeldOutError]] = field(default_factory=dict)
    _found: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def once(self, name: Hashable, find: Callable[[], _T]) -> _T:
        """What `find` makes of this history, which never changes."""
        if name not in self._found:
            self._found[name] = find()
        return self._found[name]

    def as_dict(self) -> dict[str, Any]:
        """As it is stored: every value has a name, and none is of a class of ours."""
        return {
            "basis": self.basis._asdict(),
            "rule": self.rule and self.rule._asdict(),
            "every": self.every,
            "points": {epoch: point._asdict() for epoch, point in self.points.items()},
            "confusions": {at: found._asdict() for at, found in self.confusions.items() if found},
            "logs": self.logs,
            "start": self.start,
            "patience_from": self.patience_from,
            "warm_from": self.warm_from,
            "held_out": {
                source: {epoch: error._asdict() for epoch, error in errors.items()}
                for source, errors in self.held_out.items()
            },
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Epochs may be text, as JSON makes them."""

        def by_epoch(values: Mapping[Any, Any]) -> dict[int, Any]:
            return {int(epoch): value for epoch, value in values.items()}

        def error(fields: Mapping[str, Any]) -> HeldOutError:
            return HeldOutError(**fields)._replace(blocks=tuple(fields["blocks"]))

        points = by_epoch(stored["points"])
        confusions = by_epoch(stored["confusions"])
        return cls(
            basis=MeasurementConfig(**stored["basis"]),
            rule=stored["rule"] and Rule(**stored["rule"]),
            every=stored["every"],
            points={epoch: EpochMetrics(**point) for epoch, point in points.items()},
            confusions={epoch: Confusions(**found) for epoch, found in confusions.items()},
            logs={
                key: by_epoch(values)
                for key, values in stored["logs"].items()
                if key not in _UNUSED_KEYS
            },
            start=stored["start"],
            patience_from=stored["patience_from"],
            warm_from=stored.get("warm_from", 0),
            held_out={
                source: {epoch: error(fields) for epoch, fields in by_epoch(errors).items()}
                for source, errors in stored.get("held_out", {}).items()
            },
        )

    def values(self, key: str) -> dict[int, float]:
        return self.logs.get(key, {})

    @property
    def without_dbc(self) -> set[int]:
        """The epochs that were skipped for its cost. Each measurement notes a flat reference."""
        return self.values(DBC_SKIPPED).keys() - self.values(DBC_FLAT).keys()

    def has_learned(self, epoch: int) -> bool:
        return self.points.get(epoch, EpochMetrics()).error <= self.basis.learned_error

    def with_logs(self, epoch: int, logs: Mapping[str, float]) -> Self:
        # Two NaNs are equal only if they are one object, and equal histories are not saved twice.
        plain = {key: math.nan if math.isnan(value) else value for key, value in logs.items()}
        added = {
            key: self.values(key) | {epoch: value}
            for key, value in plain.items()
            if (epoch, value) not in self.values(key).items()
        }
        return replace(self, logs=self.logs | added) if added else self

    def with_point(self, epoch: int, point: EpochMetrics, found: Confusions | None = None) -> Self:
        return replace(
            self.with_logs(epoch, {RISK: point.risk}),
            points=self.points | {epoch: point},
            confusions=self.confusions | {epoch: found},
        )

    def with_held_out(self, source: str, epoch: int, error: HeldOutError) -> Self:
        errors = self.held_out.get(source, {}) | {epoch: error}
        return replace(self, held_out=self.held_out | {source: errors})

    def before(self, epoch: float) -> "MetricHistory":
        def earlier(by_epoch: dict) -> dict:
            return {at: value for at, value in by_epoch.items() if at < epoch}

        logs = {key: earlier(values) for key, values in self.logs.items()}
        if not any(logs.values()):
            return MetricHistory(rule=self.rule, every=self.every, warm_from=self.warm_from)
        points = earlier(self.points)
        held_out = {source: earlier(errors) for source, errors in self.held_out.items()}
        confusions = earlier(self.confusions)
        return replace(self, points=points, confusions=confusions, logs=logs, held_out=held_out)

    def on_basis(self, basis: MeasurementConfig) -> "MetricHistory":
        """Without our own measurements, unless they compare with those on `basis`."""
        if self.basis.matches(basis):
            return replace(self, basis=basis)
        logs = {key: values for key, values in self.logs.items() if not is_ours(key)}
        kept = MetricHistory(basis, self.rule, self.every, logs=logs, warm_from=self.warm_from)
        return replace(kept, held_out=self.held_out)

    def joined(self, other: Self) -> Self:
        """With what `other` knows of the same run. The options stay this one's."""
        settings = self if self.points else other
        return replace(
            self.with_entries_of(other),
            basis=settings.basis,
            start=settings.start,
            patience_from=settings.patience_from,
            warm_from=max(self.warm_from, other.warm_from),
        )

    def with_entries_of(self, other: "MetricHistory") -> Self:
        """Where both have one, this one's stays."""
        return replace(
            self,
            points=other.points | self.points,
            confusions=other.confusions | self.confusions,
            logs={key: other.values(key) | self.values(key) for key in other.logs | self.logs},
            held_out={
                source: other.held_out.get(source, {}) | self.held_out.get(source, {})
                for source in other.held_out | self.held_out
            },
        )

    def without_entries_of(self, other: "MetricHistory") -> Self:
        def others(own: dict, known: Mapping) -> dict:
            return {at: own[at] for at in sorted(own.keys() - known.keys())}

        return replace(
            self,
            points=others(self.points, other.points),
            confusions=others(self.confusions, other.confusions),
            logs={key: others(values, other.values(key)) for key, values in self.logs.items()},
            held_out={
                source: others(errors, other.held_out.get(source, {}))
                for source, errors in self.held_out.items()
            },
        )

    def has_entries_of(self, other: "MetricHistory") -> bool:
        """Confusions are taken to be the same wherever the points are."""
        pairs: list[tuple[dict, dict]] = [(other.points, self.points)]
        pairs += [(values, self.values(key)) for key, values in other.logs.items()]
        pairs += [(each, self.held_out.get(source, {})) for source, each in other.held_out.items()]
        return all(theirs.items() <= own.items() for theirs, own in pairs)
