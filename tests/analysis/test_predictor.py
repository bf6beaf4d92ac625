"""`predictor` and `fold_models`, against NumPy, SciPy and the folds' own held-out predictions."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import optimize, special

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess, fold_models, predictor
from tests.helpers import BACKEND, assert_identical, blobs, frozen, linear, only_on, trainable
from tests.test_docs import ROOT, code_in

RNG = np.random.default_rng(0)
X, Y = blobs(100, n_classes=3)
Y = np.where(RNG.random(100) < 0.2, (Y + 1) % 3, Y)
TAGS = (X[:, :3] + RNG.normal(size=(100, 3)) > 0).astype("float32")
IDS = RNG.integers(1, 9, (100, 5)) * (np.arange(5) < RNG.integers(2, 6, (100, 1)))
WORDS = np.array([" ".join("abcdefghi"[i] for i in row if i) for row in IDS], "O")
SPARSE = "sparse_categorical_crossentropy"
SPARSE_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
BINARY_LOGITS = keras.losses.BinaryCrossentropy(from_logits=True)
any_backend = pytest.mark.any_backend


def fitted(model, loss, x=X, y=Y, folds=2, **options):
    model.compile(keras.optimizers.Adam(0.05), loss)
    callback = DBCCallback(folds=folds, n_pairs=0)
    model.fit(x, y, epochs=2, callbacks=[callback], verbose=0, **options)
    return model


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def stack(*parts, shape=(6,), dtype=None):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *parts])


def log_probabilities(outputs, are_logits):
    """With the classes last. A single output stands for two."""
    outputs = outputs.astype(float)
    if outputs.shape[-1] == 1:
        outputs = np.concatenate([0 * outputs if are_logits else 1 - outputs, outputs], axis=-1)
    return special.log_softmax(outputs if are_logits else np.log(outputs), axis=-1)


def calibrated(logs, held_out, labels, weights=1):
    """By the likeliest temperature for the held-out labels, with smoothing if that gains 3."""
    weights = np.broadcast_to(weights, labels.shape).astype(float)

    def scaled(logs, log_temperature, smoothing=0):
        sharp = special.softmax(logs / np.exp(log_temperature), axis=-1)
        return (1 - smoothing) * sharp + smoothing / logs.shape[-1]

    def loss(*scale):
        given = np.take_along_axis(scaled(held_out, *scale), labels[..., None], -1)[..., 0]
        return -np.sum(weights * np.log(given + 1e-300)) * weights.sum() / np.sum(weights**2)

    plain = optimize.minimize_scalar(loss, bounds=(-5, 6), method="bounded")
    bounds = [(plain.x - np.log(4), plain.x), (0, 0.9)]
    smoothed = optimize.differential_evolution(lambda at: loss(*at), bounds, seed=0, popsize=5)
    return scaled(logs, *smoothed.x) if smoothed.fun < plain.fun - 3 else scaled(logs, plain.x)


def averaged(own, *folds):
    assert not np.allclose(folds[0], folds[1])
    return (own + np.mean(folds, axis=0)) / 2


def by_hand(model, x=X, y=Y, are_logits=True, weights=1, pick=lambda outputs: outputs):
    held_out = log_probabilities(pick(assess(model).predictions), are_logits)
    members = [pick(each.predict_on_batch(x)) for each in (model, *fold_models(model))]
    mean = averaged(*(log_probabilities(outputs, are_logits) for outputs in members))
    return calibrated(mean, held_out, y.astype(int), weights)[..., -members[0].shape[-1] :]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3)


def assert_folds_are_those_of_the_fit(model, x=X):
    """Each row's held-out prediction is that of one fold, and each fold has its share."""
    held_out = assess(model).predictions
    errors = [np.abs(fold.predict(x, verbose=0) - held_out) for fold in fold_models(model)]
    errors = np.reshape(errors, (len(errors), len(held_out), -1)).max(axis=2)
    assert errors.min(axis=0).max() < 1e-4
    assert np.bincount(errors.argmin(axis=0)).min() > 0.7 * len(held_out) / len(errors)


def reloaded(model, tmp_path, **options):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras", **options)


