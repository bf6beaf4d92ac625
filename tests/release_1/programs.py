"""Programs that use only release 1's public API, so that any release can run them."""

import keras
import numpy as np
from keras import layers

import keras_dbc
from keras_dbc import compare, global_dbc, local_dbc
from tests.helpers import SMALL, blobs, curved, linear


def scaled_model():
    scale = layers.Normalization(mean=np.zeros(6), variance=np.linspace(0.8, 1.2, 6))
    return keras.Sequential([keras.Input((6,)), scale, curved()])


def token_model():
    table = np.sin(np.arange(63.0)).reshape(21, 3) / 4 + np.outer(np.arange(21) > 10, [2, 0, 0])
    stack = [layers.Embedding(21, 3), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((5,), dtype="int32"), *stack])
    model.set_weights([table, np.eye(3, 1), np.array([-1.0])])
    return model


def sets_and_scores():
    """{name: array} of what the analysis functions return for fixed weights and seeds."""
    (x, y), (x3, y3) = blobs(), blobs(n_classes=3)
    tokens = np.random.default_rng(0).integers(1, 11, (120, 5)) + 10 * y[:, None]
    comparison = compare({"flat": linear(), "curved": curved()}, x, y, **SMALL, seed=2)
    results = {
        "three classes": local_dbc(curved(n_classes=3), x3, y3, **SMALL, seed=1),
        "hidden layer": local_dbc(curved(), x, y, **SMALL, layer="hidden"),
        "normalised": local_dbc(scaled_model(), x, y, **SMALL),
        "tied distances": local_dbc(curved(), np.rint(x), y, **SMALL),
        "tokens": local_dbc(token_model(), tokens, y, **SMALL),
        **comparison.results,
    }
    fields = ("anchors", "neighbors", "crossings", "scores", "flat_reference", "bend")
    found = {f"{name} {f}": getattr(r, f) for name, r in results.items() for f in fields}
    whole = global_dbc(curved(), x, y, n_pairs=30, seed=3)
    return found | {f"global {f}": getattr(whole, f) for f in ("score", "pairs", "crossings")}


def attributes(value):
    """{name: value as JSON} of the public attributes that a result or callback of ours adds."""
    inherited = set(dir(keras.callbacks.Callback()))
    names = [name for name in dir(value) if not name.startswith("_") and name not in inherited]
    return {name: _plain(getattr(value, name)) for name in names}


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, keras_dbc.LocalDBC):
        return _plain(value.scores)
    return "method" if callable(value) else np.asarray(value).tolist()


def fit(*callbacks, epochs=6):
    x, y = blobs(90, 64, 3)
    keras.utils.set_random_seed(0)
    stack = [layers.Flatten(name="flat"), layers.Dense(3)]
    model = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    options = {"epochs": epochs, "batch_size": 9, "verbose": 0}
    return model.fit(x.reshape(-1, 8, 8, 1), y, callbacks=list(callbacks), **options)
