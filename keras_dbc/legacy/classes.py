"""The private classes that old files name. Tuples are stored by position, so no field may move."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Point(NamedTuple):
    risk: float = math.nan
    error: float = math.nan
    disputed: float = 0.0
    has_diverged: bool = False
    accuracy: float = math.nan
    regret: float = math.nan


class Confusions(NamedTuple):
    pairs: np.ndarray
    rates: np.ndarray


class Basis(NamedTuple):
    risk_id: str = ""
    fixed_weights: int | None = None
    learned_error: float = 1.0
    clear_rise: float = 0.01
    can_tell: bool = True
    sure_rise: float = 0.03
    tie: float = 0.002


class Rule(NamedTuple):
    name: str = "evidence"
    monitor: str = "dbc_risk"
    mode: str = "min"
    min_delta: float = 0.0
    patience: int | None = None
    start_from_epoch: int = 0


class Yardstick(NamedTuple):
    stand_ins: tuple[str, ...] = ()
    obstacle: str | None = "nothing has been measured"
    referee_accuracy: float = math.nan
    n_effective: float = math.nan
    seen: float = 1.0
    is_weighted: bool = False


class Display(NamedTuple):
    class_names: Any
    pictures: bool


class CopiedLayer(NamedTuple):
    name: str


@dataclass
class History:
    basis: Basis = field(default_factory=Basis)
    rule: Rule | None = None
    every: int = 1
    points: dict[int, Point] = field(default_factory=dict)
    confusions: dict[int, Confusions | None] = field(default_factory=dict)
    logs: dict[str, dict[int, float]] = field(default_factory=dict)
    start: int | None = None
    patience_from: int = 0

    def in_format_4(self) -> dict[str, Any]:
        """What a later fit needs to continue the run."""
        return {
            "basis": {
                "risk_id": self.basis.risk_id,
                "fixed_weights": self.basis.fixed_weights,
                "learned_error": self.basis.learned_error,
                "can_tell": self.basis.can_tell,
            },
            "rule": self.rule and self.rule._asdict(),
            "every": self.every,
            "points": {epoch: _point_in_format_4(point) for epoch, point in self.points.items()},
            "confusions": {at: found._asdict() for at, found in self.confusions.items() if found},
            "logs": self.logs,
            "start": self.start,
            "patience_from": self.patience_from,
        }


def _point_in_format_4(point: Point) -> dict[str, Any]:
    return {
        "risk": point.risk,
        "error": point.error,
        "has_diverged": bool(point.has_diverged),
        "accuracy": point.accuracy,
    }


class SkipNan:
    """Release 1 left one of these on each of Keras's monitors, so their pickles name it."""

    monitor: Any

    def __call__(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        type(self.monitor).on_epoch_end(self.monitor, epoch, logs)
