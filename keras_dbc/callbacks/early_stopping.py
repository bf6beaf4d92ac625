"""Early stopping without a validation set."""

import math
import numbers
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.callbacks import backup, siblings, weights
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.dbc_callback import DBCCallback
from keras_dbc.callbacks.keepers import BestValue, ByRule, Candidate, Weights
from keras_dbc.callbacks.keys import KEYS, RISK, mode_by_name, mode_of
from keras_dbc.callbacks.monitoring import RUNNING, Monitoring
from keras_dbc.risk.rule import Curve
from keras_dbc.utils import checks, keras_internals
from keras_dbc.utils.errors import describe, warn

PATIENCE_EPOCHS = 15


@dataclass
class _Fit:
    """One fit's state."""

    siblings: list[Any]
    backup_path: Path | None
    backup: Backup | None = None  # until the first epoch shows whether this fit resumes
    backup_problem: str | None = None
    monitoring: Monitoring | None = None
    curve: Curve | None = None  # of our own measurements, if one of their keys is monitored
    every: int = 1
    keeper: BestValue | None = None
    last_epoch: int = -1
    epochs_without_key: float = 0  # infinite once the key has been seen


class DBCEarlyStopping(CopyableCallback):
    """Ends training when the model overfits or has nothing left to gain, and keeps the best epoch.

    It needs a `DBCCallback` anywhere in the same list. It goes back to an earlier epoch only if
    `dbc_risk` has clearly risen since, and otherwise keeps the last. With another `monitor`, or
    with `min_delta`, it keeps the epoch with the best value, as Keras's `EarlyStopping` does.
    It passes over NaN and, for our keys, over epochs in which the model is no better than a
    constant guess.

    Args:
        monitor: Any logged key that is one number.
        mode: "min", "max", or "auto" to tell from the metric or its name.
        patience: How many measurements without improvement end training. By default the risk's
            own rule decides, and for other keys those of 15 epochs do.
        min_delta: The smallest change that counts as an improvement.
        start_from_epoch: How many epochs to pass over at the start.
        restore_best_weights: Whether to end with the best epoch's weights, even if the epochs
            ran out first.
        verbose: 1 prints `reason` when training ends, and 0 does not.

    Attributes:
        best_epoch: The kept epoch, from 0, or None.
        best: Its value.
        best_weights: Its weights. After Ctrl-C, pass them to `model.set_weights`.
        stopped_epoch: The epoch in which it stopped training, or 0.
        reason: Which epoch was kept and why, in words. Epochs count from 1 here, as Keras prints.

    Example:

    >>> stopper = DBCEarlyStopping(verbose=0)
    >>> history = model.fit(x, y, epochs=3, callbacks=[DBCCallback(), stopper], verbose=0)
    >>> stopper.best_epoch
    2
    """

    _fit: _Fit | None
    monitor: str
    mode: str
    patience: int | None
    min_delta: float
    start_from_epoch: int
    restore_best_weights: bool
    verbose: int
    _infers_mode: bool

    def __init__(
        self,
        monitor: str = RISK,
        *,
        mode: str = "auto",
        patience: int | None = None,
        min_delta: float = 0.0,
        start_from_epoch: int = 0,
        restore_best_weights: bool = True,
        verbose: int = 1,
    ) -> None:
        super().__init__()
        if not isinstance(monitor, str) or (
            re.match("(val_)?dbc", monitor) and monitor not in KEYS
        ):
            raise ValueError(
                f"`monitor` must be a logged key, such as {list(KEYS)}. Received: {monitor=}"
            )
        checks.one_of("mode", mode, ("auto", "min", "max"))
        if not isinstance(min_delta, numbers.Real) or not math.isfinite(min_delta):
            raise ValueError(f"`min_delta` must be a finite number. Received: {min_delta=}")
        self.monitor, self._infers_mode = monitor, mode == "auto"
        self.mode = (mode_by_name(monitor) or mode) if self._infers_mode else mode
        self.patience = None if patience is None else checks.integer("patience", patience, 0)
        self.min_delta = abs(float(min_delta))
        self.start_from_epoch = checks.integer("start_from_epoch", start_from_epoch, 0)
        self.restore_best_weights, self.verbose = restore_best_weights, verbose
        self._reset()

    def _reset(self) -> None:
        self.best_epoch: int | None = None
        self.best: float | None = None
        self.best_weights: list[Any] | None = None
        self.stopped_epoch = self.wait = 0
        self.reason = ""

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        return {**state, "_infers_mode": False}

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._reset()
        if self._infers_mode:
            self.mode = mode_of(self.monitor, self.model)
        call = keras_internals.find_fit(self.model)
        others = siblings.callbacks_of(call)
        if call and self.monitor in KEYS and not any(isinstance(c, DBCCallback) for c in others):
            raise ValueError(
                f"DBCEarlyStopping monitors {self.monitor!r}, and no callback in the list logs it. "
                "Pass callbacks=[DBCCallback(), DBCEarlyStopping()]."
            )
        folders = [c.backup_dir for c in others if isinstance(c, keras.callbacks.BackupAndRestore)]
        name = re.sub(r"\W", "_", f"dbc_best_{self.monitor}_{self.mode}") + ".npz"
        self._fit = fit = _Fit(others, Path(folders[0], name) if folders else None)
        if fit.backup_path:
            shapes = [tuple(w.shape) for w in self.model.weights]
            try:
                fit.backup = backup.load(
                    fit.backup_path, shapes if self.restore_best_weights else None
                )
            except Exception as error:  # which matters only if this fit turns out to resume
                fit.backup_problem = describe(error)

    def _begin(self, fit: _Fit, epoch: int) -> BestValue:
        """Set up what depends on the other callbacks, now that they have all begun."""
        source = next((c for c in fit.siblings if isinstance(c, DBCCallback)), None)
        fit.monitoring = RUNNING.get(id(source))
        if source and fit.monitoring and self.monitor in KEYS:
            fit.monitoring.late_listeners.append(self.on_epoch_end)
            fit.curve, fit.every = fit.monitoring.findings.curve, source.every
        keeper, stored, fit.backup = self._new_keeper(fit), fit.backup, None
        if epoch > 0 and stored:
            candidate: Candidate | None = stored.candidate
            if fit.monitoring and self.monitor == RISK:
                candidate = fit.monitoring.resume(stored, epoch)
            if candidate:
                keeper.resume(candidate, max(0, epoch - 1 - candidate.epoch) // fit.every)
        elif epoch > 0 and fit.backup_problem:
            warn(
                f"Training resumes at epoch {epoch + 1}, but no best epoch before it was "
                f"recovered ({fit.backup_problem}). Only later epochs can be kept."
            )
        return keeper

    def _new_keeper(self, fit: _Fit) -> BestValue:
        if fit.curve and (self.monitor, self.mode, self.min_delta) == (RISK, "min", 0):
            return ByRule(fit.curve, self.start_from_epoch, self.patience)
        usual = max(2, math.ceil(PATIENCE_EPOCHS / fit.every))
        return BestValue(
            self.mode, self.min_delta, usual if self.patience is None else self.patience
        )

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if (fit := self._fit) is None:
            return
        keeper = fit.keeper or self._begin(fit, epoch)
        if fit.monitoring and fit.curve and fit.curve is not fit.monitoring.findings.curve:
            fit.curve = fit.monitoring.findings.curve  # new features: earlier values do not compare
            keeper = self._new_keeper(fit)
        fit.keeper, fit.last_epoch, value = keeper, epoch, self._value(fit, logs or {})
        if epoch >= self.start_from_epoch:
            has_learned = fit.curve is None or fit.curve.has_learned(epoch)
            keeper.see(epoch, value, has_learned, lambda: self._final_weights(fit))
        self.best_epoch, self.best, self.best_weights = keeper.kept or (None, None, None)
        self.wait = keeper.wait
        if fit.monitoring:
            fit.monitoring.writer.kept(epoch, {"epoch": self.best_epoch, "monitor": self.monitor})
        self._back_up(fit, keeper)
        if keeper.should_stop and not self.stopped_epoch:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def _value(self, fit: _Fit, logs: dict[str, Any]) -> float:
        """The monitored value, the same on every worker. With `validation_freq`, it comes late."""
        fit.epochs_without_key += math.inf if self.monitor in logs else 1
        if fit.epochs_without_key == PATIENCE_EPOCHS:
            self._warn_of_absent_key(logs)
        value = logs.get(self.monitor, math.nan)
        values = np.ravel(
            keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value
        )
        if values.size != 1 or values.dtype.kind not in "biuf":
            raise ValueError(
                f"DBCEarlyStopping monitors {self.monitor!r}, which is {values!r:.80} and not one "
                'number. Average it over the classes, as with F1Score(average="macro").'
            )
        return float(backends.runtime_for(self.model).from_chief(values.astype(float))[0])

    def _warn_of_absent_key(self, logs: dict[str, Any]) -> None:
        warn(
            f"DBCEarlyStopping monitors {self.monitor!r}, which is not in the logs of any epoch so "
            f"far, so it cannot stop. Pick from {list(logs)}."
        )

    def _final_weights(self, fit: _Fit) -> Weights:
        if not self.restore_best_weights:
            return None
        with weights.as_if_ended(self.model, fit.siblings):
            return self.model.get_weights()

    def _back_up(self, fit: _Fit, keeper: BestValue) -> None:
        if not (fit.backup_path and keeper.fallback):
            return
        risk_id = fit.monitoring.risk_id if fit.monitoring else ""
        state = keeper.fallback, keeper.kept is keeper.fallback, risk_id
        try:
            backup.save(fit.backup_path, Backup(*state, fit.curve.points if fit.curve else {}))
        except OSError as error:
            fit.backup_path = None
            warn(
                f"Cannot back up the best epoch ({describe(error)}). Training goes on, but a "
                "resumed run would not know of it."
            )

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        fit, self._fit = self._fit, None
        if fit and fit.backup and fit.backup.is_kept:  # resumed with no epoch left
            fit.keeper, fit.last_epoch = self._new_keeper(fit), self.params["epochs"] - 1
            fit.keeper.resume(fit.backup.candidate, 0)
            self.best_epoch, self.best, self.best_weights = fit.backup.candidate
        if fit is None or fit.keeper is None:
            return
        if 0 < fit.epochs_without_key < PATIENCE_EPOCHS:
            self._warn_of_absent_key(logs or {})
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
        self.reason = self._explain(fit, fit.keeper)
        if self.verbose:
            print(f"DBCEarlyStopping: {self.reason}")

    def _explain(self, fit: _Fit, keeper: BestValue) -> str:
        n_epochs = fit.last_epoch + 1
        if keeper.kept is None:
            return f"Kept the last epoch, {n_epochs}{keeper.why(self.monitor)}"
        verb = "Kept" if self.restore_best_weights else "The best was"
        ending = "Stopped" if self.stopped_epoch else "Training ended"
        choice = f"{verb} epoch {keeper.kept.epoch + 1}{keeper.why(self.monitor)}"
        return f"{choice} {ending} after epoch {n_epochs}."
