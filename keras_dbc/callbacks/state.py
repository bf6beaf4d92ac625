"""The state that `DBCCallback` and `DBCEarlyStopping` share during one fit."""

import numbers
import weakref
from dataclasses import dataclass, field

import numpy as np

from keras_dbc.callbacks.base import Logs
from keras_dbc.results.findings import Findings
from keras_dbc.risk.stand_ins.augmented import VariantStore
from keras_dbc.stopping.curves import START, HeldOutError, MetricHistory

Weights = list[np.ndarray]

# An entry lives only as long as a callback holds its state.
_BY_LOGS_ID: "weakref.WeakValueDictionary[int, TrainingState]" = weakref.WeakValueDictionary()


@dataclass
class TrainingState:
    """What is known of a run: one fit, and any earlier ones that it resumes or continues.

    Attributes:
        history: It is immutable, so a callback that learns something puts a new one here.
        class_names, findings: What a report needs besides the history.
        weights: By epoch, the weights that a stopper may yet go back to.
        sets: By epoch, the local sets' scores and `Hints`, in the last two epochs that had scores.
        variants: What `augment` made.
        wanted: The epochs whose weights are to outlast the present epoch.
        is_measured: Whether a `DBCCallback` takes part.
        has_risk: Whether the task has a risk. If not, the default rule reads held-out rows alone.
        restores: Whether a stopper is to restore the best epoch's weights.
        is_resumed: Whether the history is from a backup.
        is_over: Whether the run in the backup had stopped, so that no further epoch counts.
        first_epoch, epoch: This fit's first and present epoch, once one has begun.
        begin_logs: The logs of `on_train_begin`, held so that no other object can get their id.
    """

    history: MetricHistory = field(default_factory=MetricHistory)
    class_names: list[str] | None = None
    findings: Findings = field(default_factory=Findings)
    weights: dict[int, Weights] = field(default_factory=dict)
    sets: dict[int, list[np.ndarray]] = field(default_factory=dict)
    variants: VariantStore = field(default_factory=VariantStore)
    wanted: set[int | None] = field(default_factory=set)
    is_measured: bool = False
    has_risk: bool = True
    restores: bool = False
    is_resumed: bool = False
    is_over: bool = False
    first_epoch: int | None = None
    epoch: int = -1
    begin_logs: Logs | None = None

    @classmethod
    def of(cls, logs: Logs | None) -> "TrainingState":
        """The state of the fit that passed these `logs` to `on_train_begin`.

        Keras passes one object to all callbacks. So ours find each other by its identity, in any
        order and under any `CallbackList`, and put nothing in it.
        """
        state = _BY_LOGS_ID.get(id(logs))
        if logs is None or state is None or state.first_epoch is not None:
            state = cls(begin_logs=logs)
            _BY_LOGS_ID[id(logs)] = state
        return state

    def resume(self, history: MetricHistory, weights: dict[int, Weights]) -> None:
        """Add what a backup holds."""
        self.history = self.history.joined(history)
        self.weights |= weights
        self.is_resumed = True

    def note(self, logs: Logs) -> None:
        """Add to the history those values of the present epoch that are single numbers."""
        values = {key: float(x) for key, x in logs.items() if isinstance(x, numbers.Real)}
        if not self.is_over:
            self.history = self.history.with_logs(self.epoch, values)

    def note_held_out(self, source: str, error: HeldOutError) -> None:
        if not self.is_over:
            self.history = self.history.with_held_out(source, self.epoch, error)

    def begin(self, epoch: int) -> None:
        """Move on to `epoch`, unless that has been done. Any callback may call it in any hook."""
        if self.first_epoch is None:
            self.first_epoch = epoch
            self._forget_from(epoch)  # A backup of ours may be ahead of Keras's.
        elif epoch != self.epoch:
            self.weights = {at: held for at, held in self.weights.items() if at in self.wanted}
            self.wanted = set()
        self.epoch = epoch

    def _forget_from(self, epoch: int) -> None:
        # A fit that starts over has other starting weights, so the old ones are forgotten too.
        first = epoch if epoch > 0 else START
        self.history = self.history.before(first)
        self.weights = {at: weights for at, weights in self.weights.items() if at < first}
        self.sets = {at: arrays for at, arrays in self.sets.items() if at < first}
        self.is_resumed = self.is_resumed and any(self.history.logs.values())
