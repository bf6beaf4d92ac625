"""Fits whose size meets a limit: the device's, or one of ours."""

import tracemalloc
import warnings

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, assess, data
from keras_dbc.models.options import Options
from keras_dbc.utils.convert import gather_padded
from tests.helpers import (
    SMALL,
    Spy,
    assert_left_out,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    only_on,
)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def with_backbone(*between):
    model = curved(between=between)
    model.get_layer("hidden").trainable = False
    return frozen(model)


@pytest.mark.parametrize("batch_size", [2, 4, 8])
@pytest.mark.no_folds
def test_a_backbone_that_fits_only_at_the_users_batch_size_is_measured(batch_size):
    callback = DBCCallback(**SMALL)
    with_backbone(Spy(batch_size)).fit(
        *blobs(), batch_size=batch_size, callbacks=[callback], verbose=0
    )
    assert_twins(
        callback.results[0], dbc_and_risk(with_backbone(), *blobs(), **SMALL, layer="auto")
    )


@pytest.mark.any_backend
def test_one_that_fits_a_single_row_costs_only_the_measurement(capsys):
    line = "no .*risk.*, because .*out of memory"
    logs = assert_left_out(capsys, line, with_backbone(Spy(1)), *blobs(20), batch_size=1)
    assert np.isfinite(logs["loss"]).all() and "dbc_risk" not in logs


@only_on("torch")
@pytest.mark.no_folds
def test_a_backbone_that_needs_half_precision_is_run_once():
    class HalfOnly(layers.Dense):
        def call(self, x):
            rows.append(len(x))
            return x.bfloat16() @ keras.ops.convert_to_tensor(self.kernel)

    rows, backbone = (
        [],
        HalfOnly(6, kernel_initializer="identity", trainable=False, dtype="mixed_bfloat16"),
    )
    model = frozen(keras.Sequential([keras.Input((6,)), backbone, linear()]))
    afresh = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: rows.clear())
    logs = model.fit(
        *blobs(), epochs=2, callbacks=[DBCCallback(**SMALL), afresh], verbose=0
    ).history
    assert sum(rows) == 120
    assert logs["dbc_risk"][1] < 0.05


@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore::keras_dbc.DBCWarning")
def test_memory_grows_no_faster_than_the_classes():
    def fit(n_classes):
        model, rows = frozen(linear(16, n_classes)), blobs(2 * n_classes, 16, n_classes)
        callbacks = [DBCCallback(n_neighbors=1)]
        return peak_of(lambda: model.fit(*rows, batch_size=256, callbacks=callbacks, verbose=0))

    assert fit(8000) < 4 * fit(2000)


@only_on("tensorflow")
def test_one_long_text_neither_breaks_the_cap_nor_shrinks_the_sample(budget):
    budget(sample=2**22)
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    x = np.array(
        [f"c{label} " + " ".join(map(str, rng.integers(2000, size=8))) for label in y], object
    )
    x[5] *= 400
    (vectorize := layers.TextVectorization()).adapt(x)
    stack = [vectorize, layers.Embedding(3000, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((), dtype="string"), *stack, layers.Dense(2)])
    features = Options().features(model, x, y)
    assert features.data.columns[0].shape == (2999, 9)
    assert peak_of(lambda: assess(model, x, y)) < 8 * 3000 * 3600 / 2**20  # all rows, padded


@pytest.mark.any_backend
def test_one_long_sequence_does_not_pad_a_whole_stream(budget):
    budget(limit=2**16)

    class Batches(keras.utils.PyDataset):
        num_batches = 40

        def __getitem__(self, index):
            return np.random.default_rng(index).random((4, 1000 if index == 9 else 5)), np.arange(
                4
            ) % 2

    assert data.load(Batches()).columns[0].shape == (156, 5)


@pytest.mark.any_backend
@pytest.mark.parametrize("is_stream", [False, True])
def test_many_classes_of_wide_rows_are_sampled_and_not_refused(budget, is_stream):
    import tensorflow as tf

    budget(most_rows=256 * (1 if is_stream else 4))
    x, y = blobs(400 * 6, d=16, n_classes=400)
    model = keras.Sequential(
        [
            keras.Input((16,)),
            layers.Dense(16, kernel_initializer="identity", trainable=False),
            linear(16, 400),
        ]
    )
    rows = [tf.data.Dataset.from_tensor_slices((x, y)).batch(100)] if is_stream else [x, y]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Classes .* have fewer")
        found = dbc_and_risk(model, *rows, **SMALL, layer="auto")
    assert found.valid_fraction > 0.5 and found.risk_applies
    assert np.isnan(assess(model, x, y).accuracy)


@pytest.mark.any_backend
def test_batches_are_gathered_as_keras_pads_them_and_are_not_all_held():
    rng = np.random.default_rng(0)
    batches = [rng.integers(9, size=(2, width)) for width in (3, 5, 2, 6, 4)]
    (joined,) = gather_padded(([batch] for batch in batches), 10)
    rows = [row for batch in batches for row in batch]
    np.testing.assert_array_equal(joined, keras.utils.pad_sequences(rows, padding="post"))
    megabytes = ([np.ones((1, 2**17))] for _ in range(20))
    assert peak_of(lambda: gather_padded(megabytes, 20)) < 25
