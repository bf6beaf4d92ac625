"""Runs the measurements of one fit, and adds what they give to Keras's logs and the history.

At an epoch's end, `_update` measures and the `Publisher` writes. The first may run several times in
one epoch, since other callbacks may need the values earlier, change the weights, or end training.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from keras_dbc.backends.checksums import checksum
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.checking import check_arguments
from keras_dbc.callbacks.final_weights import as_if_ended, changing_weights, snapshot
from keras_dbc.callbacks.keys import metric_names
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch
from keras_dbc.callbacks.measurements.boundary import BoundaryMeasurement
from keras_dbc.callbacks.measurements.group import Measurements
from keras_dbc.callbacks.measurements.listed import MEASUREMENTS
from keras_dbc.callbacks.publisher import Publisher
from keras_dbc.callbacks.validation_rows import ValidationStream
from keras_dbc.models.attributes import counters_preserved
from keras_dbc.models.warm_up import warm_up_epochs
from keras_dbc.results.findings import Findings
from keras_dbc.stopping.curves import RISK, VALIDATION, MeasurementConfig
from keras_dbc.tensorboard.writing.writer import LogWriter
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure


class Recorder:
    """The hooks of `DBCCallback`, for one fit."""

    def __init__(self, fit: MeasuredFit, writer: LogWriter) -> None:
        self._fit = fit
        self._run = fit.run
        self._backup = Backup(fit.callback_list, "dbc_history")
        self._load_backup()
        self._run.findings = Findings(fit.model, fit.options)

        self._is_named = fit.callback_list.name is not None
        kinds = [BoundaryMeasurement] if self._is_named else MEASUREMENTS
        self._measurements = Measurements(fit, [kind(fit) for kind in kinds])
        self._publisher = Publisher(fit, writer, self._measurements)
        self.results = self._publisher.results

        self._has_begun = False
        self._is_prepared = False
        self._latest: Epoch | None = None
        self._checksum: int | None = None  # of the weights that were measured, if they may change
        self._metric_names: set[str] | None = None
        # An unbuilt model and a stream's rows can be looked at only just before the first step.
        self._is_checked = fit.data.watch is None or (fit.model.built and not fit.data.is_watched)
        if self._is_checked:
            check_arguments(fit, self._measurements)
        fit.callback_list.guard()
        fit.callback_list.add_hook("on_train_batch_begin", self._before_step)
        fit.callback_list.add_epoch_end_hooks(object, self._before_earlier, self._after_later)

    def _load_backup(self) -> None:
        stored = self._backup.load()
        if stored:
            history, sets = stored
            self._run.resume(history, {})
            self._run.sets = {int(epoch): arrays for epoch, arrays in sets.items()}

    @contextlib.contextmanager
    def _guarded(self, part: str) -> Iterator[None]:
        """What lies around the measurements must not end a fit either."""
        with Failure() as failure, counters_preserved(self._fit.model):
            yield
        if failure and self._fit.is_first(part):
            warn(f"DBCCallback failed in {part} ({failure.description}). Training goes on.")

    def begin_epoch(self, epoch: int) -> None:
        self._run.begin(epoch)
        if self._latest:
            self._measurements.begin_epoch()
        elif self._fit.data.fit is None:
            self._before_step(0)  # A loop of the user's own may call no hook between steps.
        self._fit.print_lines()
        self._store(has_ended=False)  # The tab may still show an earlier fit's verdict.

    def _before_step(self, step: int, logs: Logs | None = None) -> None:
        if not self._has_begun:
            self._has_begun = True
            with Failure():  # Then the step will fail too, and say why.
                self._fit.build()
            with counters_preserved(self._fit.model):
                self._begin()

    def _begin(self) -> None:
        fit = self._fit
        run = self._run
        if not self._is_checked:
            check_arguments(fit, self._measurements)
            self._store(has_ended=False)
        if not run.is_resumed and fit.model.built and not self._is_named:
            with self._guarded("copying the starting weights"):
                fit.continuation.start_weights = snapshot(fit.model)
            n_steps = (fit.callback_list.owner.params or {}).get("steps")
            n_epochs = warm_up_epochs(fit.model, n_steps)
            run.history = replace(run.history, warm_from=run.epoch + n_epochs if n_epochs else 0)
        self._measurements.begin()

    def _before_earlier(self, epoch: int, logs: Logs) -> None:
        """A callback that is listed before ours needs the values too."""
        self._update(epoch, logs, may_change=True)
        self._back_up()

    def end_epoch(self, epoch: int, logs: Logs) -> None:
        self._publish(self._update(epoch, logs), logs)

    def _after_later(self, epoch: int, logs: Logs) -> None:
        """If a later callback has just ended training, this epoch is the last and is measured."""
        now = self._epoch(epoch)
        if now != self._latest:
            self._measure(now, logs)
            self._publish(now, self._measurements.values)
        with self._guarded("writing its results"):
            self._publisher.add_named(epoch, logs)
        self._store(now.is_last)

    def end(self) -> None:
        self._fit.callback_list.leave()
        self._fit.data.close()
        if self._latest:
            self._measurements.end()
        self._fit.print_lines()

    def _epoch(self, number: int) -> Epoch:
        run = self._run
        params = self._fit.callback_list.owner.params or {}
        is_stopping = getattr(self._fit.model, "stop_training", False)
        is_last = bool(is_stopping) or number + 1 == params.get("epochs")
        is_first = number == run.first_epoch and not run.is_resumed
        is_scheduled = number % run.history.every == 0
        if self._fit.validated_epoch == number:
            # `validation_freq` may miss the scheduled epochs, and the stopper needs both at once.
            validated = run.history.held_out.get(VALIDATION, {})
            since = range(number - number % run.history.every, number)
            is_scheduled = not any(epoch in validated for epoch in since)
        is_due = (is_last or is_first or is_scheduled) and self._has_rows and not run.is_over
        return Epoch(number, is_due, is_last)

    def _update(self, number: int, logs: Logs, may_change: bool = False) -> Epoch:
        """With `may_change`, a later call measures again if the weights are no longer the same."""
        fit = self._fit
        self._run.begin(number)
        epoch = self._epoch(number)
        is_new = self._latest is None or self._latest.number != number
        weights = None
        if may_change or not is_new:
            with as_if_ended(fit.model, fit.callback_list.callbacks):
                weights = checksum(changing_weights(fit.model))
        if is_new or weights != self._checksum:
            self._measurements.note_new_weights()
        self._checksum = weights
        if not self._is_prepared and self._has_rows:
            self._is_prepared = True
            with counters_preserved(fit.model):
                self._prepare()
        self._measure(epoch, logs)
        self._run.note(self._new_metrics(number, logs))
        return epoch

    @property
    def _has_rows(self) -> bool:
        """With `validation_freq`, those of a validation stream come only in a later epoch."""
        data = self._fit.data
        return not isinstance(data, ValidationStream) or data.has_passed

    def _prepare(self) -> None:
        fit = self._fit
        if not self._has_begun:
            self._has_begun = True
            self._measurements.begin()
        self._measurements.prepare()
        why_no_boundary = self._measurements.why_left_out(BoundaryMeasurement.name)
        if why_no_boundary:
            fit.run_record["why_no_boundary"] = why_no_boundary
        self._run.has_risk = RISK in self._measurements.keys
        if not self._run.has_risk:
            fit.continuation.join(MeasurementConfig(fit.run_record["data"], has_risk=False))

    def _measure(self, epoch: Epoch, logs: Logs) -> None:
        fit = self._fit
        self._latest = epoch
        with counters_preserved(fit.model), as_if_ended(fit.model, fit.callback_list.callbacks):
            values = self._measurements.update(epoch)
        # A monitor gets its key even if that has been left out.
        logged = dict.fromkeys(fit.callback_list.demanded_keys, math.nan) | values
        logs.update({fit.callback_list.prefix + key: value for key, value in logged.items()})
        unmeasured = values.keys() - self._measurements.values.keys()
        self._run.note(dict.fromkeys(unmeasured, math.nan) | self._measurements.values)

    def _new_metrics(self, epoch: int, logs: Logs) -> Logs:
        """The model's loss and metrics in `logs` that the history does not have yet."""
        if self._metric_names is None:
            self._metric_names = {"loss", *metric_names(self._fit.model)}
        new = {}
        for key, value in logs.items():
            is_accuracy = "acc" in key and key not in self._fit.callback_list.our_keys
            is_metric = is_accuracy or key.removeprefix("val_") in self._metric_names
            if is_metric and epoch not in self._run.history.values(key):
                new[key] = value
        return new

    def _publish(self, epoch: Epoch, logs: Logs) -> None:
        """Keep and write an epoch, now that its values are final, and warn of what failed."""
        with self._guarded("writing its results"):
            self._publisher.add_epoch(epoch, logs, self._measurements.values.keys())
            self._publisher.add_named(epoch.number, logs)
        self._store(epoch.is_last)
        self._measurements.warn_of_failures(epoch)

    def _store(self, has_ended: bool) -> None:
        with self._guarded("writing its results"):
            self._publisher.write_verdict(has_ended)
        self._back_up()

    def _back_up(self) -> None:
        if self._latest:
            self._measurements.back_up()
        if self._latest or self._run.is_resumed:
            self._backup.save(self._run.history, self._run.sets)