def n_calls(model, kind):
    """In a model's own graph."""
    configs = model.get_config()["layers"]
    return sum(len(each["inbound_nodes"]) for each in configs if each["class_name"] == kind)


def test_by_default_it_averages_six_models_of_the_kept_epoch_and_changes_nothing():
    model = trainable(n_classes=3, extra=[layers.LayerNormalization], rate=0.1)
    stopper = DBCEarlyStopping("cv_loss", patience=2, verbose=0)
    logs = model.fit(X, Y, epochs=30, callbacks=[DBCCallback(n_pairs=0), stopper], verbose=0)
    assert stopper.best_epoch < logs.epoch[-1]
    weights, config, outputs = model.get_weights(), model.get_config(), model.predict_on_batch(X)
    keras.utils.set_random_seed(0)
    first_draw = keras.initializers.GlorotUniform().seed, np.random.random()
    keras.utils.set_random_seed(0)
    found, folds = predictor(model), fold_models(model)
    assert (keras.initializers.GlorotUniform().seed, np.random.random()) == first_draw
    assert_folds_are_those_of_the_fit(model)
    assert [type(fold) for fold in folds] == [keras.Sequential] * 5
    assert [layer.name for layer in folds[0].layers] == [layer.name for layer in model.layers]
    expected = by_hand(model, are_logits=False)
    assert_close(found.predict_on_batch(X), expected)
    alone = predictor(model, average=False)
    assert alone.count_params() == model.count_params()
    np.testing.assert_array_equal(alone.predict_on_batch(X).argmax(1), outputs.argmax(1))
    assert_identical(model.get_weights(), weights)
    assert model.get_config() == config

    model.set_weights([0 * weight for weight in weights])
    assert_close(found.predict_on_batch(X), expected)
    for function in (predictor, fold_models):
        with pytest.raises(ValueError, match="DBCCallback"):
            function(model)


@any_backend
@pytest.mark.parametrize(
    ("units", "activation", "loss", "y"),
    [
        (3, None, SPARSE_LOGITS, Y),
        (3, "softmax", "categorical_crossentropy", np.eye(3)[Y]),
        (1, None, BINARY_LOGITS, Y == 0),
        (1, "sigmoid", "binary_crossentropy", Y == 0),
    ],
)
def test_classes(units, activation, loss, y):
    model = fitted(stack(layers.Dense(units, activation)), loss, y=y.astype("float32"))
    expected = by_hand(model, y=Y if units == 3 else y, are_logits=activation is None)
    assert_close(predictor(model).predict_on_batch(X), expected)


@any_backend
@pytest.mark.parametrize(("activation", "loss"), [(None, BINARY_LOGITS), ("sigmoid", "bce")])
def test_tags(activation, loss):
    model = fitted(stack(layers.Dense(3, activation)), loss, y=TAGS)
    expected = by_hand(model, X, TAGS, activation is None, pick=lambda tags: tags[..., None])
    assert_close(predictor(model).predict_on_batch(X), expected[..., 0])


def test_positions_of_any_length_whose_padding_does_not_count(tmp_path):
    parts = layers.Embedding(9, 4, mask_zero=True), layers.Dense(4, "tanh")
    model = stack(*parts, layers.Dense(3, "softmax"), shape=(None,), dtype="int32")
    y = np.where(np.random.default_rng(1).random(IDS.shape) < 0.2, 1, IDS % 3)
    fitted(model, SPARSE, IDS, y)
    found = reloaded(predictor(model), tmp_path)
    expected = by_hand(model, IDS, y, are_logits=False, weights=IDS > 0)
    assert_close(found.predict_on_batch(IDS), expected)
    assert_close(found.predict_on_batch(IDS[:, :3]), expected[:, :3])


