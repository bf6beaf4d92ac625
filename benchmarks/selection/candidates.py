"""Draws and trains the candidates of a case, without keras_dbc."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers
from scipy import special
from sklearn.model_selection import StratifiedKFold

from benchmarks.datasets.split import Split
from benchmarks.stopping.cases import SIGNALS, TEXT, Case

N_CANDIDATES, N_FOLDS = 12, 5
_CONVOLUTIONAL = 2  # of the candidates for series and text


class Candidate(NamedTuple):
    width: int
    depth: int
    rate: float
    dropout: float
    decay: float
    epochs: int
    is_convolutional: bool


def draw(case: Case) -> list[Candidate]:
    """Each value of a setting comes up equally often, in an order of the data set's own."""
    rng = np.random.default_rng(zlib.crc32(case.data.encode()))
    settings = (
        (16, 64, 256),
        (1, 2, 3),
        (3e-4, 1e-3, 3e-3, 1e-2),
        (0.0, 0.2, 0.5),
        (0.0, 0.1, 1.0),
        (case.epochs // 6, case.epochs // 2, case.epochs),
        np.arange(N_CANDIDATES) < _CONVOLUTIONAL * (case.kind in (SIGNALS, TEXT)),
    )
    columns = (rng.permutation(np.resize(values, N_CANDIDATES)).tolist() for values in settings)
    return [Candidate(*row) for row in zip(*columns, strict=True)]


def build(candidate: Candidate, split: Split) -> keras.Model:
    keras.utils.set_random_seed(0)
    stack = [keras.Input(split.x.shape[1:], dtype=split.x.dtype)]
    if split.x.dtype.kind == "i":
        stack += [layers.Embedding(split.x.max() + 1, 32, mask_zero=not candidate.is_convolutional)]
        if candidate.is_convolutional:
            stack += [layers.Conv1D(32, 3, activation="relu"), layers.GlobalMaxPooling1D()]
        else:
            stack += [layers.GlobalAveragePooling1D()]
    elif candidate.is_convolutional:
        stack += [layers.Conv1D(8, 9, strides=2, activation="relu"), layers.AveragePooling1D(4)]
    stack += [layers.Flatten()]
    for _ in range(candidate.depth):
        stack += [layers.Dense(candidate.width, "relu"), layers.Dropout(candidate.dropout)]
    return keras.Sequential([*stack, layers.Dense(split.n_classes)])


def train(case: Case, split: Split, folder: Path, n_folds: int) -> None:
    """Stores the weights after a fit on all rows, and the scores of that and of the folds."""
    rows, scores = np.arange(len(split.y)), []
    folds = list(StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(rows, split.y))
    for index, candidate in enumerate(draw(case)):
        model = build(candidate, split)
        model.compile(
            keras.optimizers.AdamW(candidate.rate, candidate.decay),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )
        model.optimizer.build(model.trainable_variables)
        # Every fit starts from these, and so reuses what the first one compiled.
        start = [(v, np.array(v)) for v in (*model.variables, *model.optimizer.variables)]
        scores.append([])
        for fitted, held in (*folds[:n_folds], (rows, rows[:0])):
            for variable, value in start:
                variable.assign(value)
            _fit(model, split, fitted, candidate.epochs, case.batch_size)
            scores[-1].append(_scores(model, split, held))
        np.savez(folder / f"{index}.npz", *model.get_weights())
        keras.backend.clear_session()
    (folder / "scores.json").write_text(json.dumps(scores))


def _fit(model: keras.Model, split: Split, rows: np.ndarray, epochs: int, batch_size: int) -> None:
    """All the epochs as one stream of full batches."""
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(rows) for _ in range(epochs)])
    batches = order[: len(order) // batch_size * batch_size].reshape(-1, batch_size)
    stream = ((split.x[batch], split.y[batch]) for batch in batches)
    model.fit(stream, steps_per_epoch=len(batches), shuffle=False, verbose=0)


def _scores(model: keras.Model, split: Split, held: np.ndarray) -> dict[str, float]:
    logits = model.predict_on_batch(np.r_[split.x, split.x_test])
    scores = {"test_accuracy": np.mean(logits[len(split.y) :].argmax(1) == split.y_test)}
    if len(held):
        scores["val_accuracy"] = np.mean(logits[held].argmax(1) == split.y[held])
        scores["val_loss"] = -special.log_softmax(logits, axis=1)[held, split.y[held]].mean()
    return {key: float(value) for key, value in scores.items()}


def trained(case: Case, split: Split, folder: Path) -> dict[int, keras.Model]:
    models = {index: build(candidate, split) for index, candidate in enumerate(draw(case))}
    for index, model in models.items():
        with np.load(folder / f"{index}.npz") as stored:
            model.set_weights(list(stored.values()))
    return models
