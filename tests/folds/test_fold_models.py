"""Folds against plain Keras fits on the same batches."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import stats

from keras_dbc import DBCCallback, DBCWarning, assess
from keras_dbc.folds.memory import last_record
from tests.folds.by_hand import BATCH_SIZE, assert_scores, in_order, plain_folds, take, two_folds
from tests.helpers import BACKEND, assert_identical, blobs, only_on
from tests.programs.steps import TRAIN_STEPS

X, Y = blobs(60, n_classes=3)
Y[::7] = 0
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


class Penalty(layers.Layer):
    """Summed over the batch. Its two weights are for callbacks to anneal."""

    def __init__(self):
        super().__init__(name="penalty")
        self.factor = 1.0
        self.beta = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, hidden):
        self.add_loss(0.01 * self.factor * self.beta * ops.sum(hidden**2))
        return hidden


class Anneal(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.model.get_layer("penalty").beta.assign(epoch)


class AnnealEachStep(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        beta = self.model.get_layer("penalty").beta
        beta.assign(beta + 0.3)


class Scale(layers.Layer):
    factor = 1.0

    def call(self, x, training=False):
        return x * self.factor if training else x


def set_factor(epochs):
    class SetFactor(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch in epochs:
                self.model.layers[0].factor = 0.2

    return lambda: [SetFactor()]


class WithoutTraining(keras.Model):
    def __init__(self):
        super().__init__()
        self.drop = layers.Dropout(0.9)
        self.last = layers.Dense(3, "softmax")

    def call(self, x):
        return self.last(self.drop(x))


class OwnSteps(keras.Sequential):
    train_step = TRAIN_STEPS[BACKEND]

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        return super().compute_metrics(x, y, y_pred, sample_weight) | {"size": ops.max(x)}


def compiled(make, optimizer=lambda: keras.optimizers.Adam(0.03), **options):
    def made():
        keras.utils.set_random_seed(0)
        model = make()
        model(X[:1])
        model.compile(optimizer(), SPARSE, **options)
        return model

    return made


def by_layer():
    rates = {".*head/.*": keras.optimizers.Adam(0.1)}
    optimizers = keras.optimizers.OptimizerMap(keras.optimizers.SGD(0.01), rates)
    return keras.optimizers.MultiOptimizer(optimizers)


class OneCycle(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return np.interp(ops.convert_to_numpy(step), [0, 3, 6], [1e-5, 0.1, 1e-5])


class MeanOutput(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_pred[:, 0])

    def result(self):
        return {"first_share": super().result()}


def partial_likelihood(events, log_hazards):
    """Cox's. The rows come longest-lived first, so those at risk are the ones so far."""
    at_risk = ops.log(ops.cumsum(ops.exp(log_hazards[:, 0])))
    return ops.sum(events[:, 0] * (at_risk - log_hazards[:, 0])) / (1 + ops.sum(events))


class StaticReshape(layers.Layer):
    def call(self, x):
        return ops.reshape(x, (x.shape[0], 6))

    def compute_output_shape(self, shape):
        return shape


def case(make, x=X, y=Y, callbacks=list, marks=(), **options):
    return pytest.param(make, x, y, callbacks, options, marks=marks)


