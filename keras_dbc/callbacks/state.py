"""What the callbacks of one fit pass between them, through the logs of `on_train_begin`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_dbc.risk.accuracy import Yardstick
from keras_dbc.stopping.curves import MetricHistory

Weights = list[np.ndarray]


@dataclass
class TrainingState:
    """
    Attributes:
        history: The latest. A callback that learns something puts a new one in its place.
        class_names, yardstick: What a report needs besides.
        weights: By epoch, those that a stopper may yet go back to.
        variants: What `augment` made, by the rows that it was given.
        wanted: The epochs whose weights are to outlast the present one.
        is_measured: Whether a `DBCCallback` takes part.
        restores: Whether a stopper is to restore the best epoch's weights.
        is_resumed: Whether the history is from a backup.
        is_over: Whether it had stopped by then, so that no further epoch counts.
        first_epoch, epoch: Of this fit, once one has begun.
    """

    history: MetricHistory = field(default_factory=MetricHistory)
    class_names: list[str] | None = None
    yardstick: Yardstick = field(default_factory=Yardstick)
    weights: dict[Any, Weights] = field(default_factory=dict)
    variants: dict[str, Weights] = field(default_factory=dict)
    wanted: set[int | None] = field(default_factory=set)
    is_measured: bool = False
    restores: bool = False
    is_resumed: bool = False
    is_over: bool = False
    first_epoch: int | None = None
    epoch: int = -1

    @classmethod
    def of(cls, logs: dict[str, Any] | None) -> "TrainingState":
        return cls() if logs is None else logs.setdefault("dbc_run", cls())

    def resume(self, history: MetricHistory, weights: dict[int, Weights]) -> None:
        self.history, self.is_resumed = self.history.joined(history), True
        self.weights |= weights

    def note(self, logs: dict[str, float]) -> None:
        self.history = self.history if self.is_over else self.history.with_logs(self.epoch, logs)

    def begin(self, epoch: int) -> None:
        """Every callback may call it, in every hook."""
        if self.first_epoch is None:  # a backup of ours may be ahead of Keras's
            self.first_epoch, self.history = epoch, self.history.before(epoch)
            self.is_resumed = self.is_resumed and any(self.history.logs.values())
            self.weights = {at: weights for at, weights in self.weights.items() if at < epoch}
        elif epoch != self.epoch:
            self.weights = {at: w for at, w in self.weights.items() if at in self.wanted}
            self.wanted = set()
        self.epoch = epoch
