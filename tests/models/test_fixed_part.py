"""A model's fixed part is found, run once, and noticed when it stops being fixed."""

import copy
import pickle

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.models.options import Options
from tests.helpers import (
    NO_SCORE,
    SMALL,
    Spy,
    assert_trains_the_same,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    measured_in_fit,
    only_on,
)

FEATURES, Y = blobs()
# Raw neighbours say nothing here, as in photos: only the first six values matter.
PHOTOS = np.c_[FEATURES, 30 * np.random.default_rng(0).normal(size=(120, 186))]
PHOTOS = PHOTOS.reshape(-1, 8, 8, 3).astype("float32")
SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.fixture(scope="module")
def twin():
    return dbc_and_risk(curved(), FEATURES, Y, **SMALL)


def backbone(*extra):
    extract, norm = layers.Dense(6, use_bias=False), layers.BatchNormalization(epsilon=1e-9)
    stack = [keras.Input((8, 8, 3)), *extra, layers.Flatten(), extract, norm]
    model = keras.Sequential(stack, name="backbone")
    extract.set_weights([np.eye(192, 6)])
    model.trainable = False
    return model


def sequential(*stack):
    return keras.Sequential([keras.Input((8, 8, 3)), *stack])


def with_ops():
    photos = keras.Input((8, 8, 3))
    features = backbone()(layers.RandomFlip()(photos) * 2, training=False)
    return keras.Model(photos, curved()(features / 2))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = backbone(), curved()

    def call(self, x):
        return self.head(ops.stack([self.backbone(x)] * 2, axis=1)[:, 0])


MODELS = {
    "nested": lambda: sequential(backbone(), layers.Dropout(0.2), curved()),
    "flat": lambda: sequential(*backbone().layers, *curved().layers),
    "behind augmentation and ops": with_ops,
    "inside a model that trains": lambda: sequential(sequential(backbone(), curved())),
    "subclassed": Subclassed,
}


@pytest.mark.parametrize("form", MODELS)
@pytest.mark.slow
@pytest.mark.no_folds
def test_auto_measures_after_a_frozen_backbone_and_says_so(form, twin, capsys):
    assert_twins(measured_in_fit(frozen(MODELS[form]()), PHOTOS, Y, epochs=2), twin)
    said = capsys.readouterr().out
    assert said.count("measuring after the frozen layer") == 1
    assert form == "flat" or "'backbone'" in said


def test_the_backbone_sees_each_row_once():
    spy = Spy()
    model, callback = sequential(backbone(spy), curved()), DBCCallback(PHOTOS, Y, **SMALL)
    callback.set_model(frozen(model, run_eagerly=True))
    spy.calls.clear()
    callback.on_train_begin()
    assert 120 <= sum(spy.calls) < 150
    spy.calls.clear()
    for epoch in range(2):
        callback.on_epoch_end(epoch, {})
    assert callback.results[-1].valid_fraction == 1
    assert not spy.calls


@pytest.mark.filterwarnings("ignore:DBC is NaN")
@pytest.mark.parametrize("layer", [None, "backbone"])
def test_any_other_layer_keeps_its_sets_in_the_inputs_and_risk_in_the_features(layer, twin):
    result = dbc_and_risk(sequential(backbone(), curved()), PHOTOS, Y, **SMALL, layer=layer)
    plain = dbc_and_risk(sequential(layers.Flatten(), linear(192)), PHOTOS, Y, **SMALL)
    np.testing.assert_array_equal(result.neighbors, plain.neighbors)
    assert result.risk_applies
    assert result.risk == pytest.approx(twin.risk, abs=1e-4)


@pytest.mark.slow
def test_a_backbone_leaves_training_alone():
    def make():
        model = sequential(layers.RandomFlip(), backbone(), layers.Dropout(0.2), curved())
        model.compile("adam", SPARSE)
        return model

    assert assert_trains_the_same(make, lambda: (PHOTOS, Y)).risk_applies