slow = pytest.mark.slow
anywhere = pytest.mark.any_backend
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
    "a frozen backbone and a rate for each step": case(
        lambda: stack(
            dense(trainable=False),
            layers.BatchNormalization,
            optimizer=lambda: keras.optimizers.SGD(0.1, momentum=0.9, clipnorm=1),
        ),
        callbacks=lambda: [Warming()],
    ),
    "masked tags": case(
        lambda: stack(lambda: layers.Embedding(9, 4, mask_zero=True), shape=(5,)),
        TOKENS,
        TOKENS % 3,
    ),
    "a summed loss, and a metric that gives a dict": case(
        lambda: stack(
            loss=keras.losses.SparseCategoricalCrossentropy(reduction="sum"), metrics=[MeanOutput()]
        ),
        marks=anywhere,
    ),
    "a summed penalty that is off at first": case(
        lambda: stack(dense(), Penalty), callbacks=lambda: [Anneal()]
    ),
    "a penalty that grows after each step": case(
        lambda: stack(dense(), Penalty), callbacks=lambda: [AnnealEachStep()], marks=slow
    ),
    "an attribute that is set before the first step": case(
        lambda: stack(Scale), callbacks=set_factor([0]), marks=slow
    ),
    "an attribute that is set later": case(
        lambda: stack(Scale), callbacks=set_factor([1]), marks=only_on("torch")
    ),
    "a call without training": case(compiled(WithoutTraining), marks=anywhere),
    "its own steps and an annealed weight": case(
        compiled(lambda: OwnSteps([dense()(), Penalty(), layers.Dense(3, "softmax")])),
        callbacks=lambda: [Anneal()],
    ),
    "an optimizer for each layer": case(
        lambda: stack(
            dense(), last=lambda: layers.Dense(3, "softmax", name="head"), optimizer=by_layer
        ),
        marks=[
            slow,
            pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason=""),
        ],
    ),
    "a schedule in NumPy": case(
        lambda: stack(optimizer=lambda: keras.optimizers.Adam(OneCycle())), marks=only_on("torch")
    ),
    "a loss that reads its rows' order": case(
        lambda: stack(last=lambda: layers.Dense(1), loss=partial_likelihood, metrics=()),
        y=(X[:, :1] > 0).astype("float32"),
        marks=anywhere,
    ),
    "eager steps": case(
        compiled(lambda: keras.Sequential([layers.Dense(3, "softmax")]), run_eagerly=True),
        marks=slow,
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


def assert_as_plain_fits(make, x, y, callbacks=list, options=None, epochs=EPOCHS):
    options = dict(options or {})
    model = make()
    listed = [two_folds(), *callbacks()]
    logs = model.fit(x, y, BATCH_SIZE, epochs, 0, listed, shuffle=False, **options).history
    found = assess(model)
    data = (x, y, options.pop("sample_weight")) if "sample_weight" in options else (x, y)
    by_epoch = [in_order(len(x))] * epochs
    plain = list(
        plain_folds(make, lambda r: take(data, r), by_epoch, found.fold_of, callbacks, **options)
    )
    assert_scores(logs, found, [scores for _, scores in plain])
    for fold, (own, _) in enumerate(plain):
        rows = found.fold_of == fold
        expected = keras.tree.flatten(own.predict_on_batch(x[rows]))
        for outputs, theirs in zip(keras.tree.flatten(found.predictions), expected, strict=True):
            np.testing.assert_allclose(outputs[rows], theirs, atol=2e-3)


@pytest.mark.parametrize(("make", "x", "y", "callbacks", "options"), CASES.values(), ids=CASES)
def test_scores_and_predictions_are_those_of_plain_fits(make, x, y, callbacks, options):
    assert_as_plain_fits(make, x, y, callbacks, options)


@only_on("tensorflow", "jax")
def test_a_traced_step_keeps_the_attributes_of_its_first_batch():
    def cv_loss(callbacks):
        model = stack(Scale)
        listed = [two_folds(), *callbacks]
        options = {"batch_size": 25, "steps_per_epoch": 1, "shuffle": False, "verbose": 0}
        return model.fit(X, Y, epochs=2, callbacks=listed, **options).history["cv_loss"]

    assert cv_loss(set_factor([1])()) == cv_loss([]) != cv_loss(set_factor([0])())


@only_on("tensorflow")
def test_a_layer_that_needs_a_fixed_batch_size_gets_a_program_for_each():
    def cv_loss(*first):
        logs = stack(*first).fit(X, Y, 20, 2, 0, [two_folds()], shuffle=False).history
        return logs["cv_loss"]

    assert cv_loss(StaticReshape) == pytest.approx(cv_loss(), rel=1e-5)


def test_a_step_that_cannot_be_copied_gets_no_folds_and_says_why(capsys):
    model = stack()
    model.second_optimizer = keras.optimizers.SGD()
    with pytest.raises(ValueError, match=r"no folds, because .*second optimizer"):
        model.fit(X, Y, callbacks=[DBCCallback(folds=3)], verbose=0)
    assert "cv_loss" not in model.fit(X, Y, callbacks=[DBCCallback(n_pairs=0)], verbose=0).history
    assert "no folds, because" in capsys.readouterr().out


@only_on("torch")
@pytest.mark.parametrize("kind", ["tensor", "list", "new tensor"])
def test_a_step_with_state_of_its_own_gets_no_folds_and_keeps_that_state(kind):
    import torch

    class Counting(keras.Sequential):
        def train_step(self, data):
            if kind == "tensor":
                self.total += 1
            elif kind == "list":
                self.total.append(1)
            else:
                self.total = self.total + 1
            return super().train_step(data)

    model = compiled(lambda: Counting([layers.Dense(3, "softmax")]))()
    model.total = [] if kind == "list" else torch.zeros(1)
    with pytest.warns(DBCWarning, match="no folds, because .*copies would not get"):
        model.fit(X, Y, 20, 2, 0, [two_folds()])
    assert sum(model.total) == 6


@only_on("torch")
@pytest.mark.parametrize("is_read", [False, True])
def test_a_tensor_in_a_layers_attribute_stays_the_users(is_read):
    class Centre(layers.Layer):
        def build(self, shape):
            self.mean = ops.zeros(shape[-1])

        def compute_output_shape(self, shape):
            return shape

        def call(self, x, training=False):
            if training:
                self.mean = ops.mean(x.detach(), 0) + (self.mean / 2 if is_read else 0)
            return x - self.mean if is_read else x

    plain, ours = (stack(dense(), Centre) for _ in range(2))
    plain.fit(X, Y, 20, 2, 0, shuffle=False)
    logs = ours.fit(X, Y, 20, 2, 0, [DBCCallback(n_pairs=0)], shuffle=False).history
    assert ("cv_loss" in logs) != is_read
    for expected, found in zip(plain.get_weights(), ours.get_weights(), strict=True):
        np.testing.assert_array_equal(found, expected)


@only_on("tensorflow")
def test_a_loss_that_only_the_training_step_knows_is_not_scored(capsys):
    class HandTrained(keras.Sequential):
        def train_step(self, batch):
            import tensorflow as tf

            with tf.GradientTape() as tape:
                error = ops.mean((self(batch[0]) - batch[1]) ** 2)
            self.optimizer.apply(tape.gradient(error, self.weights), self.weights)
            return {"loss": error}

    model = HandTrained([keras.Input((6,)), layers.Dense(1)])
    model.compile("adam")
    logs = model.fit(X, X[:, :1], callbacks=[DBCCallback(n_pairs=0)], verbose=0).history
    assert "cv_loss" not in logs
    assert "No loss to compute" in capsys.readouterr().out


@only_on("torch")
def test_a_wrapped_module_is_copied_with_its_buffers():
    import torch

    def wrapped():
        module = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.BatchNorm1d(8))
        return layers.TorchModuleWrapper(module, output_shape=(None, 8))

    assert_as_plain_fits(lambda: stack(wrapped), X, Y)


