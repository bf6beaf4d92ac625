"""Sends a fit's measurements to TensorBoard. A write that fails costs only the logs."""

import contextlib
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_dbc.boundary.local import Boundary
from keras_dbc.callbacks.keys import KEYS
from keras_dbc.callbacks.records import epoch_record
from keras_dbc.measurement.results import LocalDBC, quantile_of
from keras_dbc.tensorboard import schema, summaries
from keras_dbc.tensorboard.events import EventFile, run_suffix
from keras_dbc.utils import checks
from keras_dbc.utils.keras_internals import SharedWriter


class Reporter:
    """Writes to `log_dir`, or into the run of a `keras.callbacks.TensorBoard` in `siblings`."""

    def __init__(self, log_dir: str | None, siblings: Sequence[Any]) -> None:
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
        self._suffix = ""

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
            checks.warn(
                f"Cannot write TensorBoard logs to {where} ({checks.describe(error)}). Training "
                "goes on, and History keeps the values. Free some space or pass another `log_dir`."
            )

    def _write(self, values: list[Any], step: int, run: str = "train") -> None:
        if self._shared is not None:
            self._shared.write(summaries.serialize(values), step)
        elif self._folder is not None and values:
            if run not in self._files:
                self._files[run] = EventFile(self._folder / f"{run}{self._suffix}")
            self._files[run].write(summaries.serialize(values), step)

    def start(self, first_epoch: int, run: dict[str, Any]) -> None:
        with self._guarded():
            if self._folder is not None:
                self._suffix = run_suffix(self._folder, resumes=first_epoch > 0)
            self._write([summaries.record(schema.RUN_TAG, run)], first_epoch)
        if first_epoch == 0:  # a shared run may hold an earlier fit's choice
            self.kept(0, {"epoch": None})

    def flush(self) -> None:
        """Push out what Keras's callback wrote after our turn in the last epoch."""
        if self._shared is not None:
            with self._guarded():
                self._shared.flush()

    def logs(self, epoch: int, logs: dict[str, Any], measured: bool) -> None:
        """Write fit's logs, unless Keras's own callback does."""
        if self._folder is None:
            return
        runs: dict[str, list[Any]] = {"train": [], "validation": []}
        for key, value in logs.items():
            if isinstance(value, numbers.Real) and (measured or key not in KEYS):
                run = "validation" if key.startswith("val_") else "train"
                runs[run].append(summaries.curve_point(key.removeprefix("val_"), float(value)))
        with self._guarded():
            for run, values in runs.items():
                self._write(values, epoch, run)

    def measurement(self, epoch: int, result: LocalDBC, boundary: Boundary) -> None:
        if not self.active:
            return
        curves = {
            "dbc_flat": result.flat_reference,
            "dbc_q25": quantile_of(result.scores, 0.25),
            "dbc_q75": quantile_of(result.scores, 0.75),
            "dbc_risk_fit": result.risk_fit,
            "dbc_risk_penalty": result.risk_penalty,
        }
        with self._guarded():
            values = [summaries.curve_point(name, value) for name, value in curves.items()]
            values.append(
                summaries.record(f"{schema.DETAIL_PREFIX}{epoch}", epoch_record(boundary))
            )
            if (scores := result.scores[np.isfinite(result.scores)]).size:
                values.append(summaries.histogram(scores))
            self._write(values, epoch)

    def kept(self, step: int, choice: dict[str, Any]) -> None:
        with self._guarded():
            self._write([summaries.record(schema.KEPT_TAG, choice)], step)