@pytest.mark.filterwarnings(NO_SCORE, "ignore:DBC is NaN")
@pytest.mark.slow
def test_a_second_fit_notices_that_the_backbone_is_unfrozen():
    model, callback = sequential(backbone(), curved()), DBCCallback(**SMALL)
    assert measured_in_fit(frozen(model), PHOTOS, Y, callback=callback).stand_ins == (
        "blended neighbours",
    )
    model.layers[0].layers[1].trainable = True  # inside a backbone that still says it is frozen
    result = measured_in_fit(frozen(model), PHOTOS, Y, callback=callback)
    assert result.stand_ins == ("shifted photos",)
    assert result.risk == pytest.approx(dbc_and_risk(model, PHOTOS, Y, **SMALL).risk, abs=1e-4)


@only_on("tensorflow", "torch")  # JAX's step cannot change which weights it trains in mid-fit
@pytest.mark.parametrize("layer", ["auto", "hidden"])
@pytest.mark.slow
def test_unfreezing_in_mid_fit_is_noticed(layer, capsys):
    model = curved()
    model.compile(keras.optimizers.SGD(0.5), SPARSE)
    model.optimizer.build(model.trainable_variables)
    model.get_layer("hidden").trainable = False

    def unfreeze(epoch, logs):
        model.get_layer("hidden").trainable = epoch > 0
        model.make_train_function(force=True)

    callback = DBCCallback(**SMALL, layer=layer)
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_begin=unfreeze),
        callback,
        DBCEarlyStopping(restore_best_weights=False),
    ]
    model.fit(FEATURES, Y, epochs=3, callbacks=callbacks, verbose=0)
    assert_twins(
        callback.results[-1],
        dbc_and_risk(model, FEATURES, Y, **SMALL, layer=layer),
        2 / 256,
        risk_atol=1e-4,
    )
    assert list(callback.report().curves["dbc_risk"]) == [1, 2]
    assert "frozen weights changed in epoch 2" in capsys.readouterr().out


def test_frozen_weights_that_a_callback_replaces_are_noticed():
    model = frozen(sequential(backbone(), curved()))
    kernel = model.layers[0].weights[0]
    change = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: kernel.assign(kernel * 0.5))
    callback = DBCCallback(**SMALL)
    model.fit(PHOTOS, Y, callbacks=[callback, change], verbose=0)
    assert_twins(callback.results[-1], dbc_and_risk(curved(), FEATURES / 2, Y, **SMALL))


def test_a_frozen_embedding_is_read_as_the_tokens_that_it_embeds():
    rng = np.random.default_rng(0)
    tokens = (rng.integers(2, 200, (120, 6)) + 200 * Y[:, None]) * (
        np.arange(6) < rng.integers(2, 7, (120, 1))
    )
    embedding, last = layers.Embedding(400, 2, mask_zero=True), layers.Dense(1)
    model = keras.Sequential(
        [keras.Input((6,), dtype="int32"), embedding, last, layers.GlobalAveragePooling1D()]
    )
    model.set_weights(
        [
            rng.normal(size=(400, 2)) / 4 + (np.arange(400) > 200)[:, None],
            np.ones((2, 1)),
            np.array([-1.0]),
        ]
    )
    expected = dbc_and_risk(model, tokens, Y, **SMALL, from_logits=True)
    embedding.trainable = False
    assert_twins(dbc_and_risk(model, tokens, Y, **SMALL, from_logits=True, layer="auto"), expected)
    assert expected.stand_ins == ("swapped words",)


def test_a_category_column_sliced_from_a_table_gets_its_own_stand_in():
    table = keras.Input((7,))
    category = layers.Embedding(4, 6, embeddings_initializer="zeros")(
        ops.cast(table[:, 0], "int32")
    )
    model = keras.Model(table, curved()(table[:, 1:] + category))
    result = dbc_and_risk(model, np.c_[np.arange(120) % 4, FEATURES], Y, **SMALL)
    assert set(result.stand_ins) == {"blended neighbours", "neighbours' categories"}
    assert result.risk < 0.15


