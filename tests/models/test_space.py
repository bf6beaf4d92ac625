import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback, boundary_points, global_dbc, local_dbc
from keras_dbc.models import engine
from tests.helpers import (
    SMALL,
    blobs,
    curved,
    curved_weights,
    dbc_and_risk,
    explicit_points,
    frozen,
    measured_in_fit,
    pca_score,
    trainable,
)
from tests.models.test_logits import Subclassed, functional

pytestmark = pytest.mark.no_folds
X, Y = blobs()


def assert_flat_in(hidden, result, margins):
    """`margins` are linear in `hidden`, so both crossings and scores have a closed form."""
    assert result.valid_fraction == 1
    start, end = margins[result.anchors, None], margins[result.neighbors]
    np.testing.assert_allclose(result.crossings, start / (start - end), atol=1e-4)
    expected = [pca_score(explicit_points(hidden, result, i)) for i in range(len(result.scores))]
    np.testing.assert_allclose(result.scores, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "layer"),
    [(curved, "hidden"), (curved, 0), (functional, "hidden"), (Subclassed, "hidden")],
)
@pytest.mark.slow
def test_bisects_in_the_hidden_space(make, layer):
    model, (w1, _, w2, b2) = make(), curved_weights(single=True)
    model(X)
    hidden = np.tanh(X @ w1)
    assert_flat_in(hidden, local_dbc(model, X, Y, **SMALL, layer=layer), (hidden @ w2 + b2)[:, 0])
    assert global_dbc(model, X, Y, n_pairs=30, layer=layer).eigenvalues[-1] < 1e-8


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.slow
def test_features_follow_training_unless_they_are_frozen(is_frozen, monkeypatch):
    spaces, points = [], engine.Engine.encode
    monkeypatch.setattr(
        engine.Engine, "encode", lambda e, x: spaces.append(e.classifier.space) or points(e, x)
    )
    model = trainable()
    model.get_layer("hidden").trainable = not is_frozen
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    callback = DBCCallback(**SMALL, layer="hidden")
    result = measured_in_fit(model, X, Y, callback=callback, epochs=3, batch_size=4)
    assert sum(bool(space.steps) for space in spaces) == (1 if is_frozen else 3)
    w1, b1, w2, b2 = model.get_weights()
    hidden = np.maximum(X @ w1 + b1, 0)
    assert_flat_in(hidden, result, (hidden @ w2 + b2) @ [-1, 1])


def test_unknown_and_bypassed_layers_are_refused():
    with pytest.raises(ValueError, match=r"not a layer that the model calls.*'hidden'"):
        local_dbc(curved(), X, Y, layer="hiden")
    inputs = keras.Input((6,))
    model = keras.Model(inputs, curved()(inputs + layers.Dense(6, name="branch")(inputs)))
    with pytest.raises(ValueError, match="skip connection"):
        local_dbc(model, X, Y, layer="branch")


TOKENS = np.random.default_rng(0).integers(1, 11, (120, 5)) + 10 * Y[:, None]
TABLE = np.random.default_rng(1).normal(size=(21, 3)) / 4 + np.outer(np.arange(21) > 10, [2, 0, 0])


def text_model(dtype="int32", **options):
    stack = [layers.Embedding(21, 3, **options), layers.GlobalAveragePooling1D(name="pool")]
    model = keras.Sequential([keras.Input((5,), dtype=dtype), *stack, layers.Dense(1, "sigmoid")])
    model.set_weights([TABLE, np.eye(3, 1), np.array([-1.0])])
    return frozen(model, "binary_crossentropy")


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_tokens_are_measured_at_the_embedding(dtype):
    result = measured_in_fit(text_model(dtype), TOKENS.astype(dtype), Y)
    assert_flat_in(TABLE[TOKENS], result, TABLE[TOKENS][..., 0].mean(axis=1) - 1)
    with pytest.raises(ValueError, match="no input lies between two ids"):
        boundary_points(text_model(dtype), TOKENS[:2], TOKENS[1:3])


def test_padding_masks_are_respected():
    tokens = np.where(np.arange(5) < 1 + np.arange(120)[:, None] // 24, TOKENS, 0)
    model, mask = text_model(mask_zero=True), (tokens > 0)[..., None]
    pooled = (TABLE[tokens] * mask).sum(axis=1) / mask.sum(axis=1)
    assert_flat_in(pooled, dbc_and_risk(model, tokens, Y, **SMALL, layer="pool"), pooled[:, 0] - 1)
    for layer in (None, 0):  # without the mask, short texts of class 1 would be misread
        result = dbc_and_risk(model, tokens, Y, **SMALL, layer=layer)
        assert result.valid_fraction == 1
        assert result.risk_fit < 0.01


def test_ids_beside_numbers():
    ids, numbers = keras.Input((5,), dtype="int32"), keras.Input((6,))
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(21, 3)(ids))
    model = keras.Model([ids, numbers], layers.Dense(1)(layers.Concatenate()([pooled, numbers])))
    w = np.r_[1, 0, 0, [0.02] * 6]
    model.set_weights([TABLE, w[:, None], np.array([-1.0])])
    margins = np.hstack([TABLE[TOKENS].mean(axis=1), X]) @ w - 1
    hidden = np.hstack([TABLE[TOKENS].reshape(120, -1), X])
    assert_flat_in(hidden, local_dbc(model, [TOKENS, X], Y, **SMALL), margins)


def test_ids_without_an_embedding_are_measured_where_they_become_numbers():
    inputs = keras.Input((5,), dtype="int32")
    counts = ops.sum(ops.one_hot(inputs, 21), axis=1)
    model = keras.Model(inputs, layers.Dense(1)(layers.Identity(name="counts")(counts)))
    model.set_weights([TABLE[:, :1], np.array([-5.0])])
    bags = np.eye(21)[TOKENS].sum(axis=1)
    assert_flat_in(bags, local_dbc(model, TOKENS, Y, **SMALL), bags @ TABLE[:, 0] - 5)
    assert local_dbc(model, TOKENS, Y, **SMALL, layer="counts").valid_fraction == 1
