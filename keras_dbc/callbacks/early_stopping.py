"""Early stopping without a validation set."""

import math
import numbers
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from keras_dbc.callbacks import backup
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.dbc_callback import DBCCallback, Monitoring
from keras_dbc.callbacks.keys import KEYS, mode_of
from keras_dbc.utils import checks, keras_internals

PATIENCE_EPOCHS = 15


@dataclass
class _Stopping:
    """One fit's state."""

    source: DBCCallback | None
    backup_path: Path | None
    backed_up: backup.Best | str | None = None  # or why it could not be read
    monitoring: Monitoring | None = None
    patience: int = PATIENCE_EPOCHS
    last_epoch: int | None = None
    is_weak: bool = False  # the signal does not apply to this data


class DBCEarlyStopping(CopyableCallback):
    """Stops training when `dbc_risk` stops falling, and keeps the best epoch's weights.

    It needs a `DBCCallback` anywhere in the same list. It passes over epochs whose value is NaN
    and, for our keys, those in which the model does no better than a constant guess.

    Args:
        monitor: Any logged key.
        mode: "min", "max", or "auto" to tell from the name.
        patience: How many measurements without improvement end training. By default, those of
            15 epochs, or of 30 where the risk signal does not apply to the data.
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

    ```python
    model.fit(x, y, epochs=100, callbacks=[DBCCallback(), DBCEarlyStopping()])
    ```
    """

    _fit: _Stopping | None
    monitor: str
    mode: str
    patience: int | None
    min_delta: float
    start_from_epoch: int
    restore_best_weights: bool
    verbose: int

    def __init__(
        self,
        monitor: str = "dbc_risk",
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
        self.monitor, self.mode = monitor, _infer_mode(monitor) if mode == "auto" else mode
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

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._reset()
        fit = keras_internals.find_fit(self.model)
        siblings = fit.callbacks if fit else []
        source = next((c for c in siblings if isinstance(c, DBCCallback)), None)
        if fit and source is None and self.monitor in KEYS:
            raise ValueError(
                f"DBCEarlyStopping monitors {self.monitor!r}, and no callback in the list logs it. "
                "Pass callbacks=[DBCCallback(), DBCEarlyStopping()]."
            )
        folders = [
            c.backup_dir for c in siblings if isinstance(c, keras.callbacks.BackupAndRestore)
        ]
        name = re.sub(r"\W", "_", f"dbc_best_{self.monitor}_{self.mode}") + ".npz"
        self._fit = state = _Stopping(source, Path(folders[0], name) if folders else None)
        if state.backup_path:
            shapes = [tuple(w.shape) for w in self.model.weights]
            try:
                wanted = shapes if self.restore_best_weights else None
                state.backed_up = backup.load(state.backup_path, wanted)
            except Exception as error:  # which matters only if this fit turns out to resume
                state.backed_up = checks.describe(error)

    def _first_epoch(self, state: _Stopping, epoch: int) -> None:
        """Set up what depends on the other callbacks, now that they have all begun."""
        state.monitoring = state.source._fit if state.source else None
        every = state.source.every if state.source and self.monitor in KEYS else 1
        if state.monitoring and self.monitor == "dbc_risk":
            state.is_weak = not state.monitoring.meter.stand_ins.applies
        epochs = PATIENCE_EPOCHS * (2 if state.is_weak else 1)
        state.patience = max(2, -(-epochs // every)) if self.patience is None else self.patience
        if epoch > 0 and isinstance(state.backed_up, backup.Best):
            self.best_epoch, self.best, self.best_weights = state.backed_up
            self.wait = max(0, epoch - 1 - state.backed_up.epoch) // every
        elif epoch > 0 and state.backed_up:
            checks.warn(
                f"Training resumes at epoch {epoch + 1}, but no best epoch before it was "
                f"recovered ({state.backed_up}). Only later epochs can be kept."
            )
        state.backed_up = None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if (state := self._fit) is None:
            return
        if state.last_epoch is None:
            self._first_epoch(state, epoch)
            if self.monitor not in (logs or {}):
                checks.warn(
                    f"DBCEarlyStopping monitors {self.monitor!r}, which is not in the logs, so it "
                    f"cannot stop. Add a DBCCallback before it, or pick from {list(logs or {})}."
                )
        state.last_epoch = epoch
        value = float((logs or {}).get(self.monitor, math.nan))
        unlearned = self.monitor in KEYS and state.monitoring and not state.monitoring.has_learned
        if not math.isfinite(value) or epoch < self.start_from_epoch:
            return
        if unlearned and self.best is None:
            return
        gain = math.inf if self.best is None else self.best - value
        gain = -gain if self.mode == "max" and self.best is not None else gain
        if not unlearned and (gain > self.min_delta or (state.is_weak and gain == self.min_delta)):
            self._keep(state, epoch, value)
            return
        self.wait += 1
        if self.wait >= state.patience and not self.stopped_epoch:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def _keep(self, state: _Stopping, epoch: int, value: float) -> None:
        self.best_epoch, self.best, self.wait = epoch, value, 0
        self.best_weights = self.model.get_weights() if self.restore_best_weights else None
        if state.monitoring:
            choice = {"epoch": epoch, "monitor": self.monitor}
            state.monitoring.reporter.kept(epoch, choice)
        if state.backup_path:
            try:
                backup.save(state.backup_path, backup.Best(epoch, value, self.best_weights))
            except OSError as error:
                state.backup_path = None
                checks.warn(
                    f"Cannot back up the best epoch ({checks.describe(error)}). Training goes on, "
                    "but a resumed run would not know of it."
                )

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        state, self._fit = self._fit, None
        if state and isinstance(state.backed_up, backup.Best):  # resumed with no epoch left
            self.best_epoch, self.best, self.best_weights = state.backed_up
            state.last_epoch = self.params["epochs"] - 1
        if state is None or state.last_epoch is None:
            return
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
        self.reason = self._explain(state, state.last_epoch + 1)
        if self.verbose:
            print(f"DBCEarlyStopping: {self.reason}")

    def _explain(self, state: _Stopping, n_epochs: int) -> str:
        if self.best_epoch is None:
            return (
                f"Kept the last epoch, {n_epochs}: no epoch from {self.start_from_epoch + 1} on "
                f"had both a value of {self.monitor} and a model that beat a constant guess."
            )
        verb = "Kept" if self.restore_best_weights else "The best was"
        extreme = "lowest" if self.mode == "min" else "highest"
        ending = f"Training ended after epoch {n_epochs}."
        if self.stopped_epoch:
            ending = f"Stopped after epoch {n_epochs}: the next {self.wait} values were no better."
        caveat = " The risk signal is weak on this data." if state.is_weak else ""
        return (
            f"{verb} epoch {self.best_epoch + 1}, where {self.monitor} was {extreme} "
            f"({self.best:.4f}). {ending}{caveat}"
        )


def _infer_mode(monitor: str) -> str:
    if monitor in KEYS:
        return mode_of(monitor)
    if re.search("loss|error|entropy|hinge", monitor.lower()):
        return "min"
    if re.search("acc|auc|precision|recall|f1|fbeta", monitor.lower()):
        return "max"
    raise ValueError(
        f'Cannot tell whether {monitor!r} should fall or rise. Pass mode="min" or mode="max".'
    )