@pytest.mark.slow
@pytest.mark.no_folds
def test_a_layer_object_is_not_taken_for_its_namesake():
    inner, outer = curved(), layers.Identity(name="hidden")
    model = frozen(keras.Sequential([keras.Input((6,)), inner, outer]))
    callback = DBCCallback(**SMALL, layer=inner.get_layer("hidden"))
    expected = dbc_and_risk(curved(), FEATURES, Y, **SMALL, layer="hidden")
    for same in (callback, copy.deepcopy(callback)):
        assert_twins(measured_in_fit(model, FEATURES, Y, callback=same), expected)
    with pytest.raises(ValueError, match="several are named 'hidden'"):
        measured_in_fit(model, FEATURES, Y, callback=pickle.loads(pickle.dumps(callback)))


class RunningMean(layers.Layer):
    """It has nothing to train, and changes all the same."""

    def build(self, shape):
        self.mean = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.mean.assign(0.5 * self.mean + 0.1 * ops.mean(x, axis=0))
        return x - self.mean


def torch_statistics():
    import torch

    return layers.TorchModuleWrapper(torch.nn.BatchNorm1d(6, affine=False))


@pytest.mark.parametrize("layer", ["auto", "after"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.BatchNormalization(center=False, scale=False, momentum=0.9),
        RunningMean,
        pytest.param(torch_statistics, marks=only_on("torch")),
    ],
)
@pytest.mark.filterwarnings(NO_SCORE, "ignore:DBC is NaN")
@pytest.mark.no_folds
def test_a_layer_whose_statistics_change_is_not_fixed(make, layer, capsys):
    def fit(*callbacks):
        stack = [make(), layers.Identity(name="after"), curved()]
        model = frozen(keras.Sequential([keras.Input((6,)), *stack]))
        model.fit(FEATURES, Y, epochs=3, shuffle=False, callbacks=list(callbacks), verbose=0)
        return model

    model = fit(callback := DBCCallback(**SMALL, layer=layer))
    assert list(callback.report().curves["dbc_risk"]) == [0, 1, 2]
    assert "frozen" not in capsys.readouterr().out
    expected = dbc_and_risk(model, FEATURES, Y, **SMALL, layer=layer)
    np.testing.assert_allclose(callback.results[-1].crossings, expected.crossings, atol=2 / 256)
    assert callback.results[-1].risk == pytest.approx(expected.risk, abs=1e-5)
    np.testing.assert_array_equal(*(m.predict_on_batch(FEATURES) for m in (model, fit())))


def test_a_mask_that_is_taken_last_does_not_run_the_trained_layers():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(200, 5, 2)) * rng.integers(2, size=(200, 5, 1))
    inputs, spy = keras.Input((5, 2)), Spy()
    is_real = ops.any(ops.not_equal(inputs, 0), axis=2)
    states = layers.Dense(4)(inputs) * ops.cast(is_real, "float32")[..., None]
    pooled = layers.GlobalAveragePooling1D()(spy(layers.Dense(4)(states)), mask=is_real)
    model = frozen(keras.Model(inputs, layers.Dense(2)(pooled)))
    leaves = Options().features(model, series, np.arange(200) % 2).data.take(np.arange(200))
    assert any(np.array_equal(leaf, series.any(axis=2)) for leaf in leaves)
    assert max(filter(None, spy.calls)) < 20


@pytest.mark.parametrize(("given", "declared"), [("int64", "int32"), ("float32", "float32")])
def test_masks_that_are_made_between_trained_layers_need_no_pass_over_the_ids(given, declared):
    ids = np.random.default_rng(0).integers(9, size=(200, 5)).astype(given)
    inputs, spy = keras.Input((5,), dtype=declared), Spy()
    states = layers.Embedding(9, 4)(inputs)
    for _ in range(2):
        mask = ops.expand_dims(ops.not_equal(inputs, 0), 1)
        states = spy(layers.MultiHeadAttention(1, 2)(states, states, attention_mask=mask))
    model = frozen(keras.Model(inputs, layers.Dense(2)(layers.Flatten()(states))))
    features = Options().features(model, ids, ids[:, 0] % 2)
    np.testing.assert_array_equal(features.data.take(np.arange(200)), [ids])
    assert features.classifier.discrete == [True]
    assert max(filter(None, spy.calls)) < 20
