"""Passes on a fit's measurements, to `DBCCallback.results` and to TensorBoard."""

import math
from collections.abc import Collection

from keras_dbc.boundary.meter import Boundary
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.details import Details, EpochResult
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch
from keras_dbc.callbacks.measurements.boundary import BoundaryMeasurement
from keras_dbc.callbacks.measurements.group import Measurements
from keras_dbc.callbacks.measurements.listed import FIXED_KEYS
from keras_dbc.callbacks.measurements.risk import RiskMeasurement
from keras_dbc.callbacks.named import ONLY_THE_BOUNDARY
from keras_dbc.results.dbc import LocalDBC, local_result, with_risk_of
from keras_dbc.results.findings import shown_epoch
from keras_dbc.risk.error import Risk
from keras_dbc.stopping.curves import DBC, DBC_SAME_SETS, RISK
from keras_dbc.tensorboard.writing.verdict import Progress, verdict_record
from keras_dbc.tensorboard.writing.writer import LogWriter
from keras_dbc.utils.keys import split_key


class Publisher:
    """A named callback has no `risk`. It writes only its curves, and no detail of an epoch.

    Attributes:
        results: One for each epoch in which risk or the boundary was measured.
    """

    def __init__(self, fit: MeasuredFit, writer: LogWriter, measurements: Measurements) -> None:
        boundary = measurements.find(BoundaryMeasurement)
        assert boundary is not None
        self._fit = fit
        self._writer = writer
        self._risk = measurements.find(RiskMeasurement)
        self._boundary = boundary
        self._details = Details(fit, writer, boundary)
        self._epoch: int | None = None
        self._written: set[str] = set()  # that epoch's keys
        self.results: list[LocalDBC] = []

    def add_epoch(self, epoch: Epoch, logs: Logs, measured: Collection[str]) -> None:
        """A second call for an epoch adds those of the `measured` keys that the first lacked."""
        if epoch.number != self._epoch:
            self._epoch = epoch.number
            self._written = set()
        self._describe()
        if epoch.is_due:
            self._add_result(epoch, measured)
        own = {self._fit.callback_list.prefix + key for key in measured}
        known = [key for key in logs if key in own or key not in FIXED_KEYS]
        self._write_logs(epoch.number, {key: logs[key] for key in known if not self._is_named(key)})

    def add_named(self, epoch: int, logs: Logs) -> None:
        """The values that named callbacks have logged by now."""
        named = [key for key in logs if self._is_named(key) and not math.isnan(logs[key])]
        self._write_logs(epoch, {key: logs[key] for key in named})

    def _is_named(self, key: str) -> bool:
        return bool(split_key(key)[0]) and key in self._fit.callback_list.our_keys

    def _write_logs(self, epoch: int, logs: Logs) -> None:
        self._writer.logs(epoch, {key: logs[key] for key in logs if key not in self._written})
        self._written |= logs.keys()

    def _add_result(self, epoch: Epoch, measured: Collection[str]) -> None:
        fit = self._fit
        no_sets = Boundary.of_no_sets(fit.options.n_neighbors)
        boundary = self._boundary.latest if DBC in measured else no_sets
        if self._risk is None:
            if fit.features and DBC in measured:
                self._keep(local_result(fit.features, boundary, None, Risk(), epoch.number))
            return
        risk = self._risk.latest
        if fit.features:
            self._write(
                local_result(fit.features, boundary, self._risk.meter, risk, epoch.number), measured
            )
        self._details.add(
            EpochResult(epoch.number, fit.run.history.basis, risk, boundary), epoch.is_last
        )

    def _keep(self, result: LocalDBC) -> None:
        earlier = [other for other in self.results[-1:] if other.epoch != result.epoch]
        self.results[-1:] = [*earlier, result]

    def _write(self, result: LocalDBC, measured: Collection[str]) -> None:
        if RISK in measured or self._boundary.meter:
            self._keep(result)
        new = set(measured) - self._written
        if RISK in new:
            self._writer.risk(result)
        if DBC in new:
            same_sets = self._fit.run.history.values(DBC_SAME_SETS).get(
                self._fit.run.epoch, math.nan
            )
            self._writer.boundary(result, same_sets)

    def _add_kept_boundary(self) -> None:
        """It gets no curve's point, as TensorBoard would then drop those of all later epochs."""
        epoch = shown_epoch(self._fit.run.history)
        boundary = self._boundary.measure_skipped(epoch)
        if boundary is None or self._fit.features is None:
            return
        self._details.add_boundary(epoch, boundary)
        late = local_result(self._fit.features, boundary, epoch=epoch)
        for index, result in enumerate(self.results):
            if result.epoch == epoch:
                self.results[index] = with_risk_of(late, result)

    def _describe(self) -> None:
        fit = self._fit
        self._writer.describe(fit.run_record, fit.run.epoch, fit.data.is_stream)

    def write_verdict(self, has_ended: bool) -> None:
        """The verdict so far, for the tab."""
        fit = self._fit
        # The data decides which earlier run a later epoch carries on.
        if fit.features or fit.run.epoch == 0 or self._epoch is not None:
            self._describe()
        if has_ended:
            self._add_kept_boundary()
            self._details.add_best()
        if self._writer.active:
            run = fit.run
            progress = Progress(run.epoch, has_ended, run.restores, fit.callback_list.callbacks)
            verdict = verdict_record(run.history, run.findings, progress)
            if self._risk is None:
                verdict |= {"status": "cannot tell", "sentence": ONLY_THE_BOUNDARY}
                verdict["why_no_folds"] = None
            self._writer.verdict(fit.run.epoch, verdict)
            self._writer.flush()
