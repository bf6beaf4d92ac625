"""`DBCEarlyStopping`, which acts on what `stopping.decision.decide` makes of a run's history."""

import math
import numbers
import re
from dataclasses import dataclass, field, replace

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.base import CopyableCallback, Logs, PickledState
from keras_dbc.callbacks.callback_list import CallbackListAdapter, find_fit
from keras_dbc.callbacks.dbc_callback import DBCCallback
from keras_dbc.callbacks.final_weights import as_if_ended, restore, snapshot
from keras_dbc.callbacks.keys import KEYS, mode_by_name, mode_of
from keras_dbc.callbacks.measurements.listed import FIXED_KEYS
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.legacy.callbacks import stopper_in_format_4
from keras_dbc.stopping.curves import (
    AUTO,
    BY_BEST_VALUE,
    CV_PREFIX,
    HELD_OUT_ERROR,
    RISK,
    Rule,
    name_weights,
    rule_name,
)
from keras_dbc.stopping.decision import PATIENCE_EPOCHS, decide
from keras_dbc.stopping.evidence import StoppingDecision
from keras_dbc.utils import checks
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import public
from keras_dbc.utils.keys import split_key


@dataclass
class _Fit:
    """What one stopper keeps during one fit."""

    run: TrainingState
    rule: Rule
    callback_list: CallbackListAdapter
    backup: Backup
    has_checked_rule: bool = False
    has_seen_key: bool = False
    has_warned: bool = False
    decisions: dict[int, StoppingDecision] = field(default_factory=dict)  # of the last two epochs

    @property
    def is_default(self) -> bool:
        """Whether it reads whatever signal there is. The first epoch shows if there is one."""
        return self.rule.monitor == AUTO

    @property
    def key(self) -> str:
        """A logged key that it reads, and that every measured epoch has."""
        if not self.is_default:
            return self.rule.monitor
        return RISK if self.run.has_risk else HELD_OUT_ERROR

    def value_at(self, epoch: int) -> float | None:
        held_out = self.run.history.values(HELD_OUT_ERROR).get(epoch, math.nan)
        if self.is_default and math.isfinite(held_out):
            return held_out
        return self.run.history.values(self.key).get(epoch)

    def decide(self) -> StoppingDecision:
        """By this stopper's own rule."""
        history = self.run.history
        decision = decide(
            history if history.rule == self.rule else replace(history, rule=self.rule)
        )
        self.decisions = {at: own for at, own in self.decisions.items() if at == self.run.epoch - 1}
        self.decisions[self.run.epoch] = decision
        return decision

    def previous_decision(self) -> StoppingDecision:
        """On the epochs before the present one."""
        known = self.decisions.get(self.run.epoch - 1)
        return known or decide(replace(self.run.history.before(self.run.epoch), rule=self.rule))

    def change_rule(self, rule: Rule) -> None:
        # With several stoppers, the history has the rule of the last one.
        if self.run.history.rule is self.rule:
            self.run.history = replace(self.run.history, rule=rule)
        self.rule = rule
        self.decisions = {}

    def holds_earlier_candidates(self) -> bool:
        """Whether it has the weights of every earlier epoch that the rule may go back to."""
        decision = self.previous_decision()
        candidates = {decision.fallback_epoch, *decision.contenders} - {None}
        return candidates <= set(self.run.weights)


