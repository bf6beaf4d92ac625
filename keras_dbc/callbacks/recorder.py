"""Puts one fit's measurements in the logs, the history, the backup and TensorBoard."""

import contextlib
import math
import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from keras_dbc.analysis.assessment import missing_classes
from keras_dbc.analysis.findings import Findings
from keras_dbc.analysis.results import LocalDBC
from keras_dbc.backends.checksums import checksum
from keras_dbc.callbacks import continuing, records
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.details import Details
from keras_dbc.callbacks.evaluator import EpochResult, Evaluator
from keras_dbc.callbacks.final_weights import as_if_ended, changing_weights, snapshot
from keras_dbc.callbacks.folds import FoldRun
from keras_dbc.callbacks.keys import BOUNDARY_KEYS, metric_names
from keras_dbc.callbacks.state import TrainingState, Weights
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.cross_validation.choice import DEFAULT_FOLDS, FoldsOffError, TooCostlyError, is_auto
from keras_dbc.cross_validation.error import FoldError
from keras_dbc.models.options import Options
from keras_dbc.models.warm_up import warm_up_epochs
from keras_dbc.risk.stand_ins.augmented import VariantStore
from keras_dbc.stopping.curves import (
    CV_PREFIX,
    DBC,
    DBC_FLAT,
    DBC_SAME_SETS,
    FOLD_ERROR,
    FOLD_SKILL,
    START,
    Confusions,
    EpochMetrics,
    MetricHistory,
)
from keras_dbc.stopping.decision import decide
from keras_dbc.utils.errors import NoFoldsError


