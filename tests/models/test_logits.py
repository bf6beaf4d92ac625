"""Each form of model gives its plain twin's result, or a clear error."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy.special import logit

from keras_dbc import DBCCallback, local_dbc
from tests.callbacks.test_dbc_callback import AlwaysDropout
from tests.helpers import (
    KEYS,
    NO_SCORE,
    SMALL,
    assert_identical,
    assert_left_out,
    assert_twins,
    blobs,
    curved,
    curved_weights,
    dbc_and_risk,
    frozen,
    linear,
    measured_in_fit,
)

X, Y = blobs()


@pytest.fixture(scope="module")
def twin():
    return dbc_and_risk(curved(), X, Y, **SMALL)


class Subclassed(keras.Model):
    def __init__(self, single=False, finish=None):
        super().__init__()
        w = [keras.initializers.Constant(v) for v in curved_weights(single=single)]
        self.hidden = layers.Dense(6, "tanh", kernel_initializer=w[0], name="hidden")
        self.last = layers.Dense(2 - single, kernel_initializer=w[2], bias_initializer=w[3])
        self.finish = finish or (lambda z: z)

    def call(self, x):
        return self.finish(self.last(self.hidden(x)))


def functional():
    inputs = keras.Input((6,))
    return keras.Model(inputs, layers.Softmax()(curved()(inputs)))


def scaled(factor, **options):
    model = curved(**options)
    model.layers[-1].set_weights([factor * w for w in model.layers[-1].get_weights()])
    return model


def with_policy(name, **options):
    keras.config.set_dtype_policy(name)
    try:
        return curved(**options)
    finally:
        keras.config.set_dtype_policy("float32")


def cast():
    return [layers.Activation("linear", dtype="float32")]


BINARY, SPARSE = "binary_crossentropy", "sparse_categorical_crossentropy"
FROM_LOGITS = keras.losses.BinaryCrossentropy(from_logits=True)
MODELS = {
    "functional": lambda: frozen(functional(), SPARSE),
    "subclassed, unbuilt": lambda: frozen(Subclassed()),
    "softmax as an op": lambda: frozen(Subclassed(finish=ops.softmax), SPARSE),
    "one logit": lambda: frozen(curved(single=True), keras.losses.BinaryCrossentropy(True)),
    "hinge": lambda: frozen(curved(single=True), "hinge"),
    "flat output": lambda: frozen(
        curved(single=True, activation="sigmoid", after=[layers.Reshape(())]), BINARY
    ),
    "saturated sigmoid": lambda: frozen(scaled(1e3, single=True, activation="sigmoid"), BINARY),
    "saturated softmax": lambda: frozen(scaled(1e3, activation="softmax"), SPARSE),
    "float16": lambda: frozen(with_policy("mixed_float16", activation="softmax"), SPARSE),
    "bfloat16": lambda: frozen(
        with_policy("mixed_bfloat16", single=True, activation="sigmoid", after=cast()), BINARY
    ),
    "always-on dropout": lambda: frozen(curved(between=[AlwaysDropout(0.5)])),
    "eager": lambda: frozen(curved(), run_eagerly=True),
}


@pytest.mark.parametrize("form", MODELS)
@pytest.mark.slow
@pytest.mark.no_folds
def test_models(form, twin):
    model = MODELS[form]()
    assert_twins(measured_in_fit(model, X, Y, batch_size=120), twin)
    assert_twins(dbc_and_risk(model, X, Y, **SMALL), twin)
    if "16" in form:
        assert model.layers[0].compute_dtype == form


@pytest.mark.slow
def test_a_loaded_model(twin, tmp_path):
    frozen(curved(single=True, activation="sigmoid"), BINARY).save(tmp_path / "model.keras")
    for compile_ in (True, False):
        model = keras.saving.load_model(tmp_path / "model.keras", compile=compile_)
        assert_twins(dbc_and_risk(model, X, Y, **SMALL), twin)
    model.save(tmp_path / "again.keras")  # measuring leaves nothing behind on the layers
    assert keras.saving.load_model(tmp_path / "again.keras").layers[-1].activation(0.0) == 0.5


@pytest.mark.filterwarnings(NO_SCORE)
@pytest.mark.slow
def test_an_unbuilt_model_trains_the_same():
    def weights(callbacks):
        keras.utils.set_random_seed(0)
        stack = [layers.Dense(8, "relu"), layers.Dropout(0.2), layers.Dense(2, "softmax")]
        model = keras.Sequential(stack)
        model.compile("adam", SPARSE)
        model.fit(X, Y, epochs=2, shuffle=False, callbacks=callbacks, verbose=0)
        return model.get_weights()

    assert_identical(weights([DBCCallback(**SMALL)]), weights([]))
    with pytest.raises(ValueError, match="is not built"):
        local_dbc(Subclassed(), X, Y)


@pytest.mark.slow
def test_an_ambiguous_output_needs_from_logits(twin):
    model = Subclassed(single=True, finish=ops.sigmoid)
    model(X)
    with pytest.raises(ValueError, match=r"Cannot tell.*from_logits=True or from_logits=False"):
        dbc_and_risk(model, X, Y, **SMALL)
    # Far from the boundary this sigmoid rounds to 1, which moves the risk but no crossing.
    told = dbc_and_risk(model, X, Y, **SMALL, from_logits=False)
    assert_twins(told, twin, risk_atol=5e-3)
    assert_twins(dbc_and_risk(frozen(model, BINARY), X, Y, **SMALL), told)
    with pytest.raises(ValueError, match="its loss expects probabilities"):
        dbc_and_risk(frozen(curved(single=True), BINARY), X, Y)
    with pytest.raises(ValueError, match="not probabilities"):
        dbc_and_risk(curved(single=True), X, Y, from_logits=False)


@pytest.mark.parametrize("options", [{"single": True, "activation": "sigmoid"}, {}])
def test_a_threshold_moves_the_boundary(options, twin):
    moved = curved(single=True)
    moved.layers[-1].bias.assign_sub(np.float32([logit(0.99)]))
    expected = dbc_and_risk(moved, X, Y, **SMALL)
    assert np.nanmax(np.abs(expected.crossings - twin.crossings)) > 0.02
    assert_twins(dbc_and_risk(curved(**options), X, Y, **SMALL, threshold=0.99), expected)


@pytest.mark.parametrize(("as_dict", "output"), [(True, "kind"), (False, "kind"), (False, 1)])
@pytest.mark.slow
@pytest.mark.no_folds
def test_a_choice_of_output(as_dict, output, twin):
    def pack(size, kind):
        return {"size": size, "kind": kind} if as_dict else [size, kind]

    inputs = keras.Input((6,))
    kind = layers.Softmax(name="kind")(curved()(inputs))
    model = keras.Model(inputs, pack(layers.Dense(1, name="size")(inputs), kind))
    frozen(model, pack("mse", SPARSE))
    callback = DBCCallback(**SMALL, output=output)
    assert_twins(measured_in_fit(model, X, pack(X[:, 0], Y), callback=callback), twin)
    with pytest.raises(ValueError, match=r"`output=`, one of .*'kind'"):
        dbc_and_risk(model, X, Y)


def test_batch_normalisation_uses_its_moving_statistics(twin):
    model = curved(between=[layers.BatchNormalization(epsilon=1e-9)])
    assert_twins(dbc_and_risk(model, X, Y, **SMALL), twin)


@pytest.mark.no_folds
def test_augmentation_is_off(twin):
    stack = [layers.Reshape((2, 3, 1)), layers.RandomFlip(), layers.Flatten(), curved()]
    assert_twins(measured_in_fit(frozen(keras.Sequential([keras.Input((6,)), *stack])), X, Y), twin)


class ThroughNumpy(layers.Layer):
    def call(self, x):
        return ops.convert_to_tensor(ops.convert_to_numpy(x))

    def compute_output_shape(self, shape):
        return shape


def test_a_layer_that_cannot_be_traced(twin):
    assert_twins(dbc_and_risk(curved(between=[ThroughNumpy()]), X, Y, **SMALL), twin)


def sequential(shape, *stack, **options):
    return keras.Sequential([keras.Input(shape, **options), *stack])


def stateful():
    rnn = layers.SimpleRNN(2, stateful=True)
    return sequential((6,), layers.Reshape((6, 1)), rnn, batch_size=8)


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (lambda: frozen(linear(single=True), FROM_LOGITS), X[:, 0], "regression targets"),
        (lambda: frozen(linear(activation="softmax"), BINARY), X[:, :2] > 0, "multi-label"),
        (lambda: frozen(linear(single=True, activation="softmax"), BINARY), Y, "over one unit"),
        (lambda: frozen(stateful()), Y, "stateful RNN"),
    ],
)
def test_what_the_analysis_refuses_a_fit_leaves_out(make, y, message, capsys):
    with pytest.raises(ValueError, match=message):
        local_dbc(make(), X, y)
    line = f"no .*boundary, because .*{message}"
    assert not set(KEYS) & set(assert_left_out(capsys, line, make(), X, y, batch_size=8))


def test_per_pixel_outputs_are_refused():
    with pytest.raises(ValueError, match="per pixel"):
        local_dbc(sequential((6,), layers.Reshape((2, 3, 1)), layers.Conv2D(2, 1)), X, Y)
