"""Early stopping without a validation set."""

import math
import numbers
import re
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.dbc_callback import DBCCallback
from keras_dbc.callbacks.final_weights import as_if_ended, restore, snapshot
from keras_dbc.callbacks.keys import KEYS, mode_by_name, mode_of
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.legacy.callbacks import stopper_in_format_4
from keras_dbc.stopping.curves import BY_BEST_VALUE, CV_PREFIX, RISK, Rule, name_weights, rule_name
from keras_dbc.stopping.decision import PATIENCE_EPOCHS, decide
from keras_dbc.stopping.evidence import StoppingDecision
from keras_dbc.utils import checks
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import public


@dataclass
class _Fit:
    """One fit's state."""

    run: TrainingState
    rule: Rule
    callback_list: CallbackListAdapter
    backup: Backup
    has_begun: bool = False  # to judge epochs
    has_seen_key: bool = False

    @property
    def key(self) -> str:
        """The monitored one, as it is logged."""
        is_default = self.rule.monitor == RISK
        return f"{CV_PREFIX}loss" if is_default and not self.run.has_risk else self.rule.monitor

    def decide(self, before: float = math.inf) -> StoppingDecision:
        return decide(replace(self.run.history.before(before), rule=self.rule))

    def change_rule(self, **changes: Any) -> None:
        old, self.rule = self.rule, self.rule._replace(**changes)
        if self.run.history.rule is old:  # and not that of a later stopper
            self.run.history = replace(self.run.history, rule=self.rule)