@only_on("torch")
def test_a_recording_that_python_has_outdated_is_made_again():
    factors = [1.0]

    class Scaled(layers.Layer):
        def call(self, x):
            return factors[-1] * x

    def callbacks():
        change = lambda epoch, _: factors.append(1 / (1 + 4 * epoch))  # noqa: E731
        return [keras.callbacks.LambdaCallback(on_epoch_begin=change)]

    assert_as_plain_fits(lambda: stack(Scaled), X, Y, callbacks, epochs=3)


@pytest.mark.any_backend
def test_no_loss_is_given_more_than_a_batch_of_each_folds_rows():
    sizes = []

    def ranking_loss(y_true, y_pred):
        sizes.append(y_pred.shape[0] or 0)
        signs = ops.sign(y_true - ops.transpose(y_true))
        return ops.mean(ops.softplus(-signs * (y_pred - ops.transpose(y_pred))))

    x = RNG.normal(size=(3000, 6)).astype("float32")
    model = stack(last=lambda: layers.Dense(1), loss=ranking_loss, metrics=())
    logs = model.fit(x, x[:, :1], 256, callbacks=[DBCCallback(n_pairs=0)], verbose=0).history
    assert np.isfinite(logs["cv_loss"]).all()
    assert max(sizes) <= 600


