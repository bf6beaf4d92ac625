"""Writes each measured epoch's detail for the DBC tab, and exhibits for those that will be seen."""

from contextlib import AbstractContextManager

from keras_dbc.analysis.findings import shown_epoch
from keras_dbc.callbacks import exhibits, records
from keras_dbc.callbacks.evaluator import EpochResult, Evaluator
from keras_dbc.callbacks.final_weights import as_if_ended, holding, state_of
from keras_dbc.callbacks.siblings import Siblings
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.stopping.decision import decide
from keras_dbc.tensorboard import schema
from keras_dbc.utils.failures import Failure


class Details:
    """Exhibits go with a fit's 1st, 2nd, 4th, 8th measurement and so on, its last and its best.

    Every worker takes the same steps, since giving a model other weights may need them all.
    """

    def __init__(
        self, evaluator: Evaluator, writer: LogWriter, siblings: Siblings, run: TrainingState
    ) -> None:
        self._evaluator = evaluator
        self._writer = writer
        self._siblings = siblings
        self._run = run
        self._results: dict[int, EpochResult] = {}  # of the epochs that may yet be kept
        self._added: set[int] = set()
        self._exhibited: list[int] = []
        self._has_added_best = False

    def add(self, measured: EpochResult, is_last: bool) -> None:
        wanted = {*decide(self._run.history).wanted, measured.epoch}
        known = self._results | {measured.epoch: measured}
        self._results = {epoch: known[epoch] for epoch in known if epoch in wanted}
        self._added.add(measured.epoch)
        if is_last or len(self._added).bit_count() == 1:
            self._exhibit(measured)
        elif self._writer.active:
            record = records.epoch_record(measured.boundary, self._exhibited[-1])
            self._writer.detail(measured.epoch, record)

    def add_best(self) -> None:
        """Only here are suspects taken from the folds, which takes longer."""
        measured = self._results.get(shown_epoch(self._run.history))
        if measured is None or measured.basis != self._evaluator.basis or self._has_added_best:
            return
        self._has_added_best = True
        if measured.epoch not in self._exhibited or self._run.findings.record:
            self._exhibit(measured, with_folds=True)

    def _exhibit(self, measured: EpochResult, with_folds: bool = False) -> None:
        epoch = measured.epoch
        self._exhibited.append(epoch)
        weights_of, weights = self._nearest_weights(epoch)
        with weights:
            if self._writer.active:
                record = records.epoch_record(measured.boundary, epoch)
                record.update(self._suspects(measured, with_folds))  # type: ignore[typeddict-item]
                record.update(self._pictures(measured, weights_of))  # type: ignore[typeddict-item]
                self._writer.detail(epoch, record)

    def _nearest_weights(self, epoch: int) -> tuple[int, AbstractContextManager[None]]:
        """An earlier epoch's are known only if a stopper holds them."""
        model = self._siblings.owner.model
        run = self._run
        if epoch != run.epoch and epoch in run.weights:
            return epoch, holding(zip(state_of(model), run.weights[epoch], strict=False))
        return run.epoch, as_if_ended(model, self._siblings.callbacks)

    def _suspects(self, measured: EpochResult, with_folds: bool) -> schema.Exhibits:
        evaluator = self._evaluator
        features = evaluator.features
        shows_rows = evaluator.display.shows_rows
        is_numbered = not evaluator.data.is_stream
        if features is None:
            return {}
        if self._run.findings.record is None:
            if evaluator.risk_meter is None:
                return {}
            meter = evaluator.risk_meter
            return exhibits.suspects(features.inputs, meter, measured.risk, shows_rows, is_numbered)
        with Failure():
            found = self._run.findings.suspects(self._run.history) if with_folds else None
            if found is not None:
                places = self._run.findings.record.places
                return exhibits.held_out_suspects(
                    features.inputs, found, places, shows_rows, is_numbered
                )
        return {}

    def _pictures(self, measured: EpochResult, weights_of: int) -> schema.Exhibits:
        """They are drawn with the model's present weights, which are of this epoch."""
        evaluator = self._evaluator
        can_draw = evaluator.display.pictures and evaluator.runtime.runs_alone
        meter = evaluator.boundary_meter if can_draw else None
        found: schema.Exhibits = {"plane": None, "confusions": []}
        found["drawn_at"] = weights_of if meter else None
        with Failure():  # the measurement has warned of the same fault
            found["confusions"] = exhibits.confusions(measured.risk, None)
            if meter:
                is_own = weights_of == measured.epoch and measured.has_boundary
                found["plane"] = exhibits.plane(meter, measured.boundary if is_own else None)
                found["confusions"] = exhibits.confusions(measured.risk, meter)
        return found
