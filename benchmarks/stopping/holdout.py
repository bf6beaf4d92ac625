"""The baseline run: train on 90%, and stop on the loss of the other 10%."""

import keras
import numpy as np

from benchmarks import datasets
from benchmarks.stopping.cases import Case, build

LONGEST_PATIENCE = 20


class TestAccuracy(keras.callbacks.Callback):
    """Logs `test_accuracy`. No stopping rule reads it."""

    def __init__(self, split: datasets.Split) -> None:
        super().__init__()
        self.split = split

    def predict(self, x: np.ndarray) -> np.ndarray:
        batches = [x[start : start + 500] for start in range(0, len(x), 500)]
        return np.concatenate([self.model.predict_on_batch(b).argmax(1) for b in batches])

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        logs["test_accuracy"] = float(np.mean(self.predict(self.split.x_test) == self.split.y_test))


def record_holdout(case: Case, split: datasets.Split, seed: int) -> dict:
    stopper = keras.callbacks.EarlyStopping(patience=LONGEST_PATIENCE, restore_best_weights=True)
    history = build(case, split, seed).fit(
        split.x,
        split.y,
        batch_size=case.batch_size,
        epochs=case.epochs,
        validation_split=0.1,
        callbacks=[TestAccuracy(split), stopper],
        verbose=0,
    )
    return {"curves": history.history, "kept": stopper.best_epoch}
