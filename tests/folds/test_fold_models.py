"""Folds against plain Keras fits on the same batches."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback
from keras_dbc.folds.fold_models import FoldModels
from keras_dbc.folds.memory import last_record
from tests.helpers import BACKEND, assert_identical, blobs, only_on

X, Y = blobs(60, n_classes=3)
RNG = np.random.default_rng(0)
SPARSE = "sparse_categorical_crossentropy"
EPOCHS = 2


def stack(*hidden, shape=(6,), optimizer=None, loss=SPARSE, last=None, metrics=("accuracy",)):
    keras.utils.set_random_seed(0)
    made = [make() for make in hidden]
    last = last() if last else layers.Dense(3, "softmax", dtype="float32")
    model = keras.Sequential([keras.Input(shape), *made, last])
    model.compile(
        optimizer() if optimizer else keras.optimizers.Adam(0.03), loss, metrics=[*metrics]
    )
    return model


def dense(**options):
    return lambda: layers.Dense(8, "tanh", **options)


class Warming(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        self.model.optimizer.learning_rate = 0.02 * (1 + batch)


class KeepWeights(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.weights = self.model.get_weights()


class Penalised(keras.Model):
    def __init__(self):
        super().__init__()
        self.last = layers.Dense(3, "softmax")
        self.last.build((None, 6))

    def call(self, x):
        return self.last(x)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, sample_weight) + ops.sum(self.last.kernel**2)


def penalised():
    keras.utils.set_random_seed(0)
    model = Penalised()
    model(X[:1])
    model.compile(keras.optimizers.SGD(0.1), SPARSE, metrics=["accuracy"])
    return model


def two_outputs():
    keras.utils.set_random_seed(0)
    inputs = keras.Input((6,))
    hidden = layers.Dense(8, "tanh")(inputs)
    outputs = [
        layers.Dense(3, "softmax", name="kind")(hidden),
        layers.Dense(1, name="size")(hidden),
    ]
    model = keras.Model(inputs, outputs)
    losses = {"kind": SPARSE, "size": "mse"}
    metrics = {"kind": ["accuracy"], "size": ["mae"]}
    model.compile("adam", losses, loss_weights={"kind": 1, "size": 0.1}, metrics=metrics)
    return model


TOKENS = RNG.integers(1, 9, (60, 5)) * (np.arange(5) < RNG.integers(2, 6, (60, 1)))
PIXELS = RNG.random((60, 4, 4, 2)).astype("float32")


TEXTS = np.array([" ".join("abcdefghi"[token] for token in row) for row in TOKENS], object)


def text_model():
    keras.utils.set_random_seed(0)
    words = layers.TextVectorization(vocabulary=[*"abcdefghi"], output_mode="count")
    model = keras.Sequential([keras.Input((), dtype="string"), words, layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.03), SPARSE, metrics=["accuracy"])
    return model


def case(make, x=X, y=Y, callbacks=list, marks=(), **options):
    return pytest.param(make, x, y, callbacks, options, marks=marks)


slow = pytest.mark.slow
CASES = {
    "normalised, regularised and weighted by class": case(
        lambda: stack(dense(kernel_regularizer="l2"), layers.BatchNormalization),
        class_weight={0: 1, 1: 3, 2: 0.5},
        callbacks=lambda: [keras.callbacks.LearningRateScheduler(lambda epoch: 0.05 / (1 + epoch))],
    ),
    "averaged weights, a schedule and sample weights": case(
        lambda: stack(
            dense(),
            optimizer=lambda: keras.optimizers.AdamW(
                keras.optimizers.schedules.CosineDecay(0.05, 6), use_ema=True, ema_momentum=0.5
            ),
        ),
        sample_weight=RNG.random(60),
    ),
    "a frozen backbone, dropout and a rate for each step": case(
        lambda: stack(
            dense(trainable=False),
            lambda: layers.Dropout(0.3, seed=1),
            optimizer=lambda: keras.optimizers.SGD(0.1, momentum=0.9, clipnorm=1),
        ),
        callbacks=lambda: [Warming()],
    ),
    "masked tags": case(
        lambda: stack(lambda: layers.Embedding(9, 4, mask_zero=True), shape=(5,)),
        TOKENS,
        TOKENS % 3,
    ),
    "raw text": case(text_model, TEXTS, marks=only_on("tensorflow")),
    "two outputs": case(two_outputs, y={"kind": Y, "size": 10 * X[:, 0]}),
    "numbers": case(
        lambda: stack(dense(), last=lambda: layers.Dense(2), loss="mse", metrics=["mae"]),
        y=100 * X[:, :2],
        marks=slow,
    ),
    "pixels with an ignored class": case(
        lambda: stack(
            lambda: layers.Conv2D(4, 3, padding="same"),
            shape=(4, 4, 2),
            last=lambda: layers.Dense(3),  # PyTorch cannot train this on one thread with a softmax.
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1),
        ),
        PIXELS,
        (4 * PIXELS[..., 0]).astype(int) - 1,
        marks=slow,
    ),
    "its own loss": case(penalised, marks=slow),
    "accumulated gradients": case(
        lambda: stack(
            optimizer=lambda: keras.optimizers.RMSprop(0.02, gradient_accumulation_steps=2)
        ),
        marks=slow,
    ),
    "mixed precision": case(
        lambda: stack(
            dense(dtype="mixed_float16"),
            optimizer=lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1)),
        ),
        marks=slow,
    ),
}


def rows_of(values, rows):
    return keras.tree.map_structure(lambda leaf: leaf[rows], values)


def assert_as_plain_fits(monkeypatch, make, x, y, callbacks=list, options=None):
    options = dict(options or {})
    batches = []
    draw = FoldModels.batches
    train = FoldModels.train_epoch

    def noting(models, epoch, rates):
        batches.append(draw(models, epoch))
        train(models, epoch, rates)

    monkeypatch.setattr(FoldModels, "train_epoch", noting)
    model = make()
    ours = [DBCCallback(folds=2, n_pairs=0), *callbacks()]
    logs = model.fit(
        x, y, epochs=EPOCHS, batch_size=20, callbacks=ours, verbose=0, **options
    ).history
    record = last_record(model)
    weights = options.pop("sample_weight", None)
    predictions = []
    scores = []
    for index, fold in enumerate(record.splits.folds):
        plain = make()
        keep = KeepWeights()
        for epoch, own in enumerate(batches):
            rows = own[index].ravel()
            if epoch:  # a fit ends by swapping in any averaged weights, and an epoch does not
                plain.set_weights(keep.weights)
            plain.fit(
                x[rows],
                rows_of(y, rows),
                sample_weight=None if weights is None else weights[rows],
                batch_size=own.shape[2],
                initial_epoch=epoch,
                epochs=epoch + 1,
                shuffle=False,
                callbacks=[*callbacks(), keep],
                verbose=0,
                **options,
            )
        held = fold.held_out
        predictions.append(plain.predict_on_batch(x[held]))
        held_weights = None if weights is None else weights[held]
        scores.append(
            plain.test_on_batch(x[held], rows_of(y, held), held_weights, return_dict=True)
        )
    expected = keras.tree.map_structure(lambda *parts: np.concatenate(parts), *predictions)
    held_out = record.moments[EPOCHS - 1].held_out
    outputs = held_out.leaves[: held_out.layout.n_outputs]
    for own, theirs in zip(outputs, keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(own, theirs, atol=2e-3)
    assert {key for key in logs if key.startswith("cv_")} == {f"cv_{key}" for key in scores[0]}
    for key in scores[0]:
        # Folds have unlike numbers of real positions, which pooling counts alike.
        tolerance = 0.02 if x is TOKENS or x is PIXELS else 1e-3
        mean = np.mean([score[key] for score in scores])
        assert logs[f"cv_{key}"][-1] == pytest.approx(mean, rel=tolerance, abs=tolerance / 4), key


@pytest.mark.parametrize(("make", "x", "y", "callbacks", "options"), CASES.values(), ids=CASES)
def test_held_out_predictions_are_those_of_plain_fits(make, x, y, callbacks, options, monkeypatch):
    assert_as_plain_fits(monkeypatch, make, x, y, callbacks, options)


class DoubleStep(keras.Sequential):
    def train_step(self, *state_and_data):
        if BACKEND == "jax":
            state, data = state_and_data
            return super().train_step(super().train_step(state, data)[1], data)
        super().train_step(*state_and_data)
        return super().train_step(*state_and_data)


def double_step():
    keras.utils.set_random_seed(0)
    model = DoubleStep([keras.Input((6,)), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.03), SPARSE)
    return model


@only_on("tensorflow", "jax")
def test_a_compiled_train_step_of_the_users_is_copied(monkeypatch):
    assert_as_plain_fits(monkeypatch, double_step, X, Y)


def test_a_step_that_cannot_be_copied_gets_no_folds_and_says_why(capsys):
    model = double_step()
    model.second_optimizer = None if BACKEND == "torch" else keras.optimizers.SGD()
    with pytest.raises(ValueError, match=r"no folds, because .*(train_step|second optimizer)"):
        model.fit(X, Y, callbacks=[DBCCallback(folds=3)], verbose=0)
    assert "cv_loss" not in model.fit(X, Y, callbacks=[DBCCallback(n_pairs=0)], verbose=0).history
    assert "no folds, because" in capsys.readouterr().out


@only_on("torch")
def test_a_wrapped_module_is_copied_with_its_buffers(monkeypatch):
    import torch

    def wrapped():
        module = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.BatchNorm1d(8))
        return layers.TorchModuleWrapper(module, output_shape=(None, 8))

    assert_as_plain_fits(monkeypatch, lambda: stack(wrapped), X, Y)


def test_the_users_fit_is_untouched():
    ends = []
    for folds in (0, 3):
        noise = [lambda: layers.Dropout(0.3), layers.BatchNormalization]
        model = stack(dense(), *noise)
        callbacks = [DBCCallback(folds=folds, n_pairs=0)] * bool(folds)
        logs = model.fit(X, Y, epochs=2, shuffle=False, callbacks=callbacks, verbose=0).history
        variables = *model.variables, *model.optimizer.variables
        ends.append([logs["loss"], logs["accuracy"], *map(ops.convert_to_numpy, variables)])
    assert_identical(*ends)


@pytest.mark.any_backend
def test_on_random_labels_they_are_at_chance():
    x = RNG.normal(size=(300, 6)).astype("float32")
    model = stack(lambda: layers.Dense(128, "relu"), lambda: layers.Dense(128, "relu"))
    model.optimizer.learning_rate = 0.01
    callbacks = [DBCCallback(n_pairs=0, every=40)]
    logs = model.fit(x, np.arange(300) % 3, epochs=40, callbacks=callbacks, verbose=0).history
    assert logs["accuracy"][-1] > 0.85
    assert logs["cv_accuracy"][-1] == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.any_backend
def test_predictions_that_would_not_fit_are_scored_in_parts(budget):
    make, x, y, *_ = CASES["masked tags"].values
    budget(predictions=2000, step=1)
    model = make()
    in_parts = model.fit(x, y, callbacks=[DBCCallback(folds=2)], verbose=0, batch_size=8).history
    assert last_record(model).moments[0].held_out.share <= 0.5
    budget(predictions=2**26)
    whole = make().fit(x, y, callbacks=[DBCCallback(folds=2)], verbose=0, batch_size=8).history
    assert in_parts["cv_accuracy"] == pytest.approx(whole["cv_accuracy"], abs=1e-6)
    assert in_parts["cv_loss"] == pytest.approx(whole["cv_loss"], rel=0.01)