@pytest.mark.any_backend
@pytest.mark.parametrize("size", [10, 50])
def test_a_summed_loss_is_on_the_scale_of_val_loss(size):
    x, y = blobs(1000, n_classes=3)
    y = np.where(RNG.random(1000) < 0.5, y, RNG.integers(3, size=1000))
    model = stack(loss=keras.losses.SparseCategoricalCrossentropy(reduction="sum"))
    options = {"validation_split": 0.5, "validation_batch_size": size, "verbose": 0}
    callback = DBCCallback(n_pairs=0)
    logs = model.fit(x, y, epochs=2, callbacks=[callback], **options).history
    assert logs["cv_loss"][-1] == pytest.approx(logs["val_loss"][-1], rel=0.15)
    report = callback.report()
    for found, labels in ((report.assessment, y[:500]), (report.validation, y[500:])):
        entropy = stats.entropy(np.bincount(labels))
        assert found.baseline["loss"] == pytest.approx(size * entropy, rel=0.02)


@pytest.mark.any_backend
def test_a_constant_is_scored_in_the_batches_of_a_loss_that_reads_their_order():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6)).astype("float32")
    x = x[np.argsort(-rng.exponential(np.exp(-2 * x[:, 0])))]
    events = (rng.random((200, 1)) < 0.8).astype("float32")
    model = stack(last=lambda: layers.Dense(1), loss=partial_likelihood, metrics=())
    callback = DBCCallback(n_pairs=0)
    model.fit(x, events, 200, 40, 0, [callback], shuffle=False)
    found = callback.report().assessment
    by_fold = [events[found.fold_of == fold] for fold in range(5)]
    losses = [float(partial_likelihood(own, 0 * own)) for own in map(ops.array, by_fold)]
    expected = np.average(losses, weights=list(map(len, by_fold)))
    assert found.baseline["loss"] == pytest.approx(expected, rel=1e-4)
    assert found.metrics["loss"] < expected


@pytest.mark.any_backend
def test_a_frozen_backbone_runs_once_with_its_dropout_off():
    def cv_loss(rate):
        def backbone():
            parts = [dense()(), layers.Dropout(rate), dense()()]
            frozen = keras.Sequential([keras.Input((6,)), *parts])
            frozen.trainable = False
            return frozen

        model = stack(backbone)
        assert len(model.trainable_weights) == 2
        return model.fit(X, Y, 20, 2, 0, [two_folds()], shuffle=False).history["cv_loss"]

    assert cv_loss(0.5) == cv_loss(1e-9)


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
    in_parts = model.fit(x, y, callbacks=[DBCCallback(folds=2)], verbose=0, shuffle=False).history
    assert last_record(model).checkpoints[0].held_out.share <= 0.5
    budget(predictions=2**26)
    whole = make().fit(x, y, callbacks=[DBCCallback(folds=2)], verbose=0, shuffle=False).history
    assert in_parts["cv_accuracy"] == pytest.approx(whole["cv_accuracy"], abs=1e-6)
    assert in_parts["cv_loss"] == pytest.approx(whole["cv_loss"])
