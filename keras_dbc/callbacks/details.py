"""Writes each measured epoch's detail for the DBC tab, and exhibits for those that will be seen."""

from contextlib import AbstractContextManager

from keras_dbc.callbacks import records
from keras_dbc.callbacks.evaluator import EpochResult, Evaluator
from keras_dbc.callbacks.final_weights import as_if_ended, holding, state_of
from keras_dbc.callbacks.siblings import Siblings
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.stopping.decision import decide


class Details:
    """Exhibits go with a fit's 1st, 2nd, 4th, 8th measurement and so on, its last and its best.

    Every worker takes the same steps, since giving a model other weights may need them all.
    """

    def __init__(self, evaluator: Evaluator, siblings: Siblings, run: TrainingState) -> None:
        self._evaluator, self._writer = evaluator, evaluator.writer
        self._siblings, self._run = siblings, run
        self._readings: dict[int | None, EpochResult] = {}  # of the epochs that may yet be kept
        self._n_added, self._exhibited = 0, list[int]()

    def add(self, reading: EpochResult, is_last: bool) -> None:
        verdict, known = decide(self._run.history), self._readings | {reading.epoch: reading}
        wanted = verdict.wanted
        self._readings = {epoch: known[epoch] for epoch in known if epoch in wanted}
        self._n_added += 1
        if is_last or self._n_added.bit_count() == 1:
            self._exhibit(reading)
        elif self._writer.active:
            standing = self._evaluator.standing(reading) if reading.epoch in wanted else None
            record = records.epoch_record(reading.boundary, standing, self._exhibited[-1])
            self._writer.detail(reading.epoch, record)

    def add_best(self) -> None:
        reading = self._readings.get(best := decide(self._run.history).best_epoch)
        if reading and reading.basis == self._evaluator.basis and best not in self._exhibited:
            self._exhibit(reading)

    def _exhibit(self, reading: EpochResult) -> None:
        self._exhibited.append(epoch := reading.epoch)
        weights_of, weights = self._nearest_weights(epoch)
        with weights:
            if self._writer.active:
                standing = self._evaluator.standing(reading)
                record = records.epoch_record(reading.boundary, standing, epoch)
                record.update(self._evaluator.exhibits(reading, weights_of))  # type: ignore[typeddict-item]
                self._writer.detail(epoch, record)

    def _nearest_weights(self, epoch: int) -> tuple[int, AbstractContextManager[None]]:
        """An earlier epoch's are known only if a stopper holds them."""
        model, run = self._siblings.owner.model, self._run
        if epoch != run.epoch and epoch in run.weights:
            return epoch, holding(zip(state_of(model), run.weights[epoch], strict=False))
        return run.epoch, as_if_ended(model, self._siblings.callbacks)