class Recorder:
    """The hooks of `DBCCallback`, for one fit. `earlier` is the run that it may continue."""

    def __init__(
        self,
        evaluator: Evaluator,
        writer: LogWriter,
        options: Options,
        callback_list: CallbackListAdapter,
        run: TrainingState,
        earlier: TrainingState,
    ) -> None:
        self._evaluator = evaluator
        self._writer = writer
        self._options = _with_folds_if_watched(options, callback_list)
        self._callback_list = callback_list
        self._run = run
        self._earlier = earlier
        self._details = Details(evaluator, writer, callback_list, run)
        self._history_backup = Backup(callback_list, "dbc_history")
        self._variants_backup = Backup(callback_list, "dbc_stand_ins")
        self._start: Weights | None = None  # until they are measured
        self._start_error = FoldError()
        self._reading: EpochResult | None = None
        self._metrics: set[str] | None = None
        self._folds: FoldRun | None = None
        self.results: list[LocalDBC] = []
        self._load_backups()
        run.has_risk = evaluator.task.has_risk
        run.findings = Findings(callback_list.owner.model, options)
        run.findings.n_validation_rows = evaluator.data.n_validation_rows
        with self._unless_no_folds():
            if self._options.folds == 0:
                raise FoldsOffError
            self._folds = FoldRun(evaluator.features, evaluator.data, self._options, callback_list)
            evaluator.prepare(run.variants, with_referee=False)
        self._note_setup()
        callback_list.guard([*evaluator.keys, *(self._folds.keys if self._folds else [])])
        callback_list.add_turns(object, self._before_earlier, self._after_later)

    def _load_backups(self) -> None:
        run = self._run
        stored_history = self._history_backup.load()
        if stored_history:
            history, scores = stored_history
            run.resume(history, {})
            run.scores = {int(epoch): arrays[0] for epoch, arrays in scores.items()}
        stored_variants = self._variants_backup.load()
        run.variants = (
            VariantStore(stored_variants[1]) if stored_variants else self._earlier.variants
        )

    @contextlib.contextmanager
    def _unless_no_folds(self) -> Iterator[None]:
        try:
            yield
        except NoFoldsError as error:
            is_usual = isinstance(error, TooCostlyError | FoldsOffError)
            need = self._need_for_folds(is_usual)
            if need:
                raise ValueError(f"{need}, and there can be no folds, because {error}.") from error
            self._folds = None
            self._run.findings.why_no_folds = str(error)
            if self._evaluator.runtime.is_chief and not (is_usual and self._evaluator.keys):
                print(f"DBCCallback: no folds, because {error}.")
            self._evaluator.prepare(self._run.variants, with_referee=True)
            self._evaluator.warn_if_blind()

    def _need_for_folds(self, is_usual: bool) -> str | None:
        watched = self._callback_list.watched_keys
        for key in watched:
            if key.startswith(CV_PREFIX):
                return f"A callback monitors {key!r}"
        if not (is_usual or is_auto(self._options.folds)):
            return "`folds=` asks for cross-validation"
        if watched and not self._evaluator.task.has_risk:
            return "This kind of target has no risk, so only `folds=` gives a signal to stop on"
        return None

    def _note_setup(self) -> None:
        evaluator = self._evaluator
        findings = self._run.findings
        self._run.class_names = evaluator.class_names
        findings.stand_ins = evaluator.risk_meter.stand_ins.names if evaluator.risk_meter else ()
        findings.note = missing_classes(evaluator.features) if evaluator.features else ""
        if evaluator.run_record:
            self._writer.describe(evaluator.run_record, evaluator.data.is_stream)
            evaluator.run_record = None

    def begin_epoch(self, epoch: int) -> None:
        self._run.begin(epoch)
        if epoch == self._run.first_epoch:
            self._begin_fit(epoch)
        elif self._folds:
            self._folds.begin_epoch({*decide(self._run.history).wanted, *self._run.weights})
        self._writer.start(epoch)
        self._store(has_ended=False)  # the tab may hold an earlier fit's verdict

    def _begin_fit(self, epoch: int) -> None:
        owner = self._callback_list.owner
        run = self._run
        if not run.is_resumed:
            self._start = snapshot(owner.model)
            n_epochs = warm_up_epochs(owner.model, (owner.params or {}).get("steps"))
            run.history = replace(run.history, warm_from=epoch + n_epochs if n_epochs else 0)
        if self._folds:
            with self._unless_no_folds():
                self._folds.begin(epoch)
                self._start_error = self._folds.error
            self._note_setup()

    def _before_earlier(self, epoch: int, logs: dict[str, Any]) -> None:
        """A callback that is listed before ours needs the values too."""
        self._fill_in(epoch, logs, may_change=True)
        self._back_up()

    def end_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        self._publish(self._fill_in(epoch, logs), logs)

    def _after_later(self, epoch: int, logs: dict[str, Any]) -> None:
        """If a later callback has just ended training, this epoch is the last and is measured."""
        before = self._reading_of(epoch)
        if before is None:
            reading = self._fill_in(epoch, logs)
            if reading:
                self._publish(reading, reading.values)
        elif self._lacks_boundary(before):
            self._publish_late_boundary(before, logs)
        self._store(self._is_last(epoch))

    def _publish_late_boundary(self, before: EpochResult, logs: dict[str, Any]) -> None:
        with as_if_ended(self._callback_list.owner.model, self._callback_list.callbacks):
            reading = self._add_boundary(before)
        logs.update(reading.values)
        if reading.result:
            self.results[-1] = reading.result
            self._writer.boundary(reading.result, self._same_sets(reading.epoch))
            self._details.add(reading, is_last=True)
        values = {key: reading.values[key] for key in BOUNDARY_KEYS}
        self._writer.logs(reading.epoch, values, measured=values)
        self._evaluator.warn_of_problems(reading)

    def end(self) -> None:
        self._callback_list.leave()
        if self._folds:
            self._folds.end()
        history = self._run.history
        has_learned = any(history.has_learned(epoch) for epoch in history.points)
        self._evaluator.warn_of_no_score(self.results, has_learned)

    def _reading_of(self, epoch: int) -> EpochResult | None:
        return self._reading if self._reading and self._reading.epoch == epoch else None

    def _is_last(self, epoch: int) -> bool:
        owner = self._callback_list.owner
        is_stopping = getattr(owner.model, "stop_training", False)
        return is_stopping or epoch + 1 == (owner.params or {}).get("epochs")

    def _is_due(self, epoch: int) -> bool:
        run, is_last = self._run, self._is_last(epoch)
        is_first = epoch == run.first_epoch and not run.is_resumed
        return (is_last or is_first or epoch % run.history.every == 0) and not run.is_over

    def _lacks_boundary(self, reading: EpochResult) -> bool:
        if reading.has_boundary or DBC not in self._evaluator.keys:
            return False
        history = self._run.history
        count = reading.epoch // history.every + 1
        if count % self._evaluator.boundary_every == 0 or self._is_last(reading.epoch):
            return True
        return history.rule is not None and decide(history).should_stop

    def _add_boundary(self, reading: EpochResult) -> EpochResult:
        self._reading = reading = self._evaluator.with_boundary(reading)
        self._run.note(reading.values)
        self._run.note({DBC_FLAT: reading.result.flat_reference if reading.result else math.nan})
        if not math.isnan(reading.values[DBC]):
            self._follow_same_sets(reading)
        return reading

    def _follow_same_sets(self, reading: EpochResult) -> None:
        """A set that becomes valid or invalid moves the mean, though the boundary may be as it was.

        So this curve starts at the first mean, and moves only by what the other sets do.
        """
        run = self._run
        scores = reading.boundary.scores
        curve = run.history.before(reading.epoch).values(DBC_SAME_SETS)
        previous = max(curve, default=START)
        kept = {previous: run.scores[previous]} if previous in run.scores else {}
        change = self._evaluator.change_in_dbc(kept.get(previous), scores)
        value = curve[previous] + change if curve else reading.values[DBC]
        run.scores = kept | {reading.epoch: scores}
        run.note({DBC_SAME_SETS: value})

    def _same_sets(self, epoch: int) -> float:
        return self._run.history.values(DBC_SAME_SETS).get(epoch, math.nan)

    def _fill_in(self, epoch: int, logs: dict, may_change: bool = False) -> EpochResult | None:
        """Add our keys to the logs and the history. Returns the reading, if this epoch has one.

        With `may_change`, a later call measures again if the weights are no longer the same.
        """
        # On JAX, asking for the model also brings the weights back from the training step.
        model, run, reading = self._callback_list.owner.model, self._run, self._reading_of(epoch)
        run.begin(epoch)
        if self._folds:
            self._add_folds(self._folds, logs)
        if reading or self._is_due(epoch):
            with as_if_ended(model, self._callback_list.callbacks):
                now = checksum(changing_weights(model)) if may_change or reading else None
                if reading is None or reading.checksum != now:
                    self._reading = reading = self._evaluator.measure(epoch, now)
                    self._note_setup()
                    self._take_up()
                    self._add_point(reading)
                if self._lacks_boundary(reading):
                    reading = self._add_boundary(reading)
        values = dict.fromkeys(self._evaluator.keys, math.nan) | (reading.values if reading else {})
        logs.update(values)
        self._metrics = metric_names(model) if self._metrics is None else self._metrics
        known = {"loss", *self._metrics}
        shown = (key for key in logs if "acc" in key or key.removeprefix("val_") in known)
        new = (key for key in shown if epoch not in run.history.values(key))
        run.note(values | {k: float(logs[k]) for k in new if isinstance(logs[k], numbers.Real)})
        return reading

    def _add_folds(self, folds: FoldRun, logs: dict[str, Any]) -> None:
        run = self._run
        folds.end_epoch(run.epoch)
        logs.update(folds.logs)
        error, skill = folds.error
        run.note(_numbers_in(folds.logs) | {FOLD_ERROR: error, FOLD_SKILL: skill})
        folds.record.curves = {
            key.removeprefix(CV_PREFIX): run.history.values(key) for key in folds.keys
        }
        run.findings.record = folds.record
        run.findings.why_no_folds = folds.has_ended

    def _add_point(self, reading: EpochResult) -> None:
        run = self._run
        if run.has_risk:
            run.history = run.history.with_point(run.epoch, reading.point, reading.risk.confusions)
        elif self._folds:
            point = _loss_as_point(self._folds.error, self._folds.has_diverged)
            run.history = run.history.with_point(run.epoch, point)

    def _measure_start(self, weights: Weights) -> tuple[EpochMetrics, Confusions | None] | None:
        if self._run.has_risk:
            return self._evaluator.measure_weights(weights)
        return (_loss_as_point(self._start_error), None) if self._folds else None

    def _take_up(self) -> None:
        """Keep of the earlier epochs what compares with the latest reading."""
        basis, measure = self._evaluator.basis, self._evaluator.measure_weights
        if basis:
            continuing.rebase(self._run, basis, measure)
        if basis and self._start is not None:
            continuing.carry_on(self._run, self._earlier, self._start, self._measure_start)
            continuing.add_start_error(self._run, self._start_error.error)
        if self._folds is None:
            self._evaluator.warn_if_blind()
        self._earlier, self._start = TrainingState(), None

    def _publish(self, reading: EpochResult | None, logs: dict[str, Any]) -> None:
        """Keep and write an epoch, now that its reading is final, and warn if that failed."""
        is_last = self._is_last(self._run.epoch)
        if reading and reading.result:
            if self._evaluator.keys:
                self.results.append(reading.result)
            self._writer.measurement(reading.result, self._run.has_risk)
            self._writer.boundary(reading.result, self._same_sets(reading.epoch))
            self._details.add(reading, is_last)
        self._writer.logs(self._run.epoch, logs, measured=reading.values if reading else ())
        self._store(is_last)
        if reading:
            self._evaluator.warn_of_problems(reading)

    def _store(self, has_ended: bool) -> None:
        if has_ended:
            self._details.add_best()
        if self._writer.active:
            verdict = records.verdict_record(self._run, has_ended, self._callback_list.callbacks)
            self._writer.verdict(self._run.epoch, verdict)
            self._writer.flush()
        if self._reading or self._run.is_resumed:
            self._back_up()

    def _back_up(self) -> None:
        history = self._run.history
        store = self._run.variants
        basis_alone = MetricHistory(history.basis)
        if (
            store.variants
            and self._evaluator.runtime.is_chief
            and self._variants_backup.lacks(basis_alone)
        ):
            self._variants_backup.save(basis_alone, store.for_backup())
        scores = {epoch: [values] for epoch, values in self._run.scores.items()}
        self._history_backup.save(history, scores)
        if self._folds:
            self._folds.back_up()


def _with_folds_if_watched(options: Options, callback_list: CallbackListAdapter) -> Options:
    """To monitor or tune on a key of the folds is to ask for them, whatever they cost."""
    is_watched = any(key.startswith(CV_PREFIX) for key in callback_list.watched_keys)
    return (
        replace(options, folds=DEFAULT_FOLDS) if is_watched and is_auto(options.folds) else options
    )


def _loss_as_point(folds: FoldError, has_diverged: bool = False) -> EpochMetrics:
    """For a task that has no risk."""
    return EpochMetrics(risk=folds.error, error=0.0, has_diverged=has_diverged)


def _numbers_in(logs: dict[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in logs.items() if isinstance(value, numbers.Real)}