@any_backend
def test_several_outputs_from_a_dict_keep_their_names_and_numbers_are_averaged(tmp_path):
    inputs = {"a": keras.Input((2,), name="a"), "b": keras.Input((4,), name="b")}
    hidden = layers.Dense(8)(ops.concatenate([inputs["a"] * 2, inputs["b"][:, 1:]], axis=1))
    outputs = {"size": layers.Dense(2, name="size"), "kind": layers.Dense(3, name="kind")}
    model = keras.Model(inputs, {name: layer(hidden) for name, layer in outputs.items()})
    x = {"a": X[:, :2], "b": X[:, 2:]}
    y = {"size": X[:, :2], "kind": Y}
    fitted(model, {"size": "mse", "kind": SPARSE_LOGITS}, x, y, batch_size=100)
    found = reloaded(predictor(model), tmp_path)
    assert found.output_names == model.output_names
    sizes = [each.predict_on_batch(x)["size"] for each in (model, *fold_models(model))]
    assert_close(found.predict_on_batch(x)["size"], averaged(*sizes))
    kinds = by_hand(model, x, pick=lambda outputs: outputs["kind"])
    assert_close(found.predict_on_batch(x)["kind"], kinds)
    assert_close(predictor(model, output="kind").predict_on_batch(x), kinds)


@any_backend
@pytest.mark.parametrize("is_nested", [False, True])
def test_preprocessing_and_a_frozen_backbone_are_stored_and_run_once(is_nested, tmp_path):
    normalise = layers.Normalization()
    normalise.adapt(5 * X + 3)
    backbone = stack(layers.Dense(50, "relu"), layers.BatchNormalization())
    backbone.trainable = False
    parts = [normalise, backbone, layers.Dropout(0.1), layers.Dense(3)]
    model = stack(stack(*parts)) if is_nested else stack(*parts)
    fitted(model, SPARSE_LOGITS, 5 * X + 3)
    expected = by_hand(model, 5 * X + 3)
    assert_folds_are_those_of_the_fit(model, 5 * X + 3)
    assert len(fold_models(model)[0].trainable_weights) == 2
    found = predictor(model)
    backbone.set_weights([0 * weight for weight in backbone.get_weights()])  # as fine-tuning would
    found = reloaded(found, tmp_path)
    assert_close(found.predict_on_batch(5 * X + 3), expected)
    assert [n_calls(found, kind) for kind in ("Normalization", "Sequential", "Dense")] == [1, 1, 3]
    assert found.count_params() == model.count_params() + 2 * parts[-1].count_params()


@any_backend
def test_shared_layers_nested_masks_and_names_that_repeat(tmp_path):
    def tower():
        return stack(layers.Embedding(9, 3, mask_zero=True, name="same"), shape=(5,), dtype="int32")

    first, second = keras.Input((5,), dtype="int32"), keras.Input((5,), dtype="int32")
    twice, pool = tower(), layers.GlobalAveragePooling1D()
    fixed = layers.Dense(3, trainable=False)
    pooled = [pool(twice(first)), pool(twice(second)), pool(tower()(first))]
    model = keras.Model([first, second], fixed(layers.Concatenate()(pooled)))
    x = [IDS, IDS[::-1].copy()]
    fitted(model, SPARSE_LOGITS, x, IDS[:, 0] % 3)
    assert_folds_are_those_of_the_fit(model, x)
    found = reloaded(predictor(model), tmp_path)
    assert_close(found.predict_on_batch(x), by_hand(model, x, IDS[:, 0] % 3))
    assert found.count_params() == 3 * model.count_params() - 2 * fixed.count_params()


class Scaled(layers.Layer):
    """It is not registered, takes none of Keras's options, and has no `factor` in its config."""

    def __init__(self):
        super().__init__()
        self.factor = 1.0
        self.dense = layers.Dense(3, lambda x: np.float32(2) * x)

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return self.factor * self.dense(x)


@any_backend
def test_custom_layers_and_lambdas_need_no_registration():
    scaled = Scaled()
    scaled.factor = 0.3
    lambdas = layers.Lambda(lambda x: ops.tanh(x)), layers.Dense(4, lambda x: ops.sin(x))
    model = fitted(stack(*lambdas, scaled), SPARSE_LOGITS)
    assert_folds_are_those_of_the_fit(model)
    assert_close(predictor(model).predict_on_batch(X), by_hand(model))


class OfLayers(keras.Model):
    """No config can hold its argument."""

    def __init__(self, parts):
        super().__init__()
        self.backbone, self.embedding, self.head = parts

    def call(self, x, training=False):
        words = ops.mean(self.embedding(x["ids"]), axis=1)
        return self.head(ops.concatenate([self.backbone(x["numbers"]), words], axis=1))


