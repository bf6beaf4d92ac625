"""Data on which stand-ins, a kernel model or shuffled folds mislead. Each gives n rows."""

import keras
import numpy as np
from keras import layers


def network(shape, *stack, n_classes=2, rate=0.01, seed=0):
    """Each of `stack` is a number of hidden units, or makes a layer."""
    keras.utils.set_random_seed(seed)
    stack = [layers.Dense(each, "relu") if isinstance(each, int) else each() for each in stack]
    model = keras.Sequential([keras.Input(shape), *stack, layers.Dense(n_classes, "softmax")])
    optimizer = keras.optimizers.Adam(rate)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def zigzags(n, seed):
    """Class 1 has a short zigzag somewhere. A series' level is a weak hint at its class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    x = rng.normal(y, 1)[:, None] + rng.normal(0, 0.1, (n, 32))
    steps = rng.integers(26, size=(n, 1)) + np.arange(6)
    x[np.arange(n)[:, None], steps] += 0.35 * np.outer(y, [1, -1] * 3)
    return x[..., None].astype("float32"), y


def series_model(kind):
    if kind == "dense":
        return network((32, 1), layers.Flatten, 32)
    return network(
        (32, 1), lambda: layers.Conv1D(12, 5, activation="relu"), layers.GlobalMaxPooling1D
    )


def parity(n, seed):
    """Two of 24 features decide the class, and neither says anything alone."""
    x = np.random.default_rng(seed).normal(size=(n, 24)).astype("float32")
    return x, np.logical_xor(x[:, 0] > 0, x[:, 1] > 0).astype(int)


def parity_model(penalty):
    regularizer = keras.regularizers.L1(penalty)
    return network(
        (24,), lambda: layers.Dense(24, "relu", kernel_regularizer=regularizer), rate=0.03
    )


def rare(n, seed, share, distance, width=12):
    """The first rows are of class 1, whose mean lies `distance` from the others'."""
    y = (np.arange(n) < share * n).astype(int)
    x = np.random.default_rng(seed).normal(size=(n, width))
    x[:, :4] += distance / 2 * y[:, None]
    return x.astype("float32"), y
