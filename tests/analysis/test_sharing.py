"""`compare` measures every model on the same stand-ins."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCWarning, compare
from tests.helpers import blobs, frozen, linear, nearest_centre, only_on

X, Y = blobs(200)
Y[:30] = 1 - Y[:30]


def assert_alike(models, x, y, stand_ins):
    found = compare(models, x, y, n_pairs=0)
    first, second = found.results.values()
    assert first.stand_ins == second.stand_ins == stand_ins
    assert 0.01 < first.risk == pytest.approx(second.risk, abs=1e-4)
    assert {found.recommended, *found.too_close} == set(models)
    assert len(set(found.training_accuracy.values())) == 1


def test_a_frozen_layer_changes_nothing():
    x = (np.random.default_rng(0).random((200, 600)) < 0.02).astype("float32")
    models = {}
    for name in ("trained", "frozen"):
        keras.utils.set_random_seed(0)
        hidden = layers.Dense(16, "relu", trainable=name == "trained")
        models[name] = keras.Sequential([keras.Input((600,)), hidden, layers.Dense(2)])
    assert_alike(models, x, Y, ("swapped words",))


@pytest.mark.any_backend
def test_unscaled_columns_with_gaps_go_through_each_models_preprocessing():
    scale = np.array([1e4, 1, 1, 1e-3, 1, 1], "float32")
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X * scale)
    (w, b), models = nearest_centre(), {}
    for factor in (1, 3):
        fill = layers.Lambda(lambda x, k=factor: keras.ops.nan_to_num(x) / (k * scale))
        models[factor] = keras.Sequential([keras.Input((6,)), fill, layers.Dense(2)])
        models[factor].set_weights([factor * w, b])
    assert_alike(models, x, Y, ("blended neighbours",))


@only_on("tensorflow")
def test_raw_text_is_varied_before_each_vocabulary_and_strings_are_borrowed():
    rng = np.random.default_rng(0)
    words, towns = [f"w{i}" for i in range(800)], ["New York", "Oslo", "San Juan"]
    x = {
        "text": np.array([", ".join(rng.choice(words, 6)).upper() for _ in Y], object),
        "town": np.array(towns, object)[np.where(rng.random(200) < 0.9, Y, 1 + Y)],
        "size": X[:, 0],
    }
    vectors, models = rng.normal(size=(804, 2)), {}
    for step in (1, -1):
        inputs = {
            name: keras.Input((), dtype="float32" if name == "size" else "string", name=name)
            for name in x
        }
        text = layers.TextVectorization(vocabulary=words[::step], output_mode="multi_hot")
        town = layers.StringLookup(vocabulary=towns, num_oov_indices=0, output_mode="one_hot")
        size = layers.Reshape((1,))(inputs["size"])
        joined = layers.Concatenate()([text(inputs["text"]), town(inputs["town"]), size])
        models[step] = keras.Model(inputs, (head := layers.Dense(2))(joined))
        head.set_weights([np.r_[[[9, -9]], vectors[:800][::step], vectors[800:]], np.zeros(2)])
    assert_alike(models, x, Y, ("swapped words", "blended neighbours", "neighbours' categories"))


class Preprocessing(keras.Sequential):
    """As KerasHub's tasks, it changes its rows in `fit` and not in a direct call."""

    def preprocess_samples(self, x, y=None, sample_weight=None):
        return keras.utils.pack_x_y_sample_weight(-x, y, sample_weight)


@pytest.mark.any_backend
@pytest.mark.parametrize("order", [1, -1])
def test_each_model_gets_the_rows_as_its_own_fit_would(order):
    w, b = nearest_centre()
    model = Preprocessing([keras.Input((6,)), layers.Dense(2)])
    model.set_weights([-w, b])
    assert_alike(dict([("a", model), ("b", linear())][::order]), X, Y, ("blended neighbours",))


@pytest.mark.any_backend
def test_models_that_cannot_share_are_not_ranked():
    x, y = blobs(n_classes=3)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=2)
    models = {"all": linear(n_classes=3), "some": frozen(linear(n_classes=3), loss)}
    with pytest.warns(DBCWarning, match="cannot share stand-ins.*different rows"):
        found = compare(models, x, y, n_pairs=0)
    assert (found.errors, len(found.too_close)) == (None, 1)
    assert "Recommended" not in str(found)
    assert "Risk" not in str(found)