def of_layers():
    keras.utils.set_random_seed(0)
    parts = layers.Dense(7, trainable=False), layers.Embedding(9, 2), layers.Dense(3)
    return OfLayers(iter(parts))


class WithOwnWeight(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.scale = self.add_weight((6,), "zeros")
        self.head = layers.Dense(3)

    def call(self, x):
        return self.head(x * ops.exp(self.scale))


@any_backend
def test_a_subclassed_model_becomes_a_graph_of_its_layers():
    x = {"numbers": X, "ids": IDS}
    model = fitted(of_layers(), SPARSE_LOGITS, x)
    assert_folds_are_those_of_the_fit(model, x)
    found = predictor(model)
    assert_close(found.predict_on_batch(x), by_hand(model, x))
    assert (n_calls(found, "Dense"), n_calls(found, "Embedding")) == (4, 3)
    assert "int" in found.input["ids"].dtype

    inputs = {"numbers": keras.Input((6,), name="numbers")}
    inputs["ids"] = keras.Input((None,), dtype="int32", name="ids")
    found = predictor(model, inputs=inputs)
    twice = x | {"ids": np.tile(IDS, 2)}
    assert_close(found.predict_on_batch(twice), by_hand(model, x))


def test_a_subclassed_model_that_uses_a_weight_directly_is_copied_whole(tmp_path):
    model = fitted(WithOwnWeight(), SPARSE_LOGITS)
    assert_folds_are_those_of_the_fit(model)
    assert isinstance(fold_models(model)[0], WithOwnWeight)
    found = reloaded(predictor(model), tmp_path, custom_objects={"WithOwnWeight": WithOwnWeight})
    assert_close(found.predict_on_batch(X), by_hand(model))


@any_backend
def test_a_copy_never_writes_to_the_models_own_weights():
    head = layers.Dense(3)

    class Borrowing(layers.Layer):
        def build(self, shape):
            self.head = head
            if not head.built:
                head.build(shape)

        def call(self, x):
            return self.head(x)

    model = fitted(stack(Borrowing()), SPARSE_LOGITS)
    weights = model.get_weights()
    for function in (predictor, fold_models):
        with pytest.raises(ValueError, match=r"Borrowing .*get_config.*share the trained weight"):
            function(model)
    assert_identical(model.get_weights(), weights)


class Reader(keras.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = list(parts)

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


@only_on("tensorflow")
@pytest.mark.parametrize("kind", [lambda parts: stack(*parts, shape=(), dtype="string"), Reader])
def test_text_with_an_adapted_vocabulary(kind, tmp_path):
    vectorise = layers.TextVectorization(output_mode="tf_idf")
    vectorise.adapt(WORDS)
    model = fitted(kind(iter([vectorise, layers.Dense(3)])), SPARSE_LOGITS, WORDS, IDS[:, 0] % 3)
    found = reloaded(predictor(model), tmp_path)
    assert n_calls(found, "TextVectorization") == 1
    assert_close(found.predict(WORDS, verbose=0), by_hand(model, WORDS, IDS[:, 0] % 3))


@any_backend
@pytest.mark.parametrize("seed", range(4))
def test_validation_data_alone_gives_the_likeliest_scale_and_the_same_classes(seed):
    rng = np.random.default_rng(seed)
    n_classes = int(rng.integers(2, 7))
    x, y = blobs(200, n_classes=n_classes, seed=seed)
    y = np.where(rng.random(200) < 0.3, rng.integers(n_classes, size=200), y)
    weights = rng.integers(3, size=200).astype("float32")
    model = frozen(linear(n_classes=n_classes))
    logits = model.predict_on_batch(x).astype(float)
    expected = calibrated(logits, logits, y, weights)
    batches = (each for each in [(x, y, weights)] * 3)
    found = predictor(model, validation_data=batches).predict_on_batch(x)
    assert_close(found, expected)
    np.testing.assert_array_equal(found.argmax(axis=1), logits.argmax(axis=1))

    callback = DBCCallback(folds=0, n_pairs=0)
    model.fit(x[:50], y[:50], validation_data=(x, y, weights), callbacks=[callback], verbose=0)
    assert_close(predictor(model).predict_on_batch(x), expected)
    with pytest.raises(ValueError, match=r"DBCCallback\(folds=5\)"):
        fold_models(model)


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()


def test_statistics_that_lag_behind_the_weights_are_measured_anew(tmp_path):
    """The rows lie far from zero, where the moving means start, and move in eight steps."""
    x, y = blobs(1128, n_classes=3)
    x += 20
    model = stack(layers.BatchNormalization(), layers.Dropout(0.1), layers.Dense(3, "softmax"))
    fitted(model, SPARSE, x[:128], y[:128], "auto")
    state = [variable.numpy() for variable in model.variables]
    found = reloaded(predictor(model), tmp_path)
    on_passed_rows = predictor(model, validation_data=(x[128:328], y[128:328]))
    alone = predictor(model, average=False).predict_on_batch(x)
    assert_identical([variable.numpy() for variable in model.variables], state)
    np.testing.assert_array_equal(alone.argmax(1), model.predict_on_batch(x).argmax(1))

    norm = found.get_layer(f"fold_1_{model.layers[0].name}")
    assert_close(norm.moving_mean.numpy(), x[:128].mean(axis=0))
    np.testing.assert_allclose(norm.moving_variance.numpy(), x[:128].var(axis=0), rtol=0.1)
    assert norm.momentum == 0.99
    model.layers[0].moving_mean.assign(x[:128].mean(axis=0))
    model.layers[0].moving_variance.assign(x[:128].var(axis=0))
    with_right_statistics = log_loss(model.predict_on_batch(x[328:]), y[328:])
    assert with_right_statistics < 0.7 * log_loss(alone[328:], y[328:])
    for each in (found, on_passed_rows):
        assert log_loss(each.predict_on_batch(x[328:]), y[328:]) < 1.05 * with_right_statistics


MANY = RNG.normal(size=(900, 6)).astype("float32")
LARGEST = MANY[:, :3].argmax(axis=1)


class Splitter:
    """Each fold holds out a third of the rows, and trains on so many of the rest."""

    def __init__(self, sizes):
        self.sizes = sizes

    def get_n_splits(self, *data):
        return len(self.sizes)

    def split(self, *data, **options):
        for held_out, size in zip(np.arange(900).reshape(3, 300), self.sizes, strict=True):
            yield np.setdiff1d(np.arange(900), held_out)[:size], held_out


def with_slow_folds(sizes, y=LARGEST, **options):
    """The loss is a sum, so a fold with few rows takes small steps."""
    if y is LARGEST:
        model = stack(layers.Dense(3, kernel_initializer="zeros"))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
    else:
        model = stack(layers.Dense(1, kernel_initializer="zeros"))
        loss = keras.losses.MeanSquaredError(reduction="sum")
    model.compile(keras.optimizers.SGD(0.002), loss)
    callbacks = [DBCCallback(folds=Splitter(sizes), n_pairs=0)]
    model.fit(MANY, y, 100, callbacks=callbacks, verbose=0, **options)
    return model


@any_backend
def test_a_weak_fold_is_neither_averaged_nor_calibrated_on():
    model = with_slow_folds([600, 600, 150])
    own, *folds = (each.predict_on_batch(X) for each in (model, *fold_models(model)))
    held_out = assess(model).predictions[:600], LARGEST[:600]
    expected = calibrated(averaged(own, *folds[:2]), *held_out)
    assert_close(predictor(model).predict_on_batch(X), expected)
    assert_close(predictor(model, average=False).predict_on_batch(X), calibrated(own, *held_out))


@any_backend
def test_if_every_fold_is_weak_only_validation_data_calibrates():
    model = with_slow_folds([150] * 3)
    with pytest.warns(DBCWarning, match="much weaker.*validation_data="):
        found = predictor(model)
    assert_close(found.predict_on_batch(X), special.softmax(model.predict_on_batch(X), axis=1))

    model = with_slow_folds([150] * 3, validation_data=(X, Y))
    logits = model.predict_on_batch(X)
    assert_close(predictor(model).predict_on_batch(X), calibrated(logits, logits, Y))


@any_backend
def test_a_weak_fold_of_numbers_is_left_out():
    y = MANY[:, 0] + np.random.default_rng(0).normal(0, 0.5, 900)
    model = with_slow_folds([600, 600, 60], y)
    outputs = [each.predict_on_batch(X) for each in (model, *fold_models(model))]
    assert_close(predictor(model).predict_on_batch(X), averaged(*outputs[:3]))


@any_backend
def test_folds_that_cannot_be_run_on_the_fits_rows_are_used_unchecked():
    model = fitted(
        stack(layers.Embedding(9, 3), shape=(None,), dtype="int32"),
        "mse",
        IDS,
        np.eye(9, 3)[IDS] * 2.5,
    )
    with pytest.warns(DBCWarning, match="unchecked"):
        found = predictor(model, inputs=keras.Input((2,), dtype="int32"))
    outputs = [each.predict_on_batch(IDS[:, :2]) for each in (model, *fold_models(model))]
    assert_close(found.predict_on_batch(IDS[:, :2]), averaged(*outputs))


class WithModule(keras.Model):
    def __init__(self, module):
        super().__init__()
        self.module = module
        self.head = layers.Dense(3)

    def call(self, x, training=False):
        return self.head(self.module(x, training=training))


@only_on("torch")
@pytest.mark.parametrize("is_subclassed", [False, True])
def test_a_torch_module_with_buffers(is_subclassed, tmp_path):
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.BatchNorm1d(4))
    wrapper = layers.TorchModuleWrapper(module)
    model = WithModule(wrapper) if is_subclassed else stack(wrapper, layers.Dense(3))
    fitted(model, SPARSE_LOGITS, batch_size=20)
    buffers = [buffer.numpy().copy() for buffer in module.buffers()]
    assert_folds_are_those_of_the_fit(model)
    found = reloaded(predictor(model), tmp_path, safe_mode=False)
    assert_close(found.predict_on_batch(X), by_hand(model))
    assert_identical([buffer.numpy() for buffer in module.buffers()], buffers)
    assert wrapper.output_shape is None


@any_backend
def test_a_stream_whose_batches_differ_in_length():
    # Some tags are wrong, since beside a loss of almost zero any fold counts as weak.
    tags = (IDS + (np.random.default_rng(0).random(IDS.shape) < 0.2)) % 3

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            cells = np.s_[20 * index : 20 * index + 20, : 5 - index % 2]
            return IDS[cells], tags[cells]

    parts = layers.Embedding(9, 4, mask_zero=True), layers.Dense(3)
    model = fitted(
        stack(*parts, shape=(None,), dtype="int32"), SPARSE_LOGITS, Batches(), None, shuffle=False
    )
    logits = averaged(*(each.predict_on_batch(IDS) for each in (model, *fold_models(model))))
    np.testing.assert_array_equal(
        predictor(model).predict_on_batch(IDS).argmax(2), logits.argmax(2)
    )


@any_backend
def test_passed_rows_calibrate_the_average():
    model = fitted(stack(layers.Dense(3)), SPARSE_LOGITS)
    x, y = X[:40] * 3, Y[:40]
    logits = [each.predict_on_batch(x) for each in (model, *fold_models(model))]
    expected = calibrated(averaged(*logits), logits[0], y)
    assert_close(predictor(model, validation_data=(x, y)).predict_on_batch(x), expected)


@any_backend
def test_a_model_that_never_met_the_callback_and_has_no_input():
    for model in (WithOwnWeight(), keras.Sequential([layers.Dense(3, dtype="mixed_bfloat16")])):
        model.compile("sgd", SPARSE_LOGITS)
        model.fit(X, Y, verbose=0)
        with pytest.raises(ValueError, match="Pass validation_data=, or fit"):
            predictor(model)
        found = predictor(model, validation_data=(X, Y))
        assert (found.input.shape, found.output.dtype) == ((None, 6), "float32")
        logits = ops.convert_to_numpy(ops.cast(model(X), "float32"))
        expected = calibrated(logits, logits, Y)
        assert_close(found.predict_on_batch(X), expected)


@any_backend
def test_opaque_targets_and_bad_arguments_name_the_way():
    model = stack(layers.Dense(3))
    model.compile("sgd", lambda y, outputs: ops.mean(ops.square(outputs), axis=1))
    with pytest.raises(ValueError, match=r"opaque.*`task=`.*fold_models"):
        predictor(model, validation_data=(X, Y))
    found = predictor(model, validation_data=(X, Y), task="classes")
    assert_close(found.predict_on_batch(X).sum(axis=1), 1)
    for inputs in (X, [keras.Input((3,)), keras.Input((3,))]):
        with pytest.raises(ValueError, match=r"keras\.Input for each"):
            predictor(model, validation_data=(X, Y), inputs=inputs)
    with pytest.raises(ValueError, match="`average` must be one of"):
        predictor(model, average="mean")
    with pytest.raises(ValueError, match=r"Expected a keras\.Model"):
        fold_models(DBCCallback())


@any_backend
@pytest.mark.parametrize("folds", [0, 2])
def test_the_calibrated_threshold_makes_the_same_decisions(folds, capsys):
    y = (Y == 0).astype("float32")
    model = stack(layers.Dense(1, "sigmoid"))
    fitted(model, "bce", 4 * X, y, folds, validation_data=(4 * X[:60], y[:60]))
    found = assess(model)
    own, scaled = found.best_threshold(), found.best_threshold(calibrated=True)
    assert abs(own - scaled) > 0.005
    assert ("estimate from single folds" in capsys.readouterr().out) == bool(folds)
    x = 4 * blobs(2000, n_classes=3, seed=1)[0]
    decisions = predictor(model, average=False).predict_on_batch(x) > scaled
    np.testing.assert_array_equal(decisions, model.predict_on_batch(x) > own)


WITHOUT_US = """
import sys
sys.modules["keras_dbc"] = None
import keras, numpy as np
stored = np.load("rows.npz")
x = {name: stored[name] for name in ("numbers", "ids")}
found = keras.saving.load_model("predictor.keras").predict_on_batch(x)
np.testing.assert_allclose(found, stored["expected"], atol=1e-6)
if keras.backend.backend() == "torch":
    import torch
    served = torch.export.load("exported.pt2").module()({k: torch.tensor(x[k]) for k in sorted(x)})
    served = served.detach()
else:
    import tensorflow as tf
    exported = tf.saved_model.load("exported")
    served = exported.serve(x)
np.testing.assert_allclose(served, stored["expected"], atol=1e-5)
"""


@pytest.mark.slow
def test_it_is_loaded_and_served_where_this_package_cannot_be_imported(tmp_path):
    x = {"ids": IDS.astype("int32"), "numbers": X}
    found = predictor(fitted(of_layers(), SPARSE_LOGITS, x))
    np.savez(tmp_path / "rows.npz", **x, expected=found.predict_on_batch(x))
    found.save(tmp_path / "predictor.keras")
    if BACKEND == "torch":
        signature = {key: keras.InputSpec(str(v.dtype), v.shape) for key, v in x.items()}
        found.export(str(tmp_path / "exported.pt2"), "torch", False, [signature])
    else:
        found.export(tmp_path / "exported", verbose=False)
    environment = os.environ | {"PYTHONPATH": "", "KERAS_BACKEND": BACKEND}
    subprocess.run([sys.executable, "-c", WITHOUT_US], cwd=tmp_path, env=environment, check=True)


@any_backend
@pytest.mark.slow
def test_the_recipe_opens_the_predictor_and_the_report_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, *later = code_in((ROOT / "docs/predictor.md").read_text("utf-8"))
    names = {"model": trainable(), "x": X, "y": Y % 2}
    exec(first.replace("epochs=100", "epochs=4"), names)
    np.save("x.npy", X)
    start = "import numpy as np; x_new = np.load('x.npy')"
    code = "\n".join([start, *later, "np.save('decisions.npy', decisions)"])
    environment = os.environ | {"PYTHONPATH": str(ROOT), "KERAS_BACKEND": BACKEND}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    report = names["callback"].report()
    assert str(report) in printed
    threshold = report.assessment.best_threshold(calibrated=True)
    expected = predictor(names["model"]).predict_on_batch(X)[:, 1] > threshold
    np.testing.assert_array_equal(np.load("decisions.npy"), expected)
