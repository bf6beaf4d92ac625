"""Whole fits of small models, with folds and without, and cross-validation by hand."""

import functools
from argparse import Namespace
from collections.abc import Callable

import keras
import numpy as np
from keras import layers
from sklearn.model_selection import StratifiedKFold

from benchmarks.datasets import images, signals, tables
from benchmarks.datasets.split import Split
from benchmarks.speed.clock import timed
from benchmarks.speed.networks import classifier
from keras_dbc import DBCCallback

EPOCHS = 30
_REPEATS = 3
_TRIALS = 12

Build = Callable[[], keras.Model]


def mlp(split: Split, width: int = 128) -> keras.Model:
    hidden = layers.Dense(width, "relu"), layers.Dense(width // 2, "relu")
    return classifier(split.x.shape[1:], layers.Flatten(), *hidden, n_classes=split.n_classes)


def conv1d(split: Split) -> keras.Model:
    stack = [
        layers.Conv1D(16, 7, activation="relu"),
        layers.MaxPooling1D(),
        layers.Conv1D(16, 5, activation="relu"),
        layers.GlobalMaxPooling1D(),
    ]
    return classifier(split.x.shape[1:], *stack, n_classes=split.n_classes)


def fit(build: Build, split: Split, *callbacks: keras.callbacks.Callback) -> None:
    keras.utils.set_random_seed(0)
    build().fit(split.x, split.y, epochs=EPOCHS, callbacks=list(callbacks), verbose=0)


def folds_by_hand(build: Build, split: Split) -> None:
    for train, held in StratifiedKFold(5, shuffle=True, random_state=0).split(split.x, split.y):
        validation = split.x[held], split.y[held]
        model = build()
        model.fit(split.x[train], split.y[train], None, EPOCHS, 0, validation_data=validation)


def _print_ratios(name: str, build: Build, split: Split) -> None:
    def one_round() -> list[float]:
        variants = [], [DBCCallback(folds=0)], [DBCCallback()]
        return [timed(functools.partial(fit, build, split, *own))[0] for own in variants]

    bare, no_folds, default = np.median([one_round() for _ in range(_REPEATS)], axis=0)
    by_hand, _ = timed(lambda: folds_by_hand(build, split))
    print(
        f"{name}: a bare fit takes {bare:.2f} s, folds=0 {no_folds / bare:.2f}×, the default "
        f"{default / bare:.2f}×, and with five folds by hand {1 + by_hand / bare:.1f}×",
        flush=True,
    )


def small_fits(_: Namespace) -> None:
    """Each time includes building and compiling."""
    series = signals.bells(0, 300)
    cases = {
        "breast cancer": (mlp, tables.cancer(0)),
        "digits": (mlp, images.digits(0)),
        "Conv1D": (conv1d, series._replace(x=series.x[:, ::2])),
    }
    for name, (make, split) in cases.items():
        _print_ratios(name, functools.partial(make, split), split)


def search(_: Namespace) -> None:
    """Twelve widths on breast cancer. By hand, no trial's model is fitted on all the rows."""
    split = tables.cancer(0)
    builds = [functools.partial(mlp, split, 16 * (1 + trial)) for trial in range(_TRIALS)]
    ours, _ = timed(lambda: [fit(build, split, DBCCallback(n_pairs=0)) for build in builds])
    by_hand, _ = timed(lambda: [folds_by_hand(build, split) for build in builds])
    print(f"{_TRIALS} trials take {ours:.0f} s, which is {ours / by_hand:.2f} of the time by hand")
