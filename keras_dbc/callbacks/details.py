"""Writes each measured epoch's detail for the DBC tab, and diagnostics for a few epochs."""

from typing import NamedTuple

import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.boundary import BoundaryMeasurement
from keras_dbc.data.streams import is_stream
from keras_dbc.results.findings import shown_epoch
from keras_dbc.risk.error import Risk
from keras_dbc.stopping.curves import FOLDS, Confusions, MeasurementConfig
from keras_dbc.stopping.decision import decide
from keras_dbc.tasks import Suspects
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.writing import diagnostics, records
from keras_dbc.tensorboard.writing.writer import LogWriter
from keras_dbc.utils.errors import LeftOutError
from keras_dbc.utils.failures import Failure, attempt
from keras_dbc.validation.log import row_hashes

_NO_HELD_OUT_ROWS = "the fit had neither folds nor validation data. Call suspect_labels()"
_TOO_MANY_ROWS = "judging so many would hold up the end of the fit. Call suspect_labels()"
_NO_PREDICTIONS = "there are no held-out predictions for this epoch"


class EpochResult(NamedTuple):
    """One epoch's measurements. What failed or was not measured is NaN, or has no sets."""

    epoch: int
    basis: MeasurementConfig
    risk: Risk
    boundary: Boundary


class Details:
    """Diagnostics go with a fit's 1st, 2nd, 4th measurement and so on, its last and its best.

    Every worker takes the same steps, since giving a model other weights may need them all.
    """

    def __init__(
        self,
        fit: MeasuredFit,
        writer: LogWriter,
        boundary: BoundaryMeasurement,
    ) -> None:
        self._fit = fit
        self._writer = writer
        self._boundary = boundary
        self._run = fit.run
        self._results: dict[int, EpochResult] = {}  # of the epochs that may yet be kept
        self._added: set[int] = set()
        self._diagnosed: set[int] = set()
        self._final: int | None = None  # the epoch whose record has the suspects

    def add(self, measured: EpochResult, is_last: bool) -> None:
        epoch = measured.epoch
        wanted = decide(self._run.history).wanted
        self._results = {at: result for at, result in self._results.items() if at in wanted}
        self._results[epoch] = measured
        self._added.add(epoch)
        if not is_last and self._writer.active and self._meter:
            self._fit.candidates.hold()

        is_power_of_two = len(self._added).bit_count() == 1
        if is_last:
            self._diagnose(measured, is_final=epoch == shown_epoch(self._run.history))
        elif is_power_of_two:
            self._diagnose(measured, is_final=False)
        elif self._writer.active:
            record = records.epoch_record(measured.boundary, max(self._diagnosed))
            self._writer.detail(epoch, record)

    def add_best(self) -> None:
        """And the last, since a later callback may have ended the fit after it was added."""
        best = shown_epoch(self._run.history)
        for epoch in sorted({best, self._run.epoch}):
            measured = self._results.get(epoch)
            if measured is None or measured.basis != self._run.history.basis:
                continue
            is_final = epoch == best and self._run.findings.has_held_out_rows
            if epoch not in self._diagnosed or (is_final and epoch != self._final):
                self._diagnose(measured, is_final)

    def add_boundary(self, epoch: int, boundary: Boundary) -> None:
        """For an earlier epoch, in which it was not measured."""
        if epoch in self._results:
            self._results[epoch] = self._results[epoch]._replace(boundary=boundary)
            self._diagnosed.discard(epoch)

    @property
    def _meter(self) -> BoundaryMeter | None:
        """None if no pictures are to be drawn."""
        can_draw = self._fit.display.pictures and self._fit.runtime.runs_alone
        return self._boundary.meter if can_draw else None

    def _diagnose(self, measured: EpochResult, is_final: bool) -> None:
        """Suspects take long, so only the best epoch gets them, once the fit has ended."""
        epoch = measured.epoch
        findings = self._run.findings
        self._diagnosed.add(epoch)
        if is_final:
            self._final = epoch
        weights_of = epoch if epoch in self._fit.candidates else self._run.epoch
        with self._fit.candidates.loaded(weights_of):
            if self._writer.active:
                record = records.epoch_record(measured.boundary, epoch)
                held_out = findings.confusions(epoch)
                record["are_confusions_held_out"] = held_out is not None
                if is_final or not findings.has_held_out_rows:
                    record.update(self._suspects(epoch))  # type: ignore[typeddict-item]
                pictures = self._pictures(
                    measured, held_out or measured.risk.confusions, weights_of
                )
                record.update(pictures)  # type: ignore[typeddict-item]
                self._writer.detail(epoch, record)

    def _suspects(self, epoch: int) -> schema.Diagnostics:
        fit = self._fit
        findings = self._run.findings
        has_labels = fit.features is not None and fit.features.inputs.task.has_risk
        if not findings.has_held_out_rows:
            return {"suspects": [], "no_suspects": _NO_HELD_OUT_ROWS} if has_labels else {}
        with Failure():
            epoch_work = fit.features.cost(fit.features.classifier).epoch if fit.features else 0
            if not findings.suspects_are_cheap(epoch, epoch_work * (self._run.epoch + 1)):
                return {"suspects": [], "no_suspects": _TOO_MANY_ROWS}
            judged = findings.suspects(epoch, fit.features)
            if judged is None:
                return {"suspects": [], "no_suspects": _NO_PREDICTIONS} if has_labels else {}
            source, found = judged
            rows = None
            if source == FOLDS and findings.record:
                indices = findings.record.indices
                if fit.display.shows_rows and fit.features and indices is not None:
                    rows = fit.features.inputs
                record = diagnostics.suspects(found, rows, indices, not fit.data.is_stream)
            else:
                if fit.display.shows_rows:
                    rows = attempt(fit.data.validation_rows)
                record = diagnostics.suspects(found, rows, None, fit.data.has_validation_arrays)
            if fit.display.log_rows:
                with Failure():
                    self._add_files(record["suspects"], found, source, epoch)
            else:
                diagnostics.remove_labels(record["suspects"])
            return record | {"source": source}  # type: ignore[return-value]
        return {}

    def _add_files(
        self, listed: list[schema.Suspect], found: Suspects, source: str, epoch: int
    ) -> None:
        fit = self._fit
        findings = self._run.findings
        call = fit.data.fit
        features = fit.features
        if not (listed and call and features and features.inputs.task.has_one_class):
            return

        def hashes_of(ids: np.ndarray) -> list[int]:
            if source == FOLDS and findings.record:
                if findings.record.indices is None:
                    raise LeftOutError("only a sample of the rows is at hand")
                indices = findings.record.indices[ids]
                return [row_hashes(features.inputs.take(row)).item() for row in indices[:, None]]
            assert findings.validation is not None
            rows = findings.validation.epochs[epoch].recorded.rows
            return rows.duplicates[np.searchsorted(rows.ids, ids)].tolist()

        data = call.x if source == FOLDS else call.validation_data
        if is_stream(data):
            diagnostics.add_files(listed, found, data, hashes_of, fit.display.pictures)

    def _pictures(
        self, measured: EpochResult, confusions: Confusions | None, weights_of: int
    ) -> schema.Diagnostics:
        """They are drawn with the model's present weights, which are of this epoch."""
        meter = self._meter
        found: schema.Diagnostics = {"plane": None, "confusions": []}
        found["drawn_at"] = weights_of if meter else None
        with Failure():  # The measurement has warned of the same fault.
            found["confusions"] = diagnostics.confusions(confusions, None)
            if meter:
                is_own = weights_of == measured.epoch and len(measured.boundary.scores) > 0
                found["plane"] = diagnostics.plane(meter, measured.boundary if is_own else None)
                found["confusions"] = diagnostics.confusions(confusions, meter)
                if is_own:
                    found["complex_pairs"] = diagnostics.complex_pairs(meter, measured.boundary)
        return found
