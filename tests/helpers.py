"""Small data and models with known answers."""

import re
import sys
from typing import NamedTuple

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.boundary.preparing import find_feature_space, prepare_boundary
from keras_dbc.data import load
from keras_dbc.data.profile import DataProfile
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.options import Options
from keras_dbc.results.dbc import local_result
from keras_dbc.risk.preparing import measure_risk
from keras_dbc.risk.stand_ins.choice import draw_stand_ins

BACKEND = keras.backend.backend()
KEYS = ["dbc", "dbc_stderr", "dbc_median", "dbc_valid", "dbc_bend", "dbc_risk"]
NO_SCORE = "ignore:In every measured epoch, DBC is NaN"  # for a model that has barely trained
only_on = pytest.mark.only_on
SMALL = {"n_pairs": 12, "n_neighbors": 4}


def centres(n_classes, d):
    return 4 * np.random.default_rng(7).normal(size=(n_classes, d)) / d**0.25


def blobs(n=120, d=6, n_classes=2, seed=0):
    y = np.arange(n) % n_classes
    x = centres(n_classes, d)[y] + np.random.default_rng(seed).normal(size=(n, d))
    return x.astype("float32"), y


def digits():
    """Half of scikit-learn's. The other half is `digits_test`."""
    x, y = load_digits(return_X_y=True)
    return (x[::2] / 16).astype("float32"), y[::2]


def digits_test():
    x, y = load_digits(return_X_y=True)
    return (x[1::2] / 16).astype("float32"), y[1::2]


def digit_reader(rate=0.003):
    return mlp(64, 10, units=[64], rate=rate)


def accuracy_of(model, x, y):
    return np.mean(model.predict_on_batch(x).argmax(axis=1) == y)


def nearest_centre(d=6, n_classes=2, single=False):
    """The weights of the linear rule that `blobs` calls for."""
    c = centres(n_classes, d)
    w, b = c.T, -(c**2).sum(axis=1) / 2
    return [w[:, 1:] - w[:, :1], b[1:] - b[:1]] if single else [w, b]


def frozen(model, loss=None, **options):
    """Compile with a learning rate of zero, so that `fit` measures the weights as they are."""
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def linear(d=6, n_classes=2, single=False, activation=None):
    weights = nearest_centre(d, n_classes, single)
    model = keras.Sequential([keras.Input((d,)), layers.Dense(len(weights[1]), activation)])
    model.set_weights(weights)
    return model


def untrained(model):
    """So that a script's epochs do not have to beat the weights that the fit begins with."""
    model.set_weights([0 * weight for weight in model.get_weights()])
    return model


def curved_weights(d=6, n_classes=2, single=False):
    """A tanh layer that bends the linear rule, and still separates `blobs`."""
    w, b = nearest_centre(d, n_classes, single)
    return [np.eye(d) / 4, np.zeros(d), 4 * w, b]


def curved(d=6, n_classes=2, single=False, activation=None, between=(), after=()):
    weights = curved_weights(d, n_classes, single)
    hidden, last = layers.Dense(d, "tanh", name="hidden"), layers.Dense(len(weights[3]), activation)
    model = keras.Sequential([keras.Input((d,)), hidden, *between, last, *after])
    hidden.set_weights(weights[:2])
    last.set_weights(weights[2:])
    return model


def trainable(d=6, n_classes=2, extra=(), seed=0, rate=0.02, **options):
    keras.utils.set_random_seed(seed)
    stack = [layers.Dense(16, "relu", name="hidden"), *(make() for make in extra)]
    model = keras.Sequential([keras.Input((d,)), *stack, layers.Dense(n_classes, "softmax")])
    optimizer = keras.optimizers.Adam(rate)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def dbc_and_risk(model, x, y=None, *, n_pairs=1000, verbose=False, **options):
    """The steps of `local_dbc`, and the risk that `assess` gives, from one reading of the data."""
    names = "layer", "from_logits", "threshold", "output", "task"
    of_model = {"layer": None} | {name: options.pop(name) for name in names if name in options}
    own = Options(model=ModelOptions(**of_model), n_pairs=n_pairs, **options)
    features = own.features(model, x, y)
    boundary = prepare_boundary(find_feature_space(features, own.model), own).measure()
    return local_result(features, boundary, *measure_risk(features, own))


def measured_in_fit(model, *data, callback=None, **fit_options):
    callback = callback or DBCCallback(**SMALL)
    model.fit(*data, callbacks=[callback], verbose=0, **fit_options)
    return callback.results[-1]


def pca_score(points):
    shares = PCA(svd_solver="full").fit(points).explained_variance_ratio_
    shares = shares[shares > 0]
    return -(shares * np.log(shares)).sum() / np.log(min(points.shape))


def explicit_points(x, result, index):
    x = x.reshape(len(x), -1).astype("float64")
    a = x[result.anchors[index]]
    return a + result.crossings[index, :, None] * (x[result.neighbors[index]] - a)


def assert_same_boundary(result, twin, atol=2e-3, same_rows=True):
    assert twin.valid_fraction > 0.5
    if same_rows:
        np.testing.assert_array_equal(result.anchors, twin.anchors)
        np.testing.assert_array_equal(result.neighbors, twin.neighbors)
    np.testing.assert_allclose(result.crossings, twin.crossings, atol=atol)
    np.testing.assert_allclose(result.scores, twin.scores, atol=atol)


