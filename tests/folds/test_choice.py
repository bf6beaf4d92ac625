"""Folds that cannot be trusted, or afforded, end and free their memory."""

import contextlib
import gc
import os

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCWarning, assess
from tests.helpers import blobs, only_on, trainable

X, Y = blobs(90)
Y[::5] = 1 - Y[::5]
anywhere = pytest.mark.any_backend


def fit(model, *callbacks, x=X, y=Y, epochs=2, **ours):
    callbacks = [*callbacks, DBCCallback(n_pairs=0, **ours)]
    return model.fit(x, y, epochs=epochs, shuffle=False, callbacks=callbacks, verbose=0).history


def with_new_head(model, is_frozen):
    body = model.get_layer("hidden")
    body.trainable = not is_frozen
    model = keras.Sequential([keras.Input((6,)), body, layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


@anywhere
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("folds", [0, "auto"])
def test_layers_that_an_earlier_fit_trained_on_these_rows_get_none(is_frozen, folds, capsys):
    model = trainable()
    fit(model, folds=folds)
    assert "cv_loss" not in fit(with_new_head(model, is_frozen), x=X[:80], y=Y[:80])
    assert "'hidden' has been trained on these rows" in capsys.readouterr().out
    assert "cv_loss" in fit(with_new_head(model, is_frozen), x=X + 1)


@anywhere
def test_folds_do_not_go_on_once_the_layer_that_they_shared_has_trained():
    model = trainable()
    for is_body_trained in (False, True):
        for layer in model.layers:
            layer.trainable = (layer.name == "hidden") == is_body_trained
        model.compile(keras.optimizers.Adam(0.02), model.loss)
        if is_body_trained:
            model.fit(X, Y, epochs=2, verbose=0)
        else:
            assert "cv_loss" in fit(model)
    assert "cv_loss" not in fit(model)


@anywhere
def test_an_output_that_the_loss_ignores_is_no_new_head():
    inputs = keras.Input((6,))
    hidden = layers.Dense(8, "relu")(inputs)
    model = keras.Model(inputs, [layers.Dense(2, "softmax")(hidden), layers.Dense(1)(hidden)])
    losses = ["sparse_categorical_crossentropy", "mse"]
    model.compile(keras.optimizers.Adam(0.05), losses, loss_weights=[1.0, 0.0])
    model.fit(X, [Y, X[:, 0]], epochs=20, verbose=0)
    assert "cv_loss" not in fit(model, y=[Y, X[:, 0]])


@anywhere
def test_weights_that_are_set_back_get_folds_again():
    model = trainable()
    start = model.get_weights()
    first = fit(model)
    model.set_weights(start)
    model.compile(keras.optimizers.Adam(0.02), model.loss, metrics=["accuracy"])
    assert fit(model)["cv_loss"] == pytest.approx(first["cv_loss"])


@anywhere
def test_freezing_a_layer_that_the_folds_trained_leaks_nothing():
    x = np.random.default_rng(0).normal(size=(90, 6)).astype("float32")
    model = trainable(extra=[lambda: layers.Dense(256, "relu")], rate=0.03)
    fit(model, x=x, epochs=40, every=40)
    for layer in model.layers[:-1]:
        layer.trainable = False
    model.compile(keras.optimizers.Adam(0.03), model.loss, metrics=["accuracy"])
    logs = fit(model, x=x, epochs=15, every=15)
    assert logs["accuracy"][-1] > 0.9
    assert max(logs["cv_accuracy"]) < 0.65


@anywhere
def test_groups_that_come_only_in_a_second_fit_end_them(capsys):
    groups = np.arange(90) // 6
    model = trainable()
    fit(model)
    assert "cv_loss" not in fit(model, groups=groups)
    assert "do not obey this fit's `groups`" in capsys.readouterr().out
    model = trainable()
    fit(model, groups=groups)
    assert "cv_loss" in fit(model, groups=groups)


class Interrupt(keras.callbacks.Callback):
    def __init__(self, n_steps):
        super().__init__()
        self.n_left = n_steps

    def on_train_batch_begin(self, batch, logs=None):
        self.n_left -= 1
        if self.n_left < 0:
            raise KeyboardInterrupt


@anywhere
@pytest.mark.filterwarnings("ignore:Training resumes")
@pytest.mark.parametrize("folds", ["auto", 3])
def test_a_backup_that_cannot_be_read_ends_them(folds, tmp_path):
    def run(*others):
        monitor = keras.callbacks.ReduceLROnPlateau("cv_loss", patience=9)
        backup = keras.callbacks.BackupAndRestore(tmp_path)
        return fit(trainable(), backup, monitor, *others, epochs=4, folds=folds)

    with pytest.raises(KeyboardInterrupt):
        run(Interrupt(7))
    os.truncate(tmp_path / "dbc_folds.npz", 200)
    with pytest.warns(DBCWarning, match="no folds, because .*backup"):
        assert np.isnan(run()["cv_loss"]).all()


@anywhere
def test_a_backup_from_within_the_first_epoch_resumes_with_folds(tmp_path):
    def run(seed, *others):
        backup = keras.callbacks.BackupAndRestore(tmp_path, save_freq=1)
        return fit(trainable(seed=seed), backup, *others)

    with contextlib.suppress(KeyboardInterrupt):
        run(0, Interrupt(2))
    assert run(1)["cv_loss"] == pytest.approx(fit(trainable(seed=0))["cv_loss"])


class Clip(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        kernel = self.model.trainable_weights[0]
        kernel.assign(keras.ops.clip(kernel, -0.1, 0.1))


class Halve(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            self.model.set_weights([weight / 2 for weight in self.model.get_weights()])


class ResetSteps(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.optimizer.iterations.assign(0)


class SwitchOptimizer(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            self.model.optimizer = keras.optimizers.SGD(0.1)


@only_on("torch")
def test_a_new_optimizer_ends_them_and_takes_none_of_their_steps():
    model = trainable()
    assert np.isnan(fit(model, SwitchOptimizer())["cv_loss"][-1])
    assert int(model.optimizer.iterations) == 3


def test_a_weight_that_a_callback_sets_after_validation_is_followed():
    class Gate(layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight((), "ones", trainable=False)

        def call(self, x):
            return self.gain * x

    gate = Gate()
    model = keras.Sequential([keras.Input((6,)), layers.Dense(2), gate, layers.Softmax()])
    model.compile("adam", "sparse_categorical_crossentropy")
    closing = keras.callbacks.Callback()
    closing.on_test_end = lambda logs: gate.gain.assign(0)
    callbacks = [closing, DBCCallback(folds=2, n_pairs=0)]
    logs = model.fit(X, Y, 45, 2, 0, callbacks, validation_data=(X[:9] + 1, Y[:9])).history
    assert logs["cv_loss"][-1] == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    "change", [Clip, pytest.param(Halve, marks=anywhere), pytest.param(ResetSteps, marks=anywhere)]
)
def test_a_callback_that_changes_what_training_learns_ends_them(change, capsys):
    model = trainable()
    callbacks = [DBCCallback(n_pairs=0), change()]
    logs = model.fit(X, Y, epochs=2, callbacks=callbacks, verbose=0).history
    assert np.isnan(logs["cv_loss"][-1])
    assert "cannot follow" in capsys.readouterr().out
    assert assess(model).source is None


def wide():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6,)), layers.Dense(777), layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


@only_on("jax")
def test_ended_folds_free_the_device():
    import jax

    counts = []

    def count(*_):
        gc.collect()
        counts.append(sum(array.shape[-2:] == (6, 777) for array in jax.live_arrays()))

    fit(wide(), Halve(), keras.callbacks.LambdaCallback(on_epoch_begin=count), epochs=3)
    assert counts[1] >= 5 * 3
    assert counts[2] < 2 * 3  # The model has a kernel and Adam's two slots.


@only_on("jax")
def test_on_an_accelerator_their_weights_stay_there(as_on_a_gpu, monkeypatch):
    import jax

    reads = []

    def counting(convert):
        def counted(value, *args, **kwargs):
            if isinstance(value, jax.Array | keras.Variable) and value.shape[-2:] == (6, 777):
                reads[-1] += 1
            return convert(value, *args, **kwargs)

        return counted

    as_on_a_gpu()
    reads.append(0)
    for name in ("array", "asarray"):
        monkeypatch.setattr(np, name, counting(getattr(np, name)))
    next_epoch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: reads.append(0))
    callbacks = [DBCCallback(n_pairs=0, folds=5), next_epoch]
    wide().fit(X, Y, epochs=3, callbacks=callbacks, verbose=0)
    assert reads[2] <= 2


@anywhere
@pytest.mark.parametrize(("dtype", "has_folds"), [("uint8", True), ("float32", False)])
def test_auto_counts_the_rows_real_bytes(dtype, has_folds, budget):
    x = np.random.default_rng(0).integers(200, size=(200, 600)).astype(dtype)
    budget(sample=2 * 200 * 600)
    stack = [layers.Rescaling(1 / 255), layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((600,)), *stack])
    model.compile("adam", "sparse_categorical_crossentropy")
    assert ("cv_loss" in fit(model, x=x, y=x[:, 0] > 100, epochs=1)) == has_folds


@only_on("torch")
@pytest.mark.parametrize(("seed", "has_folds"), [(None, True), (1, False)])
def test_auto_counts_the_way_that_will_really_run(seed, has_folds):
    """A layer with a seed of its own makes a generator in Python, so its step is not recorded."""
    model = trainable(extra=[lambda: layers.Dropout(0.2, seed=seed)])
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model, "stop_training", True)
    )
    assert ("cv_loss" in fit(model, stop, epochs=100_000)) == has_folds
