"""Programs that use only release 2's public API, so that any later release can run them."""

import keras
import numpy as np
from keras import layers

from keras_dbc import DBCCallback
from tests.helpers import (
    SMALL,
    SetWeights,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    nearest_centre,
)

W, B = nearest_centre(n_classes=3)
SCRIPT = [[W, B + np.array([shift, 0, 0])] for shift in (11, 0, 9, 10, 10, 11)]


def halved(batch):
    return batch / 2


def fit(*callbacks, epochs=6, **options):
    """A run whose second epoch is by far its best."""
    model = frozen(linear(n_classes=3), metrics=["accuracy"])
    options |= {"callbacks": [SetWeights(SCRIPT), *callbacks], "shuffle": False, "verbose": 0}
    return model.fit(*blobs(n_classes=3), epochs=epochs, **options)


def _text():
    y, rng = np.arange(120) % 2, np.random.default_rng(0)
    ids = rng.integers(2, 200, (120, 6)) + 200 * y[:, None]
    ids *= np.arange(6) < rng.integers(2, 7, (120, 1))
    stack = [layers.Embedding(400, 2, mask_zero=True), layers.GlobalAveragePooling1D()]
    head = [layers.Dense(2, "tanh"), layers.Dense(2)]
    model = keras.Sequential([keras.Input((6,), dtype="int32"), *stack, *head])
    table = rng.normal(size=(400, 2)) / 2 + (np.arange(400) > 200)[:, None] - 0.5
    model.set_weights([table, np.eye(2), np.zeros(2), np.array([[-1, 1]] * 2), np.zeros(2)])
    return model, ids, y


def _frozen_backbone():
    x, y = blobs()
    photos = np.c_[x, 30 * np.random.default_rng(0).normal(size=(120, 186))]
    extract = layers.Dense(6, use_bias=False, trainable=False)
    stack = [layers.Flatten(), extract, layers.BatchNormalization(trainable=False), curved()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack])
    extract.set_weights([np.eye(192, 6)])
    return model, photos.reshape(-1, 8, 8, 3).astype("float32"), y


CASES = {
    "table": lambda: (curved(n_classes=3), *blobs(300, n_classes=3)),
    "text": _text,
    "frozen backbone": _frozen_backbone,
}


def scores(case):
    """What the callback logs and what `local_dbc` returns, for fixed weights and seeds."""
    model, x, y = CASES[case]()
    logs = frozen(model).fit(x, y, callbacks=[DBCCallback(n_pairs=64, seed=3)], verbose=0).history
    result = dbc_and_risk(model, x, y, **SMALL, layer="auto", seed=1)
    return {
        "logged": {key: values[0] for key, values in logs.items() if key.startswith("dbc")},
        "returned": {"dbc": result.mean, "dbc_bend": result.bend, "dbc_risk": result.risk},
    }
