"""Runs the folds and the measurements of one fit, and records what they give.

Values go to Keras's logs, the run's history, the backup and TensorBoard. At an epoch's end,
`_update` measures and `_publish` writes. The first may run several times in one epoch, since other
callbacks may need the values earlier, change the weights, or end training.
"""

import contextlib
import math
import numbers
from collections.abc import Iterator
from dataclasses import replace

import keras

from keras_dbc.analysis.assessment import missing_classes
from keras_dbc.analysis.findings import Findings
from keras_dbc.analysis.results import LocalDBC
from keras_dbc.backends.checksums import checksum
from keras_dbc.callbacks import continuing, records
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.base import Logs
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
        self._start_weights: Weights | None = None  # They are held until they are measured.
        self._start_error = FoldError()
        self._latest: EpochResult | None = None
        self._metric_names: set[str] | None = None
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
        fold_keys = self._folds.keys if self._folds else []
        callback_list.guard([*evaluator.keys, *fold_keys])
        callback_list.add_epoch_end_hooks(object, self._before_earlier, self._after_later)

    def _load_backups(self) -> None:
        run = self._run
        stored_history = self._history_backup.load()
        if stored_history:
            history, scores = stored_history
            run.resume(history, {})
            run.scores = {int(epoch): arrays[0] for epoch, arrays in scores.items()}
        stored_variants = self._variants_backup.load()
        if stored_variants:
            run.variants = VariantStore(stored_variants.arrays)
        else:
            run.variants = self._earlier.variants

    @contextlib.contextmanager
    def _unless_no_folds(self) -> Iterator[None]:
        """If the block finds that there can be no folds, go on with risk alone, or else raise."""
        try:
            yield
        except NoFoldsError as error:
            is_expected = isinstance(error, TooCostlyError | FoldsOffError)
            need = self._need_for_folds(is_expected)
            if need:
                raise ValueError(f"{need}, and there can be no folds, because {error}.") from error
            self._folds = None
            self._run.findings.why_no_folds = str(error)
            is_worth_saying = not is_expected or not self._evaluator.keys
            if is_worth_saying and self._evaluator.runtime.is_chief:
                print(f"DBCCallback: no folds, because {error}.")
            self._evaluator.prepare(self._run.variants, with_referee=True)
            self._evaluator.warn_if_blind()

    def _need_for_folds(self, is_expected: bool) -> str | None:
        """Why the fit cannot go on without folds, or None if it can."""
        watched = self._callback_list.watched_keys
        for key in watched:
            if key.startswith(CV_PREFIX):
                return f"A callback monitors {key!r}"
        if not (is_expected or is_auto(self._options.folds)):
            return "`folds=` asks for cross-validation"
        if watched and not self._evaluator.task.has_risk:
            return "This kind of target has no risk, so only `folds=` gives a signal to stop on"
        return None

    def _note_setup(self) -> None:
        """Pass on to the report and the tab what the evaluator has prepared."""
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
            candidates = {*decide(self._run.history).wanted, *self._run.weights}
            self._folds.begin_epoch(candidates)
        self._writer.start(epoch)
        self._store(has_ended=False)  # The tab may still show an earlier fit's verdict.

    def _begin_fit(self, epoch: int) -> None:
        owner = self._callback_list.owner
        run = self._run
        if not run.is_resumed:
            self._start_weights = snapshot(owner.model)
            n_epochs = warm_up_epochs(owner.model, (owner.params or {}).get("steps"))
            run.history = replace(run.history, warm_from=epoch + n_epochs if n_epochs else 0)
        if self._folds:
            with self._unless_no_folds():
                self._folds.begin(epoch)
                self._start_error = self._folds.error
            self._note_setup()

    def _before_earlier(self, epoch: int, logs: Logs) -> None:
        """A callback that is listed before ours needs the values too."""
        self._update(epoch, logs, may_change=True)
        self._back_up()

    def end_epoch(self, epoch: int, logs: Logs) -> None:
        measured = self._update(epoch, logs)
        self._publish(measured, logs)

    def _after_later(self, epoch: int, logs: Logs) -> None:
        """If a later callback has just ended training, this epoch is the last and is measured."""
        before = self._result_of(epoch)
        if before is None:
            measured = self._update(epoch, logs)
            if measured:
                self._publish(measured, measured.values)
        elif self._lacks_boundary(before):
            self._publish_late_boundary(before, logs)
        self._store(self._is_last(epoch))

    def _publish_late_boundary(self, before: EpochResult, logs: Logs) -> None:
        """Add the boundary to an epoch that was published with risk alone."""
        with as_if_ended(self._callback_list.owner.model, self._callback_list.callbacks):
            measured = self._add_boundary(before)
        logs.update(measured.values)
        if measured.result:
            self.results[-1] = measured.result
            self._writer.boundary(measured.result, self._same_sets(measured.epoch))
            self._details.add(measured, is_last=True)
        values = {key: measured.values[key] for key in BOUNDARY_KEYS}
        self._writer.logs(measured.epoch, values, measured=values)
        self._evaluator.warn_of_problems(measured)

    def end(self) -> None:
        self._callback_list.leave()
        if self._folds:
            self._folds.end()
        history = self._run.history
        has_learned = any(history.has_learned(epoch) for epoch in history.points)
        self._evaluator.warn_of_no_score(self.results, has_learned)

    def _result_of(self, epoch: int) -> EpochResult | None:
        if self._latest is not None and self._latest.epoch == epoch:
            return self._latest
        return None

    def _is_last(self, epoch: int) -> bool:
        owner = self._callback_list.owner
        is_stopping = getattr(owner.model, "stop_training", False)
        return is_stopping or epoch + 1 == (owner.params or {}).get("epochs")

    def _is_due(self, epoch: int) -> bool:
        """Whether this epoch is to be measured."""
        run = self._run
        is_last = self._is_last(epoch)
        is_first = epoch == run.first_epoch and not run.is_resumed
        is_scheduled = epoch % run.history.every == 0
        return (is_last or is_first or is_scheduled) and not run.is_over

    def _lacks_boundary(self, measured: EpochResult) -> bool:
        """A costly model's boundary is due less often than its risk, but always at the end."""
        if measured.has_boundary or DBC not in self._evaluator.keys:
            return False
        history = self._run.history
        count = measured.epoch // history.every + 1
        if count % self._evaluator.boundary_every == 0 or self._is_last(measured.epoch):
            return True
        return history.rule is not None and decide(history).should_stop

    def _add_boundary(self, measured: EpochResult) -> EpochResult:
        measured = self._evaluator.with_boundary(measured)
        self._latest = measured
        self._run.note(measured.values)
        flat_reference = measured.result.flat_reference if measured.result else math.nan
        self._run.note({DBC_FLAT: flat_reference})
        if not math.isnan(measured.values[DBC]):
            self._follow_same_sets(measured)
        return measured

    def _follow_same_sets(self, measured: EpochResult) -> None:
        """Extend the curve of DBC over the sets that are valid in both this epoch and the last.

        A set that becomes valid or invalid moves the mean, though the boundary may be as it was.
        So this curve starts at the first mean, and moves only by what the other sets do.
        """
        run = self._run
        scores = measured.boundary.scores
        curve = run.history.before(measured.epoch).values(DBC_SAME_SETS)
        previous = max(curve, default=START)
        kept = {previous: run.scores[previous]} if previous in run.scores else {}
        change = self._evaluator.change_in_dbc(kept.get(previous), scores)
        value = curve[previous] + change if curve else measured.values[DBC]
        run.scores = kept | {measured.epoch: scores}
        run.note({DBC_SAME_SETS: value})

    def _same_sets(self, epoch: int) -> float:
        return self._run.history.values(DBC_SAME_SETS).get(epoch, math.nan)

    def _update(self, epoch: int, logs: Logs, may_change: bool = False) -> EpochResult | None:
        """Add our keys to the logs and the history. Returns the result, if this epoch has one.

        With `may_change`, a later call measures again if the weights are no longer the same.
        """
        # On JAX, asking for the model also brings the weights back from the training step.
        model = self._callback_list.owner.model
        measured = self._result_of(epoch)
        self._run.begin(epoch)
        if self._folds:
            self._add_folds(self._folds, logs)
        if measured or self._is_due(epoch):
            with as_if_ended(model, self._callback_list.callbacks):
                measured = self._measure(model, epoch, may_change)
        values = dict.fromkeys(self._evaluator.keys, math.nan)
        if measured:
            values |= measured.values
        logs.update(values)
        self._run.note(values | self._new_metrics(model, epoch, logs))
        return measured

    def _measure(self, model: keras.Model, epoch: int, may_change: bool) -> EpochResult:
        """Measure whatever this epoch still lacks for the weights that the model has now."""
        measured = self._result_of(epoch)
        weights_checksum = None
        if may_change or measured:
            weights_checksum = checksum(changing_weights(model))
        if measured is None or measured.checksum != weights_checksum:
            measured = self._evaluator.measure(epoch, weights_checksum)
            self._latest = measured
            self._note_setup()
            self._reconcile_history()
            self._add_point(measured)
        if self._lacks_boundary(measured):
            measured = self._add_boundary(measured)
        return measured

    def _new_metrics(self, model: keras.Model, epoch: int, logs: Logs) -> dict[str, float]:
        """The model's loss and metrics in `logs` that the history does not have yet."""
        if self._metric_names is None:
            self._metric_names = {"loss", *metric_names(model)}
        new = {}
        for key, value in logs.items():
            is_metric = "acc" in key or key.removeprefix("val_") in self._metric_names
            if is_metric and epoch not in self._run.history.values(key):
                new[key] = value
        return _numbers_in(new)

    def _add_folds(self, folds: FoldRun, logs: Logs) -> None:
        """Train the folds for this epoch, unless that has been done, and note their scores."""
        run = self._run
        folds.end_epoch(run.epoch)
        logs.update(folds.logs)
        error, skill = folds.error
        run.note(_numbers_in(folds.logs) | {FOLD_ERROR: error, FOLD_SKILL: skill})
        folds.record.curves = {
            key.removeprefix(CV_PREFIX): run.history.values(key) for key in folds.keys
        }
        run.findings.record = folds.record
        run.findings.why_no_folds = folds.why_ended

    def _add_point(self, measured: EpochResult) -> None:
        run = self._run
        if run.has_risk:
            run.history = run.history.with_point(
                run.epoch, measured.point, measured.risk.confusions
            )
        elif self._folds:
            point = _loss_as_point(self._folds.error, self._folds.has_diverged)
            run.history = run.history.with_point(run.epoch, point)

    def _measure_start(self, weights: Weights) -> tuple[EpochMetrics, Confusions | None] | None:
        if self._run.has_risk:
            return self._evaluator.measure_weights(weights)
        if self._folds is None:
            return None
        return _loss_as_point(self._start_error), None

    def _reconcile_history(self) -> None:
        """Keep of the earlier epochs what compares with the latest result."""
        basis = self._evaluator.basis
        if basis:
            continuing.rebase(self._run, basis, self._evaluator.measure_weights)
        if basis and self._start_weights is not None:
            continuing.carry_on(self._run, self._earlier, self._start_weights, self._measure_start)
            continuing.add_start_error(self._run, self._start_error.error)
        if self._folds is None:
            self._evaluator.warn_if_blind()
        # These are needed only once, and may hold several copies of the weights.
        self._earlier = TrainingState()
        self._start_weights = None

    def _publish(self, measured: EpochResult | None, logs: Logs) -> None:
        """Keep and write an epoch, now that its result is final, and warn of what failed."""
        is_last = self._is_last(self._run.epoch)
        if measured and measured.result:
            if self._evaluator.keys:
                self.results.append(measured.result)
            self._writer.measurement(measured.result, self._run.has_risk)
            self._writer.boundary(measured.result, self._same_sets(measured.epoch))
            self._details.add(measured, is_last)
        self._writer.logs(self._run.epoch, logs, measured=measured.values if measured else ())
        self._store(is_last)
        if measured:
            self._evaluator.warn_of_problems(measured)

    def _store(self, has_ended: bool) -> None:
        """Write the verdict so far for the tab, and back up."""
        if has_ended:
            self._details.add_best()
        if self._writer.active:
            verdict = records.verdict_record(self._run, has_ended, self._callback_list.callbacks)
            self._writer.verdict(self._run.epoch, verdict)
            self._writer.flush()
        if self._latest or self._run.is_resumed:
            self._back_up()

    def _back_up(self) -> None:
        history = self._run.history
        store = self._run.variants
        # The variants are saved without any epoch, and so only when the stand-ins change.
        basis_alone = MetricHistory(history.basis)
        has_new_variants = bool(store.variants) and self._variants_backup.lacks(basis_alone)
        if has_new_variants and self._evaluator.runtime.is_chief:
            self._variants_backup.save(basis_alone, store.for_backup())
        scores = {epoch: [values] for epoch, values in self._run.scores.items()}
        self._history_backup.save(history, scores)
        if self._folds:
            self._folds.back_up()


def _with_folds_if_watched(options: Options, callback_list: CallbackListAdapter) -> Options:
    """To monitor or tune on a key of the folds is to ask for them, whatever they cost."""
    is_watched = any(key.startswith(CV_PREFIX) for key in callback_list.watched_keys)
    if is_watched and is_auto(options.folds):
        return replace(options, folds=DEFAULT_FOLDS)
    return options


def _loss_as_point(folds: FoldError, has_diverged: bool = False) -> EpochMetrics:
    """For a task that has no risk, the folds' error takes its place in the history."""
    return EpochMetrics(risk=folds.error, error=0.0, has_diverged=has_diverged)


def _numbers_in(logs: Logs) -> dict[str, float]:
    return {key: float(value) for key, value in logs.items() if isinstance(value, numbers.Real)}
