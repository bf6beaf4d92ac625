"""Trains a case to its last epoch with the callback, and stores all that a rule may read."""

import json
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks.datasets.split import Split, rows_of
from benchmarks.stopping.cases import Case
from benchmarks.stopping.models import build, unfreeze
from benchmarks.stopping.recording import default_meter, sample_arrays
from keras_dbc import DBCCallback, DBCWarning
from keras_dbc.callbacks.final_weights import holding
from keras_dbc.folds.memory import last_record

RECORD = "record.npz"
_TEST_BATCH = 1000
_FROZEN_EPOCHS = 3


def logits_of(model: keras.Model, x: object, n_rows: int) -> np.ndarray:
    batches = (rows_of(x, slice(i, i + _TEST_BATCH)) for i in range(0, n_rows, _TEST_BATCH))
    return np.concatenate([model.predict_on_batch(batch) for batch in batches])


def accuracy(split: Split, logits: np.ndarray) -> float:
    score = balanced_accuracy_score if split.is_balanced else accuracy_score
    return score(split.y_test, logits.argmax(axis=1))


class _Watcher(keras.callbacks.Callback):
    """It follows `DBCCallback`. No stopping rule reads the test set."""

    def __init__(self, split: Split, archive: zipfile.ZipFile) -> None:
        super().__init__()
        self.split = split
        self.archive = archive
        self.by_epoch = defaultdict(list)
        self.fixed = {}
        self.meter = None

    def on_train_begin(self, logs: dict) -> None:
        self.meter = default_meter(self.model, self.split)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        model = self.model
        split = self.split
        for index, weight in enumerate(model.get_weights()):
            with self.archive.open(f"{epoch}_{index}.npy", "w") as file:
                np.save(file, weight)
        logits = logits_of(model, split.x_test, len(split.y_test))
        self.by_epoch["test_accuracy"].append(accuracy(split, logits))
        self.by_epoch["test_logits"].append(logits.astype("float16"))
        if split.y_validation is not None:
            logits = logits_of(model, split.x_validation, len(split.y_validation))
            self.by_epoch["validation_logits"].append(logits)
        varying, self.fixed = sample_arrays(self.meter)
        for name, values in varying.items():
            self.by_epoch[name].append(values)
        record = last_record(model)
        if record and epoch in record.checkpoints:
            checkpoint = record.checkpoints[epoch]
            self.by_epoch["held_out_logits"].append(checkpoint.held_out.predicted.leaves[0])
            # JAX's `predict` uses up the arrays that it is given.
            by_index = checkpoint.weights.on_host().weights
            first_fold = [(model.variables[i], w[0]) for i, w in by_index.items()]
            with holding(first_fold):
                logits = logits_of(model, split.x_test, len(split.y_test))
            self.by_epoch["first_fold_test_accuracy"].append(accuracy(split, logits))
            self.fixed["held_out"] = record.splits.held_out
            self.fixed["groups"] = record.splits.groups
            self.fixed["n_first_fold"] = len(record.splits.folds[0].held_out)


def record_run(case: Case, split: Split, seed: int, folder: Path) -> None:
    """A run has validation rows or folds. A fit with a frozen backbone is one epoch."""
    model = build(case, split, seed)
    callback = DBCCallback(seed=seed, folds="auto" if split.y_validation is None else 0)
    options = {"batch_size": case.batch_size, "class_weight": split.class_weight, "verbose": 0}
    if split.y_validation is not None:
        options["validation_data"] = split.x_validation, split.y_validation
    with zipfile.ZipFile(folder / "weights.npz", "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore", DBCWarning)
        watcher = _Watcher(split, archive)
        if "unfreeze" in case.model:
            unfreeze(model, False).fit(split.x, split.y, epochs=_FROZEN_EPOCHS, **options)
            watcher.set_model(unfreeze(model, True))
            watcher.on_train_begin({})
            watcher.on_epoch_end(0, {})
            options["initial_epoch"] = 1
        callbacks = [callback, watcher]
        logs = model.fit(split.x, split.y, epochs=case.epochs, callbacks=callbacks, **options)
    scores = [result.scores for result in callback.results]
    n_sets = max(map(len, scores))
    np.savez(
        folder / "partial.npz",
        **{name: np.array(values) for name, values in watcher.by_epoch.items()},
        **watcher.fixed,
        y=split.y,
        y_true=split.y if split.y_true is None else split.y_true,
        y_test=split.y_test,
        y_validation=() if split.y_validation is None else split.y_validation,
        class_weight=json.dumps({int(k): w for k, w in (split.class_weight or {}).items()}),
        dbc_scores=[own if len(own) else np.full(n_sets, np.nan) for own in scores],
        n_steps=logs.params["steps"],
        logs=json.dumps(logs.history),
    )
    (folder / "partial.npz").replace(folder / RECORD)


def replay(model: keras.Model, case: Case, folder: Path) -> Iterator[int]:
    """Give `model` each epoch's weights in turn."""
    for epoch in range(case.epochs):
        load_epoch(model, folder, epoch)
        yield epoch


def load_epoch(model: keras.Model, folder: Path, epoch: int) -> None:
    with np.load(folder / "weights.npz") as stored:
        model.set_weights([stored[f"{epoch}_{index}"] for index in range(len(model.weights))])
