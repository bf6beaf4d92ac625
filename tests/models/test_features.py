"""Raw inputs that the model, or its `fit`, turns into numbers give their plain twin's result."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback, DBCWarning, compare, global_dbc, suspect_labels
from tests.data.test_loading import tf_rows
from tests.helpers import (
    NO_SCORE,
    SMALL,
    NoEpoch,
    assert_same_boundary,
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

X, Y = blobs()
RNG = np.random.default_rng(0)
WORDS = [[f"{'ab'[label]}{i}" for i in RNG.integers(60, size=RNG.integers(3, 8))] for label in Y]
TEXTS = np.array([" ".join(words) for words in WORDS], object)
VOCABULARY = [f"{letter}{i}" for letter in "ab" for i in range(60)]
IDS = keras.utils.pad_sequences(
    [[2 + VOCABULARY.index(w) for w in t] for t in WORDS], padding="post"
)
TABLE = RNG.normal(size=(122, 3)) / 4 + np.outer(np.arange(122) >= 62, [2, 0, 0])
TABLE[0] = 0  # as ragged rows are padded
BINARY = "binary_crossentropy"


def text_head(mask_zero=True, **options):
    stack = [layers.Embedding(122, 3, mask_zero=mask_zero), layers.GlobalAveragePooling1D()]
    model = keras.Sequential(
        [keras.Input((None,), dtype="int32", **options), *stack, layers.Dense(1, "sigmoid")]
    )
    model.set_weights([TABLE, np.eye(3, 1), np.array([-1.0])])
    return model


def from_text(*stack):
    return keras.Sequential([keras.Input((), dtype="string"), *stack])


@pytest.fixture(scope="module")
def text_twin():
    return dbc_and_risk(text_head(), IDS, Y, **SMALL)


@only_on("tensorflow")  # the other backends have no tensors of text
@pytest.mark.parametrize("container", ["objects", "batches"])
def test_raw_text(container, text_twin):
    given = {
        "objects": (TEXTS, Y),
        "batches": (tf_rows(TEXTS, Y).batch(16),),
    }[container]
    model = frozen(from_text(layers.TextVectorization(vocabulary=VOCABULARY), text_head()), BINARY)
    assert_twins(measured_in_fit(model, *given), text_twin)


@only_on("tensorflow")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model gets")
def test_raw_text_in_training_and_in_every_function(text_twin):
    def make():
        model = from_text(layers.TextVectorization(vocabulary=VOCABULARY), text_head())
        model.compile("adam", BINARY)
        return model

    assert_trains_the_same(make, lambda: (TEXTS, Y))
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        compared = compare({"a": make()}, TEXTS.astype(str), Y, **SMALL)
    assert_same_boundary(compared.results["a"], text_twin)
    assert global_dbc(make(), list(TEXTS), Y, n_pairs=9).score == pytest.approx(
        global_dbc(text_head(), IDS, Y, n_pairs=9).score
    )
    assert suspect_labels(
        make(), pd.Series(TEXTS), np.where(np.arange(120) == 5, 1 - Y, Y), n=1
    ).rows == [5]


@only_on("tensorflow")
def test_text_as_word_counts():
    vectorise, head = (
        layers.TextVectorization(vocabulary=VOCABULARY, output_mode="count"),
        layers.Dense(1, "sigmoid"),
    )
    model = from_text(vectorise, head)
    head.set_weights([TABLE[1:, :1] - 1, np.zeros(1)])
    expected = dbc_and_risk(
        keras.Sequential([keras.Input((121,)), head]), np.array(vectorise(TEXTS)), Y, **SMALL
    )
    assert_twins(dbc_and_risk(model, TEXTS, Y, **SMALL), expected)


@only_on("tensorflow")
@pytest.mark.no_folds
def test_a_table_through_feature_space():
    colour = np.array(["red", "green", "blue"], object)[(Y + (np.arange(120) % 5 == 0)) % 3]
    columns = {
        "colour": colour,
        "code": 10**6 + (Y ^ (np.arange(120) % 7 == 0)),
        "town": colour + "ville",
        "size": 1e4 * X[:, 0],
    }
    kinds = {
        "colour": "string_categorical",
        "code": "integer_categorical",
        "size": "float_normalized",
    }
    space = keras.utils.FeatureSpace({**kinds, "town": keras.utils.FeatureSpace.string_hashed(4)})
    space.adapt(tf_rows(columns).map(lambda row: row).batch(120))
    inputs, head = space.get_inputs(), layers.Dense(1, "sigmoid")
    model = frozen(keras.Model(inputs, head(space.get_encoded_features())), BINARY)
    encoded = np.array(space(columns))
    head.set_weights([np.linalg.lstsq(encoded, 2.0 * Y - 1, rcond=1e-4)[0][:, None], np.zeros(1)])
    expected = dbc_and_risk(
        keras.Sequential([keras.Input(encoded.shape[1:]), head]), encoded, Y, **SMALL
    )
    assert_twins(measured_in_fit(model, tf_rows(columns, Y).batch(32)), expected)
    assert_twins(dbc_and_risk(model, dict(pd.DataFrame(columns)), Y, **SMALL), expected)


@only_on("tensorflow")
def test_ids_too_large_for_float32(text_twin):
    lookup = layers.IntegerLookup(vocabulary=10**10 + np.arange(2, 122), mask_token=0)
    model = keras.Sequential([keras.Input((7,), dtype="int64"), lookup, text_head()])
    result = dbc_and_risk(model, np.where(IDS > 0, 10**10 + IDS.astype("int64"), 0), Y, **SMALL)
    assert (result.valid_fraction, result.stand_ins) == (1, text_twin.stand_ins)


def test_gaps_that_the_model_fills():
    x = X.copy()
    x[RNG.integers(120, size=9), 2] = np.nan
    inputs = keras.Input((6,))
    model = frozen(keras.Model(inputs, curved()(ops.where(ops.isnan(inputs), 0.5, inputs))))
    assert_twins(
        measured_in_fit(model, x, Y), dbc_and_risk(curved(), np.nan_to_num(x, nan=0.5), Y, **SMALL)
    )


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_integer_table_is_numbers_whatever_the_weights_do(dtype):
    x = np.column_stack([RNG.integers(20_000, 90_000, (120, 2)), RNG.integers(18, 80, 120)])
    model = keras.Sequential([keras.Input((3,), dtype=dtype), layers.Dense(1, "sigmoid")])
    model.set_weights([np.array([[0.5], [-0.5], [0.0]]), np.zeros(1)])
    margins = x[:, 0] - x[:, 1]
    result = dbc_and_risk(model, x, margins > 0, **SMALL)
    start, end = margins[result.anchors, None], margins[result.neighbors]
    np.testing.assert_allclose(result.crossings, start / (start - end), atol=1e-3)
    assert result.stand_ins == ("blended neighbours",)


def test_batches_of_varying_length(text_twin):
    rows = np.argsort((IDS > 0).sum(axis=1), kind="stable")
    batches = tf_rows(IDS[rows], Y[rows]).map(lambda x, y: (x[x > 0], y)).padded_batch(16)
    assert_twins(measured_in_fit(frozen(text_head(), BINARY), batches), text_twin, same_rows=False)


@only_on("tensorflow")
@pytest.mark.slow
def test_ragged_rows(text_twin):
    import tensorflow as tf

    ragged = tf.RaggedTensor.from_tensor(IDS, padding=0)
    model = frozen(text_head(mask_zero=False, ragged=True), BINARY)
    assert_twins(measured_in_fit(model, ragged, Y), text_twin)
    assert_twins(dbc_and_risk(model, tf_rows(ragged, Y).batch(16), **SMALL), text_twin)


class Pipeline(keras.Sequential):
    """As KerasHub's models do, it preprocesses in `fit` and not in a direct call."""

    def preprocess_samples(self, x, y=None, sample_weight=None):
        return keras.utils.pack_x_y_sample_weight((x - 128) / 4, y, sample_weight)

    def fit(self, x, y, **options):
        return super().fit(*self.preprocess_samples(x, y), **options)


