"""Runs in each state that the tab can show."""

import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from keras_dbc.callbacks import summaries
from keras_dbc.callbacks.events import EventFile
from keras_dbc.tensorboard import schema
from tests.helpers import SetWeights, blobs, nearest_centre, untrained
from tests.release_1.write_fixtures import STORED
from tests.release_2.write_fixtures import STORED as STORED_2

HOSTILE = '<img src=x onerror="console.error(1)">'
FORMULAS = ["=1+1", '@SUM(A1),"x"', " -2"]
GOOD = nearest_centre(64, 3)
POOR = [GOOD[0], GOOD[1] + np.array([95, 0, 0])]
ONE_CLASS = [GOOD[0], GOOD[1] + np.array([0, 0, -1e4])]  # is never predicted
NOTHING = [0 * GOOD[0], np.array([1.0, 0, 0])]


def fit(
    folder,
    epochs,
    script=(),
    stop=(),
    seed=0,
    split=0.0,
    relabel=None,
    metric="accuracy",
    **options,
):
    """`stop` has the stopper's options, or is None for no stopper."""
    x, y = blobs(90, 64, 3, seed)
    y = relabel(y) if relabel else y
    keras.utils.set_random_seed(epochs)
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(3)])
    model = untrained(model) if script else model
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=[metric])
    callback = DBCCallback(**{"n_pairs": 18, **options}, n_neighbors=3, log_dir=folder)
    stopper = DBCEarlyStopping(patience=epochs, verbose=0, **dict(stop or ()))
    callbacks = [SetWeights(script)] * bool(script) + [callback] + [stopper] * (stop is not None)
    options = {"batch_size": 30, "validation_split": split, "verbose": 0}
    history = model.fit(x.reshape(-1, 8, 8, 1), y, epochs=epochs, callbacks=callbacks, **options)
    return SimpleNamespace(
        history=history.history, callback=callback, kept=stopper.best_epoch, model=model
    )


def six_wrong(y):
    return np.r_[(y[:6] + 1) % 3, y[6:]]


def fit_digits(folder):
    x, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    wrong = np.flatnonzero(rng.random(len(y)) < 0.3)
    y[wrong] = (y[wrong] + rng.integers(1, 10, len(wrong))) % 10
    keras.utils.set_random_seed(0)
    stack = [
        layers.Flatten(),
        layers.Dense(256, "relu"),
        layers.Dense(256, "relu"),
        layers.Dense(10, "softmax"),
    ]
    model = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    model.compile(
        keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    callback, stopper = DBCCallback(log_dir=folder, log_rows=True), DBCEarlyStopping(verbose=0)
    options = {"epochs": 30, "validation_split": 0.1, "shuffle": False, "verbose": 0}
    history = model.fit(x.reshape(-1, 8, 8, 1) / 16, y, callbacks=[callback, stopper], **options)
    return SimpleNamespace(
        history=history.history, callback=callback, kept=stopper.best_epoch, wrong=wrong
    )


def write_runs(root):
    hits = keras.metrics.SparseCategoricalAccuracy(name="hits")
    runs = {
        "a": fit(root / "a", 110, class_names=[HOSTILE, "two", "three"], log_rows=True),
        "poor": fit(root / "poor", 2, [POOR]),
        "split": fit(root / "split", 2, [GOOD], split=0.1),
        "sparse": fit(root / "sparse", 20, [GOOD], stop=None, seed=1, pictures=False, every=3),
        "alone": fit(root / "alone", 3, [GOOD], n_pairs=0, metric=hits),
        "digits": fit_digits(root / "digits"),
        "relabelled": fit(root / "relabelled", 2, [GOOD], relabel=six_wrong, class_names=FORMULAS),
        "long": fit(
            root / "long", 2, [GOOD], relabel=six_wrong, class_names=[c * 300 for c in "abc"]
        ),
        "unrestored": fit(root / "unrestored", 5, [GOOD, POOR], {"restore_best_weights": False}),
        "absent": fit(root / "absent", 2, [ONE_CLASS]),
        "nothing": fit(root / "nothing", 3, [NOTHING]),
    }
    with pytest.warns(DBCWarning, match="diverged"):
        runs["<b>"] = fit(root / "<b>", 7, [GOOD] * 5 + [[np.nan * w for w in GOOD]])
    with pytest.warns(DBCWarning, match="diverged"):
        fit(root / "lost", 2, [[np.nan * w for w in GOOD]])
    with pytest.warns(DBCWarning, match="cannot tell"):
        fit(root / "weak", 8, relabel=np.random.default_rng(0).permutation)
    (file,) = (root / "a/train").iterdir()
    (root / "cut/train").mkdir(parents=True)
    (root / "cut/train" / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 5])
    newer = summaries.record(schema.RUN_TAG, {"version": schema.FORMAT_VERSION + 1})
    (events := EventFile(str(root / "newer"))).write(summaries.serialize([newer]), 0)
    events.flush()
    shutil.copytree(STORED / "logs", root / "old")
    shutil.copytree(STORED_2 / "logs", root / "release_2")
    return runs


def write_sweep(root):
    """Fifty trials, in which five models come round again and again."""
    for trial, bias in enumerate([0, 100, 80, 90, 95]):
        fit(root / f"trial_{trial}", 2, [[GOOD[0], GOOD[1] + np.array([bias, 0, 0])]], n_pairs=0)
    for trial in range(5, 50):
        shutil.copytree(root / f"trial_{trial % 5}", root / f"trial_{trial}")
