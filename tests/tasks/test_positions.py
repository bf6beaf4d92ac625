import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, assess, suspect_labels
from tests.folds.by_hand import Batches

pytestmark = pytest.mark.any_backend


def fit(model, x, y, loss):
    model.compile(keras.optimizers.Adam(0.2), loss, metrics=["accuracy"])
    callbacks = [DBCCallback(), DBCEarlyStopping(verbose=0)]
    return model.fit(x, y, 25, 8, callbacks=callbacks, verbose=0).history


def test_padding_counts_for_nothing_and_suspects_name_their_token():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 13, (100, 8)) * (np.arange(8) < rng.integers(3, 9, (100, 1)))
    y = np.where(x > 0, x % 3, rng.integers(3, size=x.shape))
    y[[4, 50], [2, 0]] = (y[[4, 50], [2, 0]] + 1) % 3
    keras.utils.set_random_seed(0)
    model = keras.Sequential([layers.Embedding(13, 6, mask_zero=True), layers.Dense(3, "softmax")])
    logs = fit(model, x, y, "sparse_categorical_crossentropy")
    assert not [key for key in logs if key.startswith("dbc")]
    found = assess(model, x, y)
    assert found.predictions.shape == (100, 8, 3)
    assert found.accuracy == pytest.approx(1 - 2 / np.count_nonzero(x))
    assert found.baseline["accuracy"] == pytest.approx(np.bincount(y[x > 0]).max() / np.sum(x > 0))
    suspects = suspect_labels(model, x, y)
    assert len(suspects) == np.count_nonzero(x)
    assert set(zip(suspects.rows[:2], suspects.positions[:2], strict=True)) == {(4, 2), (50, 0)}
    assert suspects.n_wrong == 2


def test_an_ignored_class_counts_for_nothing_and_suspects_name_their_pixel():
    classes = np.random.default_rng(0).integers(3, size=(100, 4, 5))
    x = np.eye(3, dtype="float32")[classes]
    y = classes.copy()
    y[:, 0] = 255
    y[9, 2, 4] = (y[9, 2, 4] + 1) % 3
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4, 5, 3)), layers.Dense(3)])
    fit(model, x, y, keras.losses.SparseCategoricalCrossentropy(True, ignore_class=255))
    assert assess(model, x, y).accuracy == pytest.approx(1 - 1 / 1500)
    suspects = suspect_labels(model, x, y)
    assert (len(suspects), suspects.rows[0], *suspects.positions[0]) == (1500, 9, 2, 4)
    assert suspects.suggested[0] == classes[9, 2, 4]


def test_a_stream_whose_last_batch_is_short_still_has_a_class_at_each_position():
    rng = np.random.default_rng(0)
    texts = [rng.integers(1, 13, (20, length)) for length in (5, 8, 6)]
    keras.utils.set_random_seed(0)
    model = keras.Sequential([layers.Embedding(13, 6, mask_zero=True), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.2), "sparse_categorical_crossentropy")
    batches = Batches(lambda index: (texts[index], texts[index] % 3), [range(3)])
    model.fit(batches, epochs=5, shuffle=False, callbacks=[DBCCallback()], verbose=0)
    assert assess(model).accuracy > 0.95