@public
class DBCEarlyStopping(CopyableCallback):
    """Ends training when the model overfits or has nothing left to gain, and keeps the best epoch.

    It needs a `DBCCallback` anywhere in the same list. By default it reads the folds' error and
    `dbc_risk` together, or whichever of them there is. It goes back to an earlier epoch only if
    that has clearly risen since, and otherwise keeps the last. With "dbc", "dbc_median" or
    "dbc_bend", it ends training in the same way, and keeps the simplest boundary among the epochs
    that are as good as that one. With any other `monitor`, it keeps the epoch with the best value,
    as Keras's `EarlyStopping` does.

    It passes over NaN and, for our keys, over epochs in which the model is no better than a
    constant guess. A fit that only harms a trained model is undone, and one that `initial_epoch`
    continues may go back to an epoch of the last.

    Args:
        monitor: Any logged key that is one number.
        mode: "min", "max", or "auto" to tell from the metric or its name.
        patience: How many measurements without improvement end training. By default the rule
            above decides, and for other keys those of 15 epochs do.
        min_delta: The smallest change that counts as an improvement, and so renews the patience.
        start_from_epoch: How many epochs to pass over at the start.
        restore_best_weights: Whether to end with the best epoch's weights, even if the epochs
            ran out first.
        verbose: 1 prints `reason` when training ends, and 0 does not.

    Attributes:
        best_epoch: The kept epoch, from 0. None if no epoch learned, or beat the starting weights.
        best: Its value.
        best_weights: Its weights. After Ctrl-C, pass them to `model.set_weights`.
        stopped_epoch: The epoch in which it stopped training, or 0.
        reason: Which epoch was kept and why, in words. Epochs count from 1 here, as Keras prints.

    Examples:
        >>> stopper = DBCEarlyStopping(verbose=0)
        >>> history = model.fit(x, y, epochs=3, callbacks=[DBCCallback(), stopper], verbose=0)
        >>> stopper.best_epoch
        2
    """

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
        if not isinstance(min_delta, float | numbers.Real) or not math.isfinite(min_delta):
            raise ValueError(f"`min_delta` must be a finite number. Received: {min_delta=}")
        self.monitor, self._infers_mode = monitor, mode == "auto"
        self.mode = (mode_by_name(monitor) or mode) if mode == "auto" else mode
        self.patience = None if patience is None else checks.integer("patience", patience, 0)
        self.min_delta = abs(float(min_delta))
        self.start_from_epoch = checks.integer("start_from_epoch", start_from_epoch, 0)
        self.restore_best_weights, self.verbose = restore_best_weights, verbose
        self._reset()

    def _reset(self) -> None:
        self.best_epoch: int | None = None
        self.best: float | None = None
        self.best_weights: list[Any] | None = None
        self.stopped_epoch = 0
        self.reason = ""

    def _from_older_format(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return stopper_in_format_4(state)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._reset()
        if self._infers_mode:
            self.mode = mode_of(self.monitor, self.model)
        callback_list, run = CallbackListAdapter(self), TrainingState.of(logs)
        is_alone = keras_internals.find_fit(self.model) and not callback_list.of_type(DBCCallback)
        if is_alone and self.monitor in (*KEYS, f"{CV_PREFIX}loss"):
            raise ValueError(
                f"DBCEarlyStopping monitors {self.monitor!r}, and no callback in the list logs it. "
                "Pass callbacks=[DBCCallback(), DBCEarlyStopping()]."
            )
        rule = Rule(
            name=rule_name(self.monitor, self.mode),
            monitor=self.monitor,
            mode=self.mode,
            min_delta=self.min_delta,
            patience=self.patience,
            start_from_epoch=self.start_from_epoch,
        )
        backup = Backup(callback_list, re.sub(r"\W", "_", f"dbc_best_{self.monitor}_{self.mode}"))
        self._fit, run.history = (
            _Fit(run, rule, callback_list, backup),
            replace(run.history, rule=rule),
        )
        run.restores |= self.restore_best_weights
        if stored := backup.load(self.monitor):
            shapes = [tuple(weight.shape) for weight in self.model.weights]
            if any([w.shape for w in held[: len(shapes)]] != shapes for held in stored[1].values()):
                backup.problem = "its weights belong to another model"
            else:
                run.resume(stored[0], {int(epoch): held for epoch, held in stored[1].items()})
        # Ours must be backed up before Keras's, and see what later callbacks add.
        callback_list.add_turns(keras.callbacks.BackupAndRestore, self._note, self._after_later)

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if fit := self._fit:
            fit.run.begin(epoch)
            if epoch == fit.run.first_epoch and fit.run.is_resumed and fit.decide().should_stop:
                fit.run.is_over = self.model.stop_training = True

    def _note(
        self, epoch: int, logs: dict[str, Any], may_have_changed: bool = True
    ) -> StoppingDecision:
        """Add the epoch to the history, and hold the weights that the verdict calls for."""
        fit, run = self._fit, self._fit.run
        run.begin(epoch)
        run.note({fit.key: self._value(logs)})
        fit.has_seen_key |= fit.key in logs
        verdict = self._follow(fit, may_have_changed)
        # Keras's backup may stay an epoch behind ours.
        before = fit.decide(epoch)
        wanted = {*verdict.wanted, before.fallback_epoch, *before.contenders}
        held = {at: weights for at, weights in run.weights.items() if at in wanted}
        fit.backup.save(replace(run.history, confusions={}), held)
        return verdict

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if fit := self._fit:
            verdict = self._note(epoch, logs or {})
            if not fit.has_seen_key and epoch + 1 - (fit.run.first_epoch or 0) == PATIENCE_EPOCHS:
                self._warn_of_absent_key(logs or {})
            if verdict.should_stop and not self.stopped_epoch:
                self.stopped_epoch, self.model.stop_training = epoch, True

    def _after_later(self, epoch: int, logs: dict[str, Any]) -> None:
        if self.monitor in KEYS and self.model.stop_training:  # which has the last epoch measured
            self._note(epoch, logs, may_have_changed=False)

    def _follow(self, fit: _Fit, may_have_changed: bool) -> StoppingDecision:
        if not fit.has_begun:
            fit.has_begun = True
            self._fit_rule_to_run(fit)
        run, verdict = fit.run, fit.decide()
        run.wanted |= verdict.wanted
        is_stale = may_have_changed or run.epoch not in run.weights
        if self.restore_best_weights and run.epoch in verdict.wanted and is_stale:
            with as_if_ended(self.model, fit.callback_list.callbacks):
                run.weights[run.epoch] = snapshot(self.model)
        self.best_epoch = verdict.trained_epoch
        self.best = run.history.values(fit.key).get(verdict.best_epoch)  # type: ignore[arg-type]
        held = run.weights.get(verdict.best_epoch) if self.restore_best_weights else None
        self.best_weights = held and held[: len(self.model.weights)]
        return verdict

    def _fit_rule_to_run(self, fit: _Fit) -> None:
        """Never promise more than the history and the held weights allow."""
        run = fit.run
        if fit.rule.name != BY_BEST_VALUE and not run.is_measured:
            fit.change_rule(name=BY_BEST_VALUE)
            warn(
                "DBCEarlyStopping was not begun together with a DBCCallback, so it keeps the epoch "
                f"of lowest {self.monitor}. For its usual rule, run both through one keras "
                "CallbackList."
            )
        earlier = run.history.before(run.epoch).values(self.monitor).keys() - {run.history.start}
        problem = fit.backup.problem if run.epoch > 0 and not earlier else None
        for start in (*sorted(run.weights), run.epoch) if self.restore_best_weights else ():
            before = fit.decide(run.epoch)
            if not {before.fallback_epoch, *before.contenders} <= {None, *run.weights}:
                problem = fit.backup.problem or "its weights were not held"
                fit.change_rule(start_from_epoch=max(start, self.start_from_epoch))
        if problem:
            warn(
                f"Training resumes at epoch {run.epoch + 1}, but no best epoch before it was "
                f"recovered ({problem}). Only later epochs can be kept."
            )

    def _value(self, logs: dict[str, Any]) -> float:
        """The monitored value, the same on every worker. With `validation_freq`, it comes late."""
        value = logs.get(self._fit.key, math.nan)
        is_tensor = keras.ops.is_tensor(value)
        values = np.ravel(keras.ops.convert_to_numpy(value) if is_tensor else value)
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

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        fit, self._fit = self._fit, None
        if fit is None:
            return
        fit.callback_list.leave()
        if (run := fit.run).first_epoch is None:
            if not run.is_resumed:
                return
            run.begin(self.params["epochs"])
            run.is_over = True  # as no epoch is left
        last = max(run.history.values(self.monitor), default=0) if run.is_over else run.epoch
        decision = self._follow(fit, may_have_changed=False)
        if run.is_over:
            self.stopped_epoch = last if decision.should_stop else 0
        elif not fit.has_seen_key and run.epoch + 1 - run.first_epoch < PATIENCE_EPOCHS:
            self._warn_of_absent_key(logs or {})
        if self.best_weights is not None:
            restore(self.model, run.weights[decision.best_epoch])
        self.reason = self._explain(decision, last + 1)
        if self.verbose:
            print(f"DBCEarlyStopping: {self.reason}")

    def _explain(self, verdict: StoppingDecision, n_epochs: int) -> str:
        if verdict.best_epoch is None:
            return f"Kept the last epoch, {n_epochs}{verdict.why}"
        verb = "Kept" if self.restore_best_weights else "The best was"
        ending = "Stopped" if self.stopped_epoch else "Training ended"
        choice = f"{verb} {name_weights(verdict.best_epoch)}{verdict.why}"
        return f"{choice} {ending} after epoch {n_epochs}."
