"""The run on all the training data, with the shipped callbacks and their defaults."""

import warnings

import keras
import numpy as np

from benchmarks import datasets
from benchmarks.stopping.cases import Case, build
from benchmarks.stopping.holdout import TestAccuracy
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning


class _Observer(TestAccuracy):
    """Notes what the stopper decides, then trains on, to learn which epoch was really best."""

    def __init__(self, split: datasets.Split, stopper: DBCEarlyStopping) -> None:
        super().__init__(split)
        self.stopper, self.decision, self.previous = stopper, None, None

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        super().on_epoch_end(epoch, logs)
        predicted = self.predict(self.split.x)  # for Label Wave
        logs["changed"] = np.nan if epoch == 0 else float(np.mean(predicted != self.previous))
        self.previous = predicted
        ends = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if ends and self.decision is None:
            kept = self.stopper.best_epoch
            self.decision = {"kept": epoch if kept is None else kept, "stopped": epoch}
        self.model.stop_training = False


def record_full(case: Case, split: datasets.Split, seed: int) -> dict:
    measure, stopper = DBCCallback(), DBCEarlyStopping(verbose=0)
    observer = _Observer(split, stopper)
    model: keras.Model = build(case, split, seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Epoch .* DBC is NaN|The risk signal", DBCWarning)
        history = model.fit(
            split.x,
            split.y,
            batch_size=case.batch_size,
            epochs=case.epochs,
            callbacks=[measure, stopper, observer],
            verbose=0,
        )
    applies = measure.results[0].risk_applies
    return {"curves": history.history, "applies": applies, **observer.decision}