@public
class DBCEarlyStopping(CopyableCallback):
    """Ends training when the model overfits or has nothing left to gain, and keeps the best epoch.

    It needs a `DBCCallback` anywhere in the same list. By default it reads `held_out_error` and
    `dbc_risk` together, or whichever of them there is. It goes back to an earlier epoch only if
    that has clearly risen since, and otherwise keeps the last. "dbc_risk" is the same rule on risk
    alone. With "dbc", "dbc_median" or "dbc_bend", it ends training in the same way, and keeps the
    simplest boundary among the epochs that are as good as that one. With any other `monitor`, it
    keeps the epoch with the best value, as Keras's `EarlyStopping` does.

    It passes over NaN and, for our keys, over epochs in which the model is no better than a
    constant guess. A fit that only harms a trained model is undone, and one that `initial_epoch`
    continues may go back to an epoch of the last.

    Args:
        monitor: "auto", or any logged key that is one number.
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
        best: Its value, which by default is its `held_out_error` if it has one.
        best_weights: Its weights. After Ctrl-C, pass them to `model.set_weights`.
        stopped_epoch: The epoch, from 0, in which it stopped training. It is 0 if it did not.
        reason: Which epoch was kept and why, in words. Epochs count from 1 here, as Keras prints.

    Examples:
        >>> stopper = DBCEarlyStopping(verbose=0)
        >>> history = model.fit(x, y, epochs=3, callbacks=[DBCCallback(), stopper], verbose=0)
        >>> stopper.best_epoch
        2
    """

    _fit: _Fit | None

    def __init__(
        self,
        monitor: str = AUTO,
        *,
        mode: str = "auto",
        patience: int | None = None,
        min_delta: float = 0.0,
        start_from_epoch: int = 0,
        restore_best_weights: bool = True,
        verbose: int = 1,
    ) -> None:
        super().__init__()
        if not isinstance(monitor, str) or _is_misspelt(monitor):
            raise ValueError(
                f"`monitor` must be a logged key, such as {list(KEYS)}. Received: {monitor=}"
            )
        checks.one_of("mode", mode, ("auto", "min") if monitor == AUTO else ("auto", "min", "max"))
        if not isinstance(min_delta, float | numbers.Real) or not math.isfinite(min_delta):
            raise ValueError(f"`min_delta` must be a finite number. Received: {min_delta=}")
        self.monitor = monitor
        self._infers_mode = mode == "auto"
        self.mode = mode
        if self._infers_mode:
            # If the name does not tell, the model's metrics are asked when training begins.
            self.mode = mode_by_name(monitor) or "auto"
        self.patience = None if patience is None else checks.integer("patience", patience, 0)
        self.min_delta = abs(float(min_delta))
        self.start_from_epoch = checks.integer("start_from_epoch", start_from_epoch, 0)
        self.restore_best_weights = restore_best_weights
        self.verbose = verbose
        self._reset()

    def _reset(self) -> None:
        self.best_epoch: int | None = None
        self.best: float | None = None
        self.best_weights: list[np.ndarray] | None = None
        self.stopped_epoch = 0
        self.reason = ""

    def _from_older_format(self, state: PickledState, version: int) -> PickledState:
        return stopper_in_format_4(state)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reset()
        if self._infers_mode:
            self.mode = mode_of(self.monitor, self.model)
        callback_list = CallbackListAdapter(self)
        run = TrainingState.of(logs)
        is_alone = find_fit(self.model) is not None and not callback_list.of_type(DBCCallback)
        if is_alone and self.monitor in (AUTO, *FIXED_KEYS, f"{CV_PREFIX}loss"):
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
        # Stored backups know the default by its earlier name.
        name = RISK if self.monitor == AUTO else self.monitor
        backup = Backup(callback_list, re.sub(r"\W", "_", f"dbc_best_{name}_{self.mode}"))
        self._fit = _Fit(run, rule, callback_list, backup)
        run.history = replace(run.history, rule=rule)
        if self.restore_best_weights:
            run.restores = True
        self._load_backup(self._fit)
        callback_list.add_epoch_end_hooks(
            keras.callbacks.BackupAndRestore, self._before_keras_backup, self._after_later
        )

    def _load_backup(self, fit: _Fit) -> None:
        stored = fit.backup.load(fit.key)
        if stored is None:
            return
        shapes = [tuple(weight.shape) for weight in self.model.weights]
        for weights in stored.arrays.values():
            # After the model's weights come the buffers of any torch module in it.
            if [weight.shape for weight in weights[: len(shapes)]] != shapes:
                fit.backup.problem = "its weights belong to another model"
                return
        by_epoch = {int(epoch): weights for epoch, weights in stored.arrays.items()}
        fit.run.resume(stored.history, by_epoch)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        fit = self._fit
        if fit is None:
            return
        run = fit.run
        run.begin(epoch)
        if epoch == run.first_epoch and run.is_resumed and fit.decide().should_stop:
            # The run had stopped when it was interrupted. Keras still trains this one epoch.
            run.is_over = True
            self.model.stop_training = True

    def _before_keras_backup(self, epoch: int, logs: Logs) -> None:
        """Our backup must never be behind Keras's, so it is written first."""
        if self._fit:
            self._add_epoch(self._fit, epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        fit = self._fit
        if fit is None:
            return
        logs = logs or {}
        decision = self._add_epoch(fit, epoch, logs)
        n_epochs = epoch + 1 - (fit.run.first_epoch or 0)
        if fit.is_default or n_epochs == PATIENCE_EPOCHS:
            self._warn_if_absent(fit, logs)
        if decision.should_stop and not self.stopped_epoch:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def _after_later(self, epoch: int, logs: Logs) -> None:
        """When a callback ends training, `DBCCallback` measures the epoch, so it is read again."""
        if self._fit and self.monitor in (AUTO, *KEYS) and self.model.stop_training:
            self._add_epoch(self._fit, epoch, logs, may_have_changed=False)

    def _add_epoch(
        self, fit: _Fit, epoch: int, logs: Logs, may_have_changed: bool = True
    ) -> StoppingDecision:
        """Add the epoch to the history, decide, and back up. It may be called again."""
        run = fit.run
        run.begin(epoch)
        run.note({fit.key: self._monitored_value(fit, logs)})
        if fit.key in logs:
            fit.has_seen_key = True
        decision = self._decide(fit, may_have_changed)

        # Keras's backup may stay an epoch behind ours, so a run may also resume from there.
        previous = fit.previous_decision()
        wanted = {*decision.wanted, previous.fallback_epoch, *previous.contenders}
        weights = {at: held for at, held in run.weights.items() if at in wanted}
        fit.backup.save(replace(run.history, confusions={}), weights)
        return decision

    def _decide(self, fit: _Fit, may_have_changed: bool) -> StoppingDecision:
        """Decide, hold this epoch's weights if they may be kept, and update the `best` attributes.

        `may_have_changed` says whether weights that are held for this epoch may be out of date.
        """
        if not fit.has_checked_rule:
            fit.has_checked_rule = True
            self._fall_back_if_unmeasured(fit)
            self._skip_lost_epochs(fit)
        run = fit.run
        decision = fit.decide()
        run.wanted |= decision.wanted
        is_stale = may_have_changed or run.epoch not in run.weights
        if self.restore_best_weights and run.epoch in decision.wanted and is_stale:
            with as_if_ended(self.model, fit.callback_list.callbacks):
                run.weights[run.epoch] = snapshot(self.model)

        self.best_epoch = decision.trained_epoch
        self.best = None
        self.best_weights = None
        if decision.best_epoch is not None:
            self.best = fit.value_at(decision.best_epoch)
        if self.restore_best_weights and decision.best_epoch in run.weights:
            self.best_weights = run.weights[decision.best_epoch][: len(self.model.weights)]
        return decision

    def _fall_back_if_unmeasured(self, fit: _Fit) -> None:
        """Every rule except that of the best value needs what a `DBCCallback` measures."""
        if fit.rule.name != BY_BEST_VALUE and not fit.run.is_measured:
            fit.change_rule(fit.rule._replace(name=BY_BEST_VALUE, monitor=fit.key))
            warn(
                "DBCEarlyStopping was not begun together with a DBCCallback, so it keeps the epoch "
                f"of lowest {fit.key}. For its usual rule, run both through one keras "
                "CallbackList."
            )

    def _skip_lost_epochs(self, fit: _Fit) -> None:
        """In a resumed run, never name an epoch whose value or weights were not recovered."""
        run = fit.run
        earlier = run.history.before(run.epoch).values(fit.key).keys() - {run.history.start}
        problem = fit.backup.problem if run.epoch > 0 and not earlier else None
        if self.restore_best_weights:
            for start in [*sorted(run.weights), run.epoch]:
                if not fit.holds_earlier_candidates():
                    problem = fit.backup.problem or "its weights were not held"
                    first = max(start, self.start_from_epoch)
                    fit.change_rule(fit.rule._replace(start_from_epoch=first))
        if problem:
            warn(
                f"Training resumes at epoch {run.epoch + 1}, but no best epoch before it was "
                f"recovered ({problem}). Only later epochs can be kept."
            )

    def _monitored_value(self, fit: _Fit, logs: Logs) -> float:
        """It is the same on every worker. With `validation_freq`, it is NaN in some epochs."""
        value = logs.get(fit.key, math.nan)
        if keras.ops.is_tensor(value):
            value = keras.ops.convert_to_numpy(value)
        values = np.ravel(value)
        if values.size != 1 or values.dtype.kind not in "biuf":
            raise ValueError(
                f"DBCEarlyStopping monitors {self.monitor!r}, which is {values!r:.80} and not one "
                'number. Average it over the classes, as with F1Score(average="macro").'
            )
        return float(backends.runtime_for(self.model).from_chief(values.astype(float))[0])

    def _warn_if_absent(self, fit: _Fit, logs: Logs) -> None:
        if fit.has_seen_key or fit.has_warned:
            return
        fit.has_warned = True
        if fit.is_default:
            warn(
                "DBCEarlyStopping has no signal, as this fit has neither held-out rows nor risk, "
                "so it lets training run. Pass `fit` validation data."
            )
            return
        warn(
            f"DBCEarlyStopping monitors {self.monitor!r}, which is not in the logs of any epoch so "
            f"far, so it cannot stop. Pick from {list(logs)}."
        )

    def on_train_end(self, logs: Logs | None = None) -> None:
        fit = self._fit
        self._fit = None
        if fit is None:
            return
        fit.callback_list.leave()
        run = fit.run
        if run.first_epoch is None:
            if not run.is_resumed:
                return
            # The run was interrupted after its last epoch, so this fit had none left to train.
            run.begin(self.params["epochs"])
            run.is_over = True
        last_epoch = run.epoch
        if run.is_over:
            last_epoch = max(run.history.values(RISK if fit.is_default else fit.key), default=0)

        decision = self._decide(fit, may_have_changed=False)
        if run.is_over:
            self.stopped_epoch = last_epoch if decision.should_stop else 0
        else:
            self._warn_if_absent(fit, logs or {})
        if self.restore_best_weights and decision.best_epoch in run.weights:
            restore(self.model, run.weights[decision.best_epoch])
        self.reason = self._explain(decision, last_epoch + 1)
        if self.verbose:
            print(f"DBCEarlyStopping: {self.reason}")

    def _explain(self, decision: StoppingDecision, n_epochs: int) -> str:
        if decision.best_epoch is None:
            return f"Kept the last epoch, {n_epochs}{decision.why}"
        verb = "Kept" if self.restore_best_weights else "The best was"
        ending = "Stopped" if self.stopped_epoch else "Training ended"
        choice = f"{verb} {name_weights(decision.best_epoch)}{decision.why}"
        return f"{choice} {ending} after epoch {n_epochs}."


def _is_misspelt(monitor: str) -> bool:
    """Whether it looks like one of our keys, and is none."""
    return monitor.startswith(("dbc", "val_dbc")) and split_key(monitor)[1] not in KEYS