@pytest.mark.slow
def test_explicit_data_is_preprocessed_as_fits_is():
    raw, expected = 128 + 4 * X, dbc_and_risk(curved(), X, Y, **SMALL)
    model = frozen(Pipeline([keras.Input((6,)), curved()]))
    for given in ((), (raw, Y)):
        assert_twins(
            measured_in_fit(model, raw, Y, callback=DBCCallback(*given, **SMALL)), expected
        )


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.filterwarnings(NO_SCORE, "ignore:DBC is NaN")
@pytest.mark.parametrize("task", ["text", "image"])
def test_keras_hub_classifiers(task):
    hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    keras.utils.set_random_seed(0)
    if task == "text":
        tokenizer = hub.models.BertTokenizer(
            ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *VOCABULARY]
        )
        preprocessor = hub.models.BertTextClassifierPreprocessor(tokenizer, sequence_length=10)
        model = hub.models.BertTextClassifier(
            hub.models.BertBackbone(125, 1, 2, 8, 8), 2, preprocessor
        )
        raw = list(TEXTS)
    else:
        converter = hub.layers.ResNetImageConverter(image_size=(8, 8), scale=1 / 255)
        preprocessor = hub.models.ResNetImageClassifierPreprocessor(image_converter=converter)
        backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
        backbone.trainable = False
        model = hub.models.ResNetImageClassifier(backbone, 2, preprocessor)
        raw = (RNG.random((120, 12, 12, 3)) * 50 + 200 * Y[:, None, None, None]).astype("float32")
    model.compile(keras.optimizers.Adam(0.03))
    model.fit(raw, Y, epochs=8, batch_size=16, verbose=0)
    frozen(model)
    results = [
        measured_in_fit(model, raw, Y, callback=DBCCallback(*given, **SMALL))
        for given in ((), (raw, Y))
    ]
    inputs, model.preprocessor = keras.tree.map_structure(np.array, preprocessor(raw)), None
    for result in results:
        assert_twins(result, dbc_and_risk(model, inputs, Y, **SMALL, layer="auto"), same_rows=False)
    assert results[0].stand_ins == (
        ("swapped words",) if task == "text" else ("blended neighbours",)
    )


