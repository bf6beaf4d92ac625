"""Trains a case, without keras_dbc, and stores what the later steps need."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from benchmarks.datasets.split import Split, rows_of
from benchmarks.stopping.cases import Case
from benchmarks.stopping.models import build

LONGEST_PATIENCE = 20
_TEST_BATCH = 500


def predict(model: keras.Model, x: object, n_rows: int) -> np.ndarray:
    batches = (rows_of(x, slice(i, i + _TEST_BATCH)) for i in range(0, n_rows, _TEST_BATCH))
    return np.concatenate([model.predict_on_batch(batch).argmax(1) for batch in batches])


def _fit(case: Case, split: Split, seed: int, callback: keras.callbacks.Callback, **options) -> str:
    """The curves as JSON, with `test_accuracy`, which no stopping rule reads."""
    model = build(case, split, seed)

    def test(epoch: int, logs: dict) -> None:
        predicted = predict(model, split.x_test, len(split.y_test))
        logs["test_accuracy"] = float(np.mean(predicted == split.y_test))

    callbacks = [callback, keras.callbacks.LambdaCallback(on_epoch_end=test)]
    options |= {"batch_size": case.batch_size, "epochs": case.epochs, "verbose": 0}
    history = model.fit(split.x, split.y, callbacks=callbacks, **options).history
    return json.dumps(
        {**history, "test_rows": len(split.y_test), "backend": keras.config.backend()}
    )


class _SaveWeights(keras.callbacks.Callback):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        self.archive = archive

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        for index, weight in enumerate(self.model.get_weights()):
            with self.archive.open(f"{epoch}_{index}.npy", "w") as file:
                np.save(file, weight)


def train_on_all(case: Case, split: Split, seed: int, folder: Path) -> None:
    """Train to the last epoch on all rows, and keep every epoch's weights."""
    with zipfile.ZipFile(folder / "weights.npz", "w") as archive:
        curves = _fit(case, split, seed, _SaveWeights(archive))
    (folder / "all.json").write_text(curves)


def train_with_hold_out(case: Case, split: Split, seed: int, folder: Path) -> None:
    """Train on 90% of the rows, until the accuracy on the rest has long stopped rising."""
    stopper = keras.callbacks.EarlyStopping("val_accuracy", patience=LONGEST_PATIENCE)
    (folder / "hold_out.json").write_text(_fit(case, split, seed, stopper, validation_split=0.1))


def replay(model: keras.Model, case: Case, folder: Path) -> Iterator[int]:
    """Give `model` each epoch's weights in turn."""
    with np.load(folder / "weights.npz") as stored:
        for epoch in range(case.epochs):
            model.set_weights([stored[f"{epoch}_{index}"] for index in range(len(model.weights))])
            yield epoch