def assert_twins(result, twin, atol=2e-3, same_rows=True, risk_atol=None):
    assert_same_boundary(result, twin, atol, same_rows)
    assert result.risk == pytest.approx(twin.risk, abs=risk_atol or atol)


def read_events(folder):
    """{tag: {step: value}}, through TensorBoard's own loader."""
    events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    found = {tag: events.Tensors(tag) for tag in events.Tags()["tensors"]}
    for tag, entries in found.items():
        steps = [entry.step for entry in entries]
        assert tag.startswith("dbc/") or len(set(steps)) == len(steps), f"{tag} is duplicated"
    return {t: {e.step: make_ndarray(e.tensor_proto) for e in v} for t, v in found.items()}


class SetWeights(keras.callbacks.Callback):
    """Ends each epoch on the next of `script`, so that a test dictates the curves."""

    def __init__(self, script):
        super().__init__()
        self.script = script

    def on_epoch_end(self, epoch, logs=None):
        self.model.set_weights(self.script[min(epoch, len(self.script) - 1)])


class NoEpoch(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        raise AssertionError("the error came too late")


class NoStep(keras.callbacks.Callback):
    """For a stream or an unbuilt model, which are checked only just before the first step."""

    def on_train_batch_end(self, batch, logs=None):
        raise AssertionError("the error came too late")


def assert_left_out(capsys, pattern, model, *data, **fit_options):
    """A default fit runs to its end, and one line says what it lacks. Returns its history."""
    capsys.readouterr()
    logs = model.fit(*data, epochs=2, callbacks=[DBCCallback()], verbose=0, **fit_options).history
    assert len(logs["loss"]) == 2
    printed = capsys.readouterr().out
    assert len(re.findall(f"^DBCCallback: {pattern}", printed, re.MULTILINE)) == 1, printed
    return logs


def assert_identical(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def assert_trains_the_same(make_model, make_data, callback=None, **options):
    """`make_data` gives `fit`'s positional arguments. Returns the callback's last result."""
    callback, variables = callback or DBCCallback(**SMALL), []
    for callbacks in ([], [callback]):
        keras.utils.set_random_seed(0)
        model = make_model()
        model.fit(*make_data(), epochs=2, shuffle=False, callbacks=callbacks, verbose=0, **options)
        variables.append(model.get_weights())
    assert_identical(*variables)
    return callback.results[-1]


class Spy(keras.layers.Layer):
    """Notes the batch size of each Python-level call, and can refuse large ones."""

    def __init__(self, limit=None):
        super().__init__()
        self.limit = limit
        self.note = [].append

    def call(self, x):
        self.note(x.shape[0])
        if self.limit and (x.shape[0] or 0) > self.limit:
            raise MemoryError("out of memory")
        return x

    def compute_output_shape(self, shape):
        return shape

    @property
    def calls(self):
        return self.note.__self__


def mlp(width, n_classes=2, units=(128, 128), rate=0.002, **options):
    """Large enough to memorise a few thousand rows."""
    keras.utils.set_random_seed(0)
    stack = [*(layers.Dense(n, "relu") for n in units), layers.Dense(n_classes, "softmax")]
    model = keras.Sequential([keras.Input((width,)), *stack])
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", **options)
    return model


class Stopped(NamedTuple):
    """Accuracies on a test set, as their distance below the best epoch's."""

    lost: float
    lost_at_last: float
    status: str


def stopped(model, x, y, test, epochs=30, options=None, **fit_options):
    """Train to the end, and see which epoch the stopper keeps. `options` are the callback's."""

    def accuracy():
        return np.mean(model.predict_on_batch(test[0]).argmax(axis=1) == test[1])

    curve, callback = [], DBCCallback(n_pairs=0, **options or {})
    tester = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: curve.append(accuracy()))
    callbacks = [tester, callback, DBCEarlyStopping(patience=epochs, verbose=0)]
    fit_options = {"batch_size": 128, "verbose": 0} | fit_options
    model.fit(x, y, epochs=epochs, callbacks=callbacks, **fit_options)
    return Stopped(max(curve) - accuracy(), max(curve) - curve[-1], callback.report().status)


def drawn(x, y, discrete=(False,), named=None, mask_value=None, **options):
    """The stand-ins, their features, and their rows' features. `options` are for loading."""
    stand_ins = draw_stand_ins(DataProfile(load(x, y, **options), discrete, 0, named, mask_value))
    made = stand_ins.make(np.arange(len(stand_ins.rows)))
    return stand_ins, made, stand_ins.features.take(stand_ins.rows)


class PythonSteps:
    """Counts the lines of our package that run in a block. Unlike a time, that never varies."""

    count = 0

    def __enter__(self):
        self._outer = sys.gettrace()
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *_):
        sys.settrace(self._outer)

    def _on_call(self, frame, *_):
        is_ours = frame.f_globals.get("__name__", "").startswith("keras_dbc")
        return self._on_line if is_ours else None

    def _on_line(self, *_):
        self.count += 1
        return self._on_line