def test_a_trainer_without_call_is_told_to_add_one():
    class Trainer(keras.Model):
        def __init__(self):
            super().__init__()
            self.network = linear()

    callback = DBCCallback(X, Y)
    callback.set_model(Trainer())
    with pytest.raises(ValueError, match=r"Trainer has no call\(\).*def call"):
        callback.on_train_begin()


def with_cell(value):
    frame = pd.DataFrame(X, columns=list("abcdef")).astype({"c": object})
    frame.loc[100, "c"] = value
    return frame


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_cell("?"), r"Column 'c' of x mixes text \('\?' in row 100\).*to_numeric"),
        (dict(with_cell("?")), r"x\['c'\] mixes text"),
        (with_cell(None), "Row 100 of x holds a NaN"),
        (pd.DataFrame(X).assign(town="Oslo"), r"Column 'town' of x holds text.*dict\(table\)"),
        (X[:, :5], r"cannot be called on rows of x, which are float32 \(None, 5\)"),
        ([[1.0, 2], [3.0]] * 60, "differ in length.*pad_sequences"),
        (X.astype(complex), "neither real numbers nor text"),
        ("rows.csv", "of type str, which `fit` does not take"),
    ],
    ids=range(8),
)
@pytest.mark.any_backend
def test_what_cannot_be_measured_is_named_early(x, message):
    callbacks = [DBCCallback(x, None if isinstance(x, str) else Y), NoEpoch()]
    with pytest.raises(ValueError, match=message):
        frozen(linear()).fit(X, Y, callbacks=callbacks, verbose=0)
