"""Sends a fit's measurements to TensorBoard. A write that fails costs only the logs."""

import collections
import contextlib
import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import lazy_loader
import numpy as np

from keras_dbc.backends.keras_internals import SharedWriter, files
from keras_dbc.results.dbc import LocalDBC
from keras_dbc.stopping.curves import DBC_FLAT, DBC_SAME_SETS
from keras_dbc.tensorboard import schema
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure
from keras_dbc.utils.statistics import quantile_of

if TYPE_CHECKING:
    from keras_dbc.tensorboard.writing import events, summaries
else:
    # A fit that writes no logs does not import TensorBoard.
    events = lazy_loader.load("keras_dbc.tensorboard.writing.events", suppress_warning=True)
    summaries = lazy_loader.load("keras_dbc.tensorboard.writing.summaries", suppress_warning=True)


class LogWriter:
    """Writes to a folder, or into the run of Keras's own callback, or with None nothing."""

    def __init__(self, destination: str | SharedWriter | None) -> None:
        self._shared = destination if isinstance(destination, SharedWriter) else None
        self._folder = destination if isinstance(destination, str) else None
        self._files: dict[str, events.EventFile] = {}
        self._suffix: str | None = None  # of the run's name, once the first epoch is known
        self._run_record: schema.RunRecord | None = None  # the last that was written
        self._verdict: schema.VerdictRecord | None = None  # the last that was

    @property
    def active(self) -> bool:
        return self._shared is not None or self._folder is not None

    def _stop_writing(self) -> None:
        self._shared = None
        self._folder = None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        with Failure() as failure:
            yield
        if failure:
            where = self._folder or "the TensorBoard callback's folder"
            self._stop_writing()
            warn(
                f"Cannot write TensorBoard logs to {where} ({failure.description}). Training "
                "goes on, and History keeps the values. Free some space or pass another `log_dir`."
            )

    def _write(
        self, values: "list[summaries.Value]", step: int, run: str = schema.TRAINING_RUN
    ) -> None:
        folder = self._folder if self._shared is None else self._shared.folder
        if folder is None or not values:
            return
        if self._shared is not None and run != schema.FOLDS_RUN:
            self._shared.write(summaries.serialize(values), step, run == schema.VALIDATION_RUN)
            return
        if run not in self._files:
            self._files[run] = events.EventFile(files.join(folder, run + (self._suffix or "")))
        self._files[run].write(summaries.serialize(values), step)

    def describe(self, run: schema.RunRecord, epoch: int, is_stream: bool) -> None:
        """Choose the run, the first time, and write its record if that has changed."""
        if run == self._run_record or not self.active:
            return
        self._run_record = run.copy()
        with self._guarded():
            if self._suffix is None and self._folder is not None:
                self._choose_run(self._folder, run["data"], epoch, is_stream)
            self._write([summaries.record(schema.RUN_TAG, run)], epoch)

    def _choose_run(self, folder: str, data: str, epoch: int, is_stream: bool) -> None:
        """A stream may give other rows in another fit."""
        self._suffix = events.resumed_run_suffix(folder, data, epoch, is_stream)
        if self._suffix is None:
            self._suffix, file = events.claim_new_run(folder)
            self._files[schema.TRAINING_RUN] = file

    def flush(self) -> None:
        """Each flush to a remote folder is an upload, so an epoch should need only one."""
        if not self.active:
            return
        with self._guarded():
            for file in self._files.values():
                file.flush()
            if self._shared is not None:
                self._shared.flush()

    def logs(self, epoch: int, logs: dict[str, Any]) -> None:
        """Write these of fit's logs, unless Keras's own callback does."""
        if not self.active or (self._shared is None and self._suffix is None):
            return
        runs: dict[str, list[summaries.Value]] = collections.defaultdict(list)
        for key, value in logs.items():
            if isinstance(value, numbers.Real):
                run, name = schema.run_and_name(key)
                runs[run].append(summaries.curve_point(name, float(value)))
        with self._guarded():
            for run, values in runs.items():
                if run == schema.FOLDS_RUN or not (self._shared and self._shared.writes_logs):
                    self._write(values, epoch, run)

    def risk(self, result: LocalDBC) -> None:
        if self.active:
            with self._guarded():
                point = summaries.curve_point("dbc_risk_fit", result.risk_fit)
                self._write([point], result.epoch or 0)

    def boundary(self, result: LocalDBC, on_same_sets: float) -> None:
        if not self.active or not len(result.scores):
            return
        curves = {
            DBC_FLAT: result.flat_reference,
            DBC_SAME_SETS: on_same_sets,
            "dbc_q25": quantile_of(result.scores, 0.25),
            "dbc_q75": quantile_of(result.scores, 0.75),
        }
        scores = result.scores[np.isfinite(result.scores)]
        with self._guarded():
            values = [summaries.curve_point(name, value) for name, value in curves.items()]
            if scores.size:
                values.append(summaries.histogram(scores))
            self._write(values, result.epoch or 0)

    def detail(self, epoch: int, record: schema.EpochRecord) -> None:
        with self._guarded():
            self._write([summaries.record(f"{schema.DETAIL_PREFIX}{epoch}", record)], epoch)

    def verdict(self, epoch: int, record: schema.VerdictRecord) -> None:
        if (self._shared or self._suffix is not None) and record != self._verdict:
            self._verdict = record
            with self._guarded():
                self._write([summaries.record(schema.VERDICT_TAG, record)], epoch)
