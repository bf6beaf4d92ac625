"""Stand-ins for masked sequences keep their row's padding."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback
from tests.helpers import SMALL, dbc_and_risk, drawn, only_on


def sequences(count, steps=30, padding=0.0, seed=0):
    """Series whose class is the level at which they end, labels and masks."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    lengths, x = rng.integers(4, steps + 1, (count, 1)), rng.normal(size=(count, steps, 3)) / 2
    x[..., 0] += (2 * y[:, None] - 1) * np.arange(steps) / (lengths - 1)
    mask = np.arange(steps) < lengths
    return np.where(mask[..., None], x, padding).astype("float32"), y, mask


@pytest.mark.any_backend
@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("is_an_input", [False, True])
def test_only_real_steps_are_blended_and_only_from_real_steps(side, is_an_input):
    x, y, mask = sequences(200, padding=-999)
    x, mask = x[:, ::side], mask[:, ::side]
    if is_an_input:
        stand_ins, made, own = drawn([x, mask], y, [False, False])
        np.testing.assert_array_equal(made[1], own[1])
    else:
        stand_ins, made, own = drawn(x, y, mask_value=-999)
    real = mask[stand_ins.rows]
    assert (made[0][~real] == -999).all()
    assert np.abs(made[0][real]).max() < 10
    assert np.mean(made[0][real] != own[0][real]) > 0.99


@pytest.mark.slow
@pytest.mark.any_backend
def test_a_good_model_of_padded_sequences_has_a_low_risk():
    (x, y, _), (x_test, y_test, _) = sequences(400), sequences(1000, seed=1)
    keras.utils.set_random_seed(0)
    stack = [layers.Masking(), layers.GRU(16), layers.Dense(2, "softmax")]
    model, callback = keras.Sequential([keras.Input((30, 3)), *stack]), DBCCallback(n_pairs=0)
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=12, batch_size=100, callbacks=[callback], verbose=0)
    assert np.mean(model.predict_on_batch(x_test).argmax(axis=1) != y_test) < 0.05
    assert callback.results[-1].risk < 0.15
    assert callback.report().status in ("improving", "levelled off")


@only_on("torch")  # which runs eagerly, so the layer sees values
@pytest.mark.filterwarnings("ignore::keras_dbc.DBCWarning")  # that the model is untrained
def test_a_recurrent_layer_never_gets_a_mask_with_holes():
    """cuDNN refuses those."""
    seen = []

    class Watched(layers.GRU):
        def call(self, sequences, initial_state=None, mask=None, training=False):
            seen.append(mask)
            return super().call(sequences, initial_state, mask, training)

    x, y, mask = sequences(200, steps=8)
    inputs = [keras.Input((8, 3)), keras.Input((8,), dtype="bool")]
    state = Watched(4, name="gru")(inputs[0], mask=inputs[1])
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(state))
    dbc_and_risk(model, [x, mask], y, layer="gru", **SMALL)
    masks = np.concatenate([keras.ops.convert_to_numpy(each) for each in seen]).astype(int)
    assert len(masks) > 2000
    assert (np.diff(masks) <= 0).all()
