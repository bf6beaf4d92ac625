"""Fits that Keras runs must run with the default callbacks too, and say nothing made up."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess, local_dbc, suspect_labels
from tests.helpers import assert_trains_the_same, blobs, digits, only_on, trainable

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4400, 5)).astype("float32")
NOISE = RNG.normal(size=X.shape).astype("float32")
IS_UNKNOWN = RNG.random(X.shape) < 0.3


def dense(width, loss, activation=None, **options):
    keras.utils.set_random_seed(0)
    stack = [keras.Input((5,)), layers.Dense(8, "relu"), layers.Dense(width, activation)]
    model = keras.Sequential(stack)
    model.compile(keras.optimizers.Adam(0.02), loss, **options)
    return model


def known_tags_only(y, outputs):
    return ops.mean(ops.where(y < 0, 0.0, ops.binary_crossentropy(ops.relu(y), outputs)), axis=1)


def known_numbers_only(y, outputs):
    is_known = ~ops.isnan(y)
    return ops.mean(ops.where(is_known, ops.square(ops.nan_to_num(y) - outputs), 0.0), axis=1)


def three_quantiles(y, outputs):
    levels = ops.convert_to_tensor([0.2, 0.5, 0.8])
    return ops.mean((y - outputs) * (levels - ops.cast(y < outputs, "float32")), axis=1)


def normal_likelihood(y, outputs):
    mean, log_scale = ops.split(outputs, 2, axis=1)
    return ops.mean(log_scale + ops.square((y - mean) / ops.exp(log_scale)) / 2, axis=1)


OPAQUE = {
    known_tags_only: (5, "sigmoid", np.where(IS_UNKNOWN, -1, X + NOISE > 0)),
    known_numbers_only: (5, None, np.where(IS_UNKNOWN, np.nan, X + NOISE)),
    three_quantiles: (3, None, (X + NOISE)[:, :1]),
    normal_likelihood: (2, None, (X + NOISE)[:, :1]),
}


@pytest.mark.any_backend
@pytest.mark.parametrize("loss", OPAQUE)
def test_opaque_targets_get_an_interval_for_their_loss_and_nothing_more(loss, capsys):
    width, activation, y = OPAQUE[loss]
    y = y.astype("float32")
    model, callback = dense(width, loss, activation), DBCCallback()
    callbacks = [callback, DBCEarlyStopping(verbose=0)]
    logs = model.fit(X[:400], y[:400], epochs=12, callbacks=callbacks, verbose=0).history
    assert set(logs) == {"loss", "cv_loss", "held_out_error"}
    (line,) = capsys.readouterr().out.splitlines()
    assert "no risk and no boundary, because the targets are opaque" in line
    found = callback.report().assessment
    low, high = found.intervals["loss"]
    assert low - 0.03 < model.evaluate(X[400:], y[400:], 4000, verbose=0) < high + 0.03
    assert np.isnan(found.accuracy)
    assert assess(model, X[:400], y[:400]).metrics == found.metrics
    for function in (local_dbc, suspect_labels):
        with pytest.raises(ValueError, match="opaque"):
            function(model, X[:400], y[:400])


def test_a_tagger_whose_own_loss_skips_the_padding_gets_its_loss():
    def without_padding(tags, outputs):
        each = ops.sparse_categorical_crossentropy(tags, outputs)
        return ops.sum(ops.where(tags == 0, 0.0, each)) / ops.sum(ops.sign(tags))

    words = RNG.integers(1, 30, (100, 6)) * (np.arange(6) < RNG.integers(3, 7, (100, 1)))
    model = keras.Sequential(
        [keras.Input((6,)), layers.Embedding(30, 4), layers.Dense(3, "softmax")]
    )
    model.compile("adam", without_padding)
    callback = DBCCallback()
    logs = model.fit(words, np.sign(words) * (1 + words % 2), callbacks=[callback], verbose=0)
    assert logs.history["cv_loss"] == pytest.approx([np.log(3)], abs=0.05)
    assert np.isnan(callback.report().assessment.accuracy)


@pytest.mark.any_backend
@pytest.mark.parametrize("shape", [(64,), (8, 8)])
@pytest.mark.parametrize("is_grey", [True, False])
def test_an_autoencoder_has_an_accuracy_only_on_black_and_white(shape, is_grey):
    x = digits()[0][:150].reshape(-1, *shape)
    x = x if is_grey else x.round()
    stack = [layers.Flatten(), layers.Dense(64, "sigmoid"), layers.Reshape(shape)]
    model = keras.Sequential([keras.Input(shape), *stack])
    model.compile("adam", "binary_crossentropy")
    callback = DBCCallback(n_pairs=0)
    model.fit(x, x, callbacks=[callback], verbose=0)
    assert ("accuracy" in callback.report().assessment.sentence) != is_grey


def focal(y, outputs):
    right = ops.take_along_axis(ops.softmax(outputs), ops.cast(y, "int32")[:, None], axis=1)[:, 0]
    return -ops.square(1 - right) * ops.log(right)


def pairs_of_rows(y, outputs):
    distances = ops.sum(ops.square(outputs[:, None] - outputs), axis=2)
    return ops.mean(ops.where(y[:, None] == y, distances, ops.relu(1 - distances)), axis=1)


def ranking(y, outputs):
    return ops.mean(ops.relu(y - ops.transpose(y)) * ops.softplus(ops.transpose(outputs) - outputs))


def root_mean_square(y, outputs):
    return ops.sqrt(ops.mean(ops.square(y - outputs)) + 1e-9)


def logistic(y, outputs):
    return ops.softplus(outputs) - y * outputs


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("loss", "width", "y", "expected"),
    [
        (focal, 5, X.argmax(axis=1), "classes"),
        (pairs_of_rows, 5, X.argmax(axis=1), "opaque"),
        (logistic, 1, X[:, 0] > 0, "classes"),
        (logistic, 5, X > 0, "classes"),
        (ranking, 1, X[:, 0] > 0, "opaque"),
        (ranking, 1, X[:, 0], "opaque"),
        (root_mean_square, 1, X[:, 0], "numbers"),
        (root_mean_square, 1, X.argmax(axis=1), "numbers"),
    ],
)
def test_a_loss_of_ones_own_is_told_by_what_it_rewards(loss, width, y, expected):
    logs = dense(width, loss).fit(X[:300], y[:300], callbacks=[DBCCallback(folds=0)], verbose=0)
    assert ("dbc_risk" in logs.history) == (expected == "classes")
    assert ("dbc" in logs.history) == (expected != "opaque")


@pytest.mark.any_backend
def test_task_overrules_the_loss_or_is_refused_before_any_step():
    y = X[:300].argmax(axis=1)

    def keys(loss, task, y=y):
        callbacks = [DBCCallback(n_pairs=0, task=task)]
        return set(dense(5, loss).fit(X[:300], y, callbacks=callbacks, verbose=0).history)

    assert keys(pairs_of_rows, "classes") == {"loss", "cv_loss", "held_out_error", "dbc_risk"}
    assert keys(focal, "opaque") == {"loss", "cv_loss", "held_out_error"}
    with pytest.raises(ValueError, match="outside 0 to 1"):
        keys(known_tags_only, "tags", OPAQUE[known_tags_only][2][:300])
    with pytest.raises(ValueError, match="`task` must be"):
        DBCCallback(task="regression")


@pytest.mark.any_backend
def test_with_no_signal_the_stopper_warns_once_and_lets_training_run(capsys):
    model = keras.Sequential([keras.Input((5, 1), batch_size=20), layers.GRU(2, stateful=True)])
    model.compile("adam", "mse")
    callbacks = [DBCCallback(), DBCEarlyStopping(verbose=0)]
    with pytest.warns(DBCWarning, match="no signal") as caught:
        logs = model.fit(X[:40, :, None], X[:40, :2], 20, 3, callbacks=callbacks, verbose=0).history
    assert sum(warning.category is DBCWarning for warning in caught) == 1
    assert {key: len(values) for key, values in logs.items()} == {"loss": 3}
    (line,) = capsys.readouterr().out.splitlines()
    assert "is a stateful RNN" in line


def test_a_shuffled_data_set_is_not_read_before_the_first_step_and_gives_the_same_weights():
    import tensorflow as tf

    n_read = tf.Variable(0)
    reads = []

    def count(x, y):
        n_read.assign_add(1)
        return x, y

    def make():
        n_read.assign(0)
        return (
            tf.data.Dataset.from_tensor_slices(blobs()).shuffle(120, seed=1).batch(8).map(count),
        )

    note = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: reads.append(int(n_read)))
    trainable().fit(*make(), callbacks=[DBCCallback(), note], verbose=0)
    assert reads[0] < 15  # which is one pass. Keras's own look at the data is prefetched.
    assert np.isfinite(assert_trains_the_same(trainable, make).mean)


@only_on("tensorflow")
@pytest.mark.parametrize("hook", ["on_train_begin", "on_epoch_begin", "on_train_batch_begin"])
def test_a_layer_may_be_unfrozen_up_to_the_first_step(hook):
    model = trainable()
    model.layers[0].trainable = False
    before = model.get_weights()[0]
    unfreeze = {hook: lambda *_, **__: setattr(model.layers[0], "trainable", True)}
    callbacks = [DBCCallback(n_pairs=0), keras.callbacks.LambdaCallback(**unfreeze)]
    logs = model.fit(*blobs(), epochs=2, callbacks=callbacks, verbose=0).history
    assert (model.get_weights()[0] != before).any()
    assert np.isfinite(logs["cv_loss"]).all()


@only_on("torch")
def test_folds_that_find_no_memory_are_left_out_alone(monkeypatch, capsys):
    import torch

    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("keras_dbc.backends.torch_copies.BackendCopies.__init__", full)
    logs = trainable().fit(*blobs(), epochs=2, callbacks=[DBCCallback()], verbose=0).history
    assert "cv_loss" not in logs
    assert np.isfinite([logs["dbc"], logs["dbc_risk"]]).all()
    assert "no folds, because of an error (OutOfMemoryError" in capsys.readouterr().out


@only_on("torch")
def test_folds_of_a_model_with_attention_show_no_warning_of_torchs():
    inputs = keras.Input((5, 1))
    attended = layers.Flatten()(layers.MultiHeadAttention(1, 2)(inputs, inputs))
    model = keras.Model(inputs, layers.Dense(1)(attended))
    model.compile("adam", "mse")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        logs = model.fit(X[:50, :, None], X[:50, 0], callbacks=[DBCCallback(n_pairs=0)], verbose=0)
    assert "cv_loss" in logs.history
    assert not [warning for warning in caught if "batching rule" in str(warning.message)]


@pytest.mark.any_backend
def test_a_splitter_gets_the_targets_themselves():
    class Halves:
        def split(self, x, y, groups):
            self.y = y
            yield np.argsort(y)[::2], np.argsort(y)[1::2]

    splitter = Halves()
    callbacks = [DBCCallback(folds=splitter, n_pairs=0)]
    dense(1, "mse").fit(X[:60], X[:60, 0], callbacks=callbacks, verbose=0)
    np.testing.assert_array_equal(splitter.y, X[:60, 0])


@only_on("torch")
def test_folds_leave_alone_a_variable_that_the_optimizer_does_not_list():
    def build():
        model = trainable()
        model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Nadam()), model.loss)
        return model

    assert_trains_the_same(build, lambda: blobs(120))
