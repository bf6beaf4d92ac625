"""What the callbacks of one fit pass between them."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_dbc.analysis.findings import Findings
from keras_dbc.risk.stand_ins.augmented import VariantStore
from keras_dbc.stopping.curves import START, MetricHistory

Weights = list[np.ndarray]

_BEGINNING: "weakref.WeakValueDictionary[int, TrainingState]" = weakref.WeakValueDictionary()


@dataclass
class TrainingState:
    """
    Attributes:
        history: The latest. A callback that learns something puts a new one in its place.
        class_names, findings: What a report needs besides.
        weights: By epoch, those that a stopper may yet go back to.
        scores: By epoch, those of the local sets in the last two epochs that had any.
        variants: What `augment` made.
        wanted: The epochs whose weights are to outlast the present one.
        is_measured: Whether a `DBCCallback` takes part.
        has_risk: Whether the task has one. If not, the default rule reads `cv_loss` alone.
        restores: Whether a stopper is to restore the best epoch's weights.
        is_resumed: Whether the history is from a backup.
        is_over: Whether it had stopped by then, so that no further epoch counts.
        first_epoch, epoch: Of this fit, once one has begun.
        begin_logs: Those of `on_train_begin`. While it holds them, no other object has their id.
    """

    history: MetricHistory = field(default_factory=MetricHistory)
    class_names: list[str] | None = None
    findings: Findings = field(default_factory=Findings)
    weights: dict[Any, Weights] = field(default_factory=dict)
    scores: dict[int, np.ndarray] = field(default_factory=dict)
    variants: VariantStore = field(default_factory=VariantStore)
    wanted: set[int | None] = field(default_factory=set)
    is_measured: bool = False
    has_risk: bool = True
    restores: bool = False
    is_resumed: bool = False
    is_over: bool = False
    first_epoch: int | None = None
    epoch: int = -1
    begin_logs: dict[str, Any] | None = None

    @classmethod
    def of(cls, logs: dict[str, Any] | None) -> "TrainingState":
        """Keras begins all callbacks with one `logs`, so ours meet by it, and leave it as it is."""
        state = _BEGINNING.get(id(logs))
        if logs is None or state is None or state.first_epoch is not None:
            state = _BEGINNING[id(logs)] = cls(begin_logs=logs)
        return state

    def resume(self, history: MetricHistory, weights: dict[int, Weights]) -> None:
        self.history = self.history.joined(history)
        self.weights |= weights
        self.is_resumed = True

    def note(self, logs: dict[str, float]) -> None:
        if not self.is_over:
            self.history = self.history.with_logs(self.epoch, logs)

    def begin(self, epoch: int) -> None:
        """Every callback may call it, in every hook."""
        if self.first_epoch is None:
            self.first_epoch = epoch
            self._forget_from(epoch)  # a backup of ours may be ahead of Keras's
        elif epoch != self.epoch:
            self.weights = {at: w for at, w in self.weights.items() if at in self.wanted}
            self.wanted = set()
        self.epoch = epoch

    def _forget_from(self, epoch: int) -> None:
        first = epoch if epoch > 0 else START  # a fit that starts over has other starting weights
        self.history = self.history.before(first)
        self.weights = {at: weights for at, weights in self.weights.items() if at < first}
        self.scores = {at: scores for at, scores in self.scores.items() if at < first}
        self.is_resumed = self.is_resumed and any(self.history.logs.values())
