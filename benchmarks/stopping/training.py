"""Trains a case, without keras_dbc, and stores what the later steps need."""

import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
from scipy import special
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from benchmarks.datasets.split import Split, rows_of
from benchmarks.stopping.cases import Case
from benchmarks.stopping.models import build, unfreeze

PATIENCE, N_FOLDS = 10, 5
_TEST_BATCH, _FROZEN_EPOCHS = 500, 3

Scorer = Callable[[keras.Model, int], dict[str, float]]


def _logits(model: keras.Model, x: object, n_rows: int) -> np.ndarray:
    batches = (rows_of(x, slice(i, i + _TEST_BATCH)) for i in range(0, n_rows, _TEST_BATCH))
    return np.concatenate([model.predict_on_batch(batch) for batch in batches])


def predict(model: keras.Model, x: object, n_rows: int) -> np.ndarray:
    return _logits(model, x, n_rows).argmax(1)


def _test_accuracy(model: keras.Model, split: Split) -> dict[str, float]:
    """No stopping rule reads it."""
    score = balanced_accuracy_score if split.is_balanced else accuracy_score
    return {"test_accuracy": score(split.y_test, predict(model, split.x_test, len(split.y_test)))}


def _fit(case: Case, split: Split, seed: int, score: Scorer, patience: float = np.inf) -> dict:
    """The curves of what `score` returns. A whole fit with a frozen backbone is one epoch here."""
    model, curves = build(case, split, seed), {}

    def note(epoch: int, _: object = None) -> None:
        for key, value in score(scorer.model, epoch).items():
            curves.setdefault(key, []).append(float(value))
        model.stop_training = epoch - np.argmin(curves.get("val_loss", [0])) >= patience

    scorer = keras.callbacks.LambdaCallback(on_epoch_end=note)
    options = {"batch_size": case.batch_size, "class_weight": split.class_weight, "verbose": 0}
    if "unfreeze" in case.model:
        unfreeze(model, False).fit(split.x, split.y, epochs=_FROZEN_EPOCHS, **options)
        scorer.set_model(unfreeze(model, True))
        note(0)
        options["initial_epoch"] = 1
    model.fit(split.x, split.y, epochs=case.epochs, callbacks=[scorer], **options)
    return curves


def train_on_all(case: Case, split: Split, seed: int, folder: Path) -> None:
    """Train to the last epoch on all rows, and keep every epoch's weights."""

    def score(model: keras.Model, epoch: int) -> dict[str, float]:
        for index, weight in enumerate(model.get_weights()):
            with archive.open(f"{epoch}_{index}.npy", "w") as file:
                np.save(file, weight)
        return _test_accuracy(model, split)

    with zipfile.ZipFile(folder / "weights.npz", "w") as archive:
        curves = _fit(case, split, seed, score)
    facts = {"test_rows": len(split.y_test), "backend": keras.config.backend()}
    (folder / "all.json").write_text(json.dumps(curves | facts))


def train_folds(case: Case, split: Split, seed: int, folder: Path) -> None:
    """Hold out each fifth in turn or, for a slow case, only the first. Groups are kept whole."""
    kind = StratifiedKFold if split.groups is None else StratifiedGroupKFold
    parts = kind(N_FOLDS, shuffle=True, random_state=seed).split(split.y, split.y, split.groups)
    folds = []
    for train, held in list(parts)[: N_FOLDS if case.is_quick else 1]:

        def score(model: keras.Model, _: int, held: np.ndarray = held) -> dict[str, float]:
            logits, y = _logits(model, rows_of(split.x, held), len(held)), split.y[held]
            weights = 1 / np.bincount(y)[y] if split.is_balanced else None
            losses = -special.log_softmax(logits, axis=1)[np.arange(len(y)), y]
            return {
                "val_loss": np.average(losses, weights=weights),
                "val_accuracy": np.average(logits.argmax(1) == y, weights=weights),
            } | ({} if folds else _test_accuracy(model, split))

        rest = split._replace(x=rows_of(split.x, train), y=split.y[train])
        folds.append(_fit(case, rest, seed, score, np.inf if case.is_quick else PATIENCE))
    (folder / "folds.json").write_text(json.dumps(folds))


def replay(model: keras.Model, case: Case, folder: Path) -> Iterator[int]:
    """Give `model` each epoch's weights in turn."""
    with np.load(folder / "weights.npz") as stored:
        for epoch in range(case.epochs):
            model.set_weights([stored[f"{epoch}_{index}"] for index in range(len(model.weights))])
            yield epoch
