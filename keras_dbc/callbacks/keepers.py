"""The stopper's two ways to choose an epoch: by the best value, and by the risk's rule."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_dbc.risk.rule import Curve, judge

Weights = list[np.ndarray] | None


class Candidate(NamedTuple):
    """An epoch that may be kept."""

    epoch: int
    value: float
    weights: Weights


class BestValue:
    """Keeps the epoch with the best value, as Keras's `EarlyStopping` does.

    Attributes:
        kept: The epoch to end with if training ended now.
        fallback: The earlier epoch that it may yet go back to.
        wait: How many values have come since the best.
    """

    def __init__(self, mode: str, min_delta: float, patience: float) -> None:
        self._sign, self._min_delta, self._patience = (
            1 if mode == "min" else -1,
            min_delta,
            patience,
        )
        self._best = math.inf
        self.kept: Candidate | None = None
        self.fallback: Candidate | None = None
        self.wait = 0

    def resume(self, candidate: Candidate, wait: int) -> None:
        self.kept = self.fallback = candidate
        self._best, self.wait = self._sign * candidate.value, wait

    def see(
        self, epoch: int, value: float, has_learned: bool, weights: Callable[[], Weights]
    ) -> None:
        if self._is_improvement(value, has_learned):
            self.kept = self.fallback = Candidate(epoch, value, weights())

    def _is_improvement(self, value: float, has_learned: bool) -> bool:
        """It also counts the wait."""
        if not math.isfinite(value):
            return False
        if has_learned and self._best - self._sign * value > self._min_delta:
            self._best, self.wait = self._sign * value, 0
            return True
        self.wait += self._best < math.inf
        return False

    @property
    def should_stop(self) -> bool:
        return self.wait >= max(1, self._patience)

    def why(self, monitor: str) -> str:
        """The rest of a sentence that names the kept epoch."""
        if self.kept is None:
            return (
                f": no epoch had both a value of {monitor} and a model that beat a constant guess."
            )
        extreme = "lowest" if self._sign > 0 else "highest"
        return f", where {monitor} was {extreme} ({self.kept.value:.4f})."


class ByRule(BestValue):
    """Keeps the epoch that `risk.rule` names. A `patience` changes only when it stops."""

    def __init__(self, curve: Curve, first_epoch: int, patience: int | None) -> None:
        super().__init__("min", 0, math.inf if patience is None else patience)
        self._curve, self._first_epoch = curve, first_epoch
        self._verdict = judge(Curve())

    def see(
        self, epoch: int, value: float, has_learned: bool, weights: Callable[[], Weights]
    ) -> None:
        if epoch not in self._curve.points:
            return
        self._is_improvement(value, has_learned)
        self._verdict = verdict = judge(self._curve.since(self._first_epoch))
        held = {c.epoch: c for c in (self.kept, self.fallback) if c}
        if epoch in (verdict.best_epoch, verdict.fallback_epoch):
            held[epoch] = Candidate(epoch, value, weights())
        self.fallback = held.get(verdict.fallback_epoch, self.fallback)  # type: ignore[arg-type]
        self.kept = (
            None if verdict.best_epoch is None else held.get(verdict.best_epoch, self.fallback)
        )

    @property
    def should_stop(self) -> bool:
        return self._verdict.should_stop if self._patience == math.inf else super().should_stop

    def why(self, monitor: str) -> str:
        return f" ({self._verdict.status}). {self._verdict.sentence}"
