"""Cross-validation by plain calls of `fit` and `evaluate`, which get only `fold_of` from us."""

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback
from tests.programs.plain_folds import evaluate_eagerly

BATCH_SIZE = 20


def take(data, rows):
    return keras.tree.map_structure(lambda leaf: leaf[rows], data)


def in_order(n_rows, size=BATCH_SIZE):
    return np.split(np.arange(n_rows), np.arange(size, n_rows, size))


def _as_keras_takes_it(leaf):
    return keras.ops.convert_to_tensor(leaf, "string") if leaf.dtype == object else leaf


class Batches(keras.utils.PyDataset):
    """Each epoch has its own list of batches, which `read` makes of lists of rows."""

    def __init__(self, read, by_epoch):
        super().__init__()
        self.read = read
        self.by_epoch = by_epoch
        self.epoch = 0

    def __len__(self):
        return len(self.by_epoch[0])

    def __getitem__(self, index):
        batch = self.read(self.by_epoch[self.epoch][index])
        return keras.tree.map_structure(_as_keras_takes_it, batch)

    def turn_page(self):
        return keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: setattr(self, "epoch", epoch)
        )


def fit_on(model, read, by_epoch, callbacks=(), **options):
    batches = Batches(read, by_epoch)
    options |= {"epochs": len(by_epoch), "shuffle": False, "verbose": 0}
    return model.fit(batches, callbacks=[batches.turn_page(), *callbacks], **options).history


def plain_folds(make, read, by_epoch, fold_of, callbacks=list, **options):
    """Each fold's model and scores. `fold_of` is by the numbers that `read` takes."""
    for fold in range(fold_of.max() + 1):
        model = make()
        own = [[rows[fold_of[rows] != fold] for rows in epoch] for epoch in by_epoch]
        own = [[rows for rows in epoch if len(rows)] for epoch in own]
        if len(set(map(len, own))) > 1:
            own = [[rows for epoch in own for rows in epoch]]
        fit_on(model, read, own, callbacks(), **options)
        held_out = np.flatnonzero(fold_of == fold)
        tests = Batches(read, [[held_out[rows] for rows in in_order(len(held_out))]])
        evaluate_eagerly(model)
        yield model, model.evaluate(tests, return_dict=True, verbose=0)


def assert_scores(logs, found, plain, tolerance=1e-3):
    assert len(found.by_fold) == len(plain)
    for own, scores in zip(found.by_fold, plain, strict=True):
        assert own == pytest.approx(scores, rel=tolerance, abs=1e-6), (own, scores)
    assert {key for key in logs if key.startswith("cv_")} == {f"cv_{key}" for key in plain[0]}
    sizes = np.bincount(found.fold_of[found.fold_of >= 0])
    for key in plain[0]:
        mean = np.average([scores[key] for scores in plain], weights=sizes)
        assert logs[f"cv_{key}"][-1] == pytest.approx(mean, rel=tolerance, abs=1e-6), key


def two_folds():
    return DBCCallback(folds=2, n_pairs=0)
