"""Sends a fit's measurements to TensorBoard. A write that fails costs only the logs."""

import contextlib
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_dbc.callbacks.keys import KEYS
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.tensorboard import schema, summaries
from keras_dbc.tensorboard.events import EventFile, new_run_suffix, resumed_run_suffix
from keras_dbc.utils.errors import describe, warn
from keras_dbc.utils.keras_internals import SharedWriter
from keras_dbc.utils.statistics import quantile_of


class LogWriter:
    """Writes to `log_dir`, or into the run of a `keras.callbacks.TensorBoard` in `siblings`.

    `is_stream` says that the same data may give other rows in another fit.
    """

    def __init__(
        self, log_dir: str | None, siblings: Sequence[Any], is_stream: bool = False
    ) -> None:
        self._is_stream = is_stream
        self._shared: SharedWriter | None = None
        self._folder = None if log_dir is None else Path(log_dir).expanduser()
        for sibling in siblings:
            if isinstance(sibling, keras.callbacks.TensorBoard) and (
                self._folder is None or self._folder.resolve() == Path(sibling.log_dir).resolve()
            ):
                self._shared, self._folder = SharedWriter(sibling), None
                break
        for sibling in siblings:  # a KerasTuner trial
            trial_id = getattr(getattr(sibling, "trial", None), "trial_id", None)
            if trial_id is not None and self._folder is not None:
                self._folder /= f"trial_{trial_id}"
                break
        self._files: dict[str, EventFile] = {}
        self._suffix: str | None = None  # of the run's name, once the first epoch is known
        self._run_record: schema.RunRecord | None = None  # until it is written

    @property
    def active(self) -> bool:
        return self._shared is not None or self._folder is not None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            where = self._folder or "the TensorBoard callback's folder"
            self._shared = self._folder = None
            warn(
                f"Cannot write TensorBoard logs to {where} ({describe(error)}). Training "
                "goes on, and History keeps the values. Free some space or pass another `log_dir`."
            )

    def _write(self, values: list[Any], step: int, run: str = schema.TRAINING_RUN) -> None:
        if self._shared is not None:
            self._shared.write(summaries.serialize(values), step)
        elif self._folder is not None and values:
            if run not in self._files:
                self._files[run] = EventFile(self._folder / f"{run}{self._suffix or ''}")
            self._files[run].write(summaries.serialize(values), step)

    def describe(self, run: schema.RunRecord) -> None:
        """Have the next `start` write this record."""
        self._run_record = run

    def start(self, epoch: int) -> None:
        """Choose the run, the first time, and write any new record of it."""
        run, self._run_record = self._run_record, None
        if run is None:
            return
        with self._guarded():
            if self._suffix is None and self._folder is not None:
                resumed = resumed_run_suffix(self._folder, run["data"], epoch, self._is_stream)
                self._suffix = new_run_suffix(self._folder) if resumed is None else resumed
            self._write([summaries.record(schema.RUN_TAG, run)], epoch)
        self.kept(epoch, {"epoch": None})  # the run may hold an earlier fit's choice

    def flush(self) -> None:
        """Push out what Keras's callback wrote after our turn in the last epoch."""
        if self._shared is not None:
            with self._guarded():
                self._shared.flush()

    def logs(self, epoch: int, logs: dict[str, Any], measured: bool) -> None:
        """Write fit's logs, unless Keras's own callback does."""
        if self._folder is None or self._suffix is None:
            return
        runs: dict[str, list[Any]] = {schema.TRAINING_RUN: [], schema.VALIDATION_RUN: []}
        for key, value in logs.items():
            if isinstance(value, numbers.Real) and (measured or key not in KEYS):
                run = schema.VALIDATION_RUN if key.startswith("val_") else schema.TRAINING_RUN
                runs[run].append(summaries.curve_point(key.removeprefix("val_"), float(value)))
        with self._guarded():
            for run, values in runs.items():
                self._write(values, epoch, run)

    def measurement(
        self, epoch: int, result: LocalDBC, disputed: float, record: schema.EpochRecord | None
    ) -> None:
        if not self.active:
            return
        self.start(epoch)
        curves = {
            "dbc_flat": result.flat_reference,
            "dbc_q25": quantile_of(result.scores, 0.25),
            "dbc_q75": quantile_of(result.scores, 0.75),
            "dbc_risk_fit": result.risk_fit,
            "dbc_risk_disputed": disputed,
            "dbc_risk_penalty": result.risk_penalty,
        }
        with self._guarded():
            values = [summaries.curve_point(name, value) for name, value in curves.items()]
            if record:
                values.append(summaries.record(f"{schema.DETAIL_PREFIX}{epoch}", record))
            if (scores := result.scores[np.isfinite(result.scores)]).size:
                values.append(summaries.histogram(scores))
            self._write(values, epoch)

    def kept(self, step: int, choice: schema.KeptRecord) -> None:
        if self._folder is not None and self._suffix is None:  # no run has begun
            return
        with self._guarded():
            self._write([summaries.record(schema.KEPT_TAG, choice)], step)
