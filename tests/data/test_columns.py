"""Sparse matrices, Grain, distributed data sets, pandas and generators."""

import itertools
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops
from scipy import sparse

from keras_dbc import DBCCallback, data
from tests.data.test_loading import tf_rows
from tests.helpers import (
    BACKEND,
    SMALL,
    NoStep,
    assert_left_out,
    assert_trains_the_same,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    measured_in_fit,
    only_on,
    trainable,
)

X, Y = blobs()
X[np.abs(X) < 0.5] = 0


@pytest.fixture(scope="module")
def twin():
    return dbc_and_risk(curved(), X, Y, **SMALL)


def backend_sparse():
    if BACKEND == "torch":
        return ops.convert_to_tensor(X).to_sparse()
    if BACKEND == "jax":
        from jax.experimental.sparse import BCOO

        return BCOO.fromdense(X)
    import tensorflow as tf

    return tf.sparse.from_dense(X)


def tf_sparse_batches():
    import tensorflow as tf

    return tf_rows(tf.sparse.from_dense(X), Y).batch(16)


def grain_batches():
    return pytest.importorskip("grain").MapDataset.source(list(zip(X, Y, strict=True))).batch(16)


def distributed():
    import tensorflow as tf

    return tf.distribute.OneDeviceStrategy("CPU:0").experimental_distribute_dataset(
        tf_rows(X, Y).batch(16)
    )


FORMS = {
    "csr": lambda: (sparse.csr_matrix(X), Y),
    "coo, sparse labels": lambda: (sparse.coo_array(X), sparse.csr_array(np.eye(2)[Y])),
    "backend sparse": lambda: (backend_sparse(), Y),
    "sparse batches": lambda: (tf_sparse_batches(),),
    "grain": lambda: (grain_batches(),),
    "grain iterator": lambda: (grain_batches().to_iter_dataset(),),
    "distributed": lambda: (distributed(),),
    "nullable columns": lambda: (pd.DataFrame(X).astype("Float32"), pd.Series(Y, dtype="Int64")),
    "objects, an index": lambda: (pd.DataFrame(X).astype(object), pd.Index(Y)),
    "lists, a categorical": lambda: (X.tolist(), pd.Categorical(Y)),
    "a frame of labels": lambda: (X, pd.DataFrame({"label": Y})),
}


@pytest.mark.any_backend
@pytest.mark.parametrize("form", FORMS)
def test_containers_hold_the_same_rows(form):
    found, expected = data.load(*FORMS[form]()), data.load(X, Y)
    assert found.fingerprint == expected.fingerprint
    np.testing.assert_array_equal(found.ids[found.order], expected.order)
    np.testing.assert_array_equal(found.take(found.order)[0], X[expected.order])


def test_the_backends_sparse_tensor(twin):
    assert_twins(dbc_and_risk(curved(), backend_sparse(), Y, **SMALL), twin)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csr", "grain", "distributed"])
def test_containers_in_fit(form, twin):
    if form == "distributed" and BACKEND != "tensorflow":
        pytest.skip("`fit` takes it on TensorFlow only")
    options = {"steps_per_epoch": 8} if form == "distributed" else {}
    assert_twins(measured_in_fit(frozen(curved()), *FORMS[form](), **options), twin)
    assert_trains_the_same(trainable, FORMS[form], **options)


@pytest.mark.any_backend
@pytest.mark.slow
def test_a_sparse_matrix_is_never_made_dense():
    x = sparse.random_array(
        (4000, 20_000), density=1e-3, format="csr", dtype="float32", random_state=0
    )
    model = keras.Sequential([keras.Input((20_000,)), layers.Dense(1, "sigmoid")])
    y = x @ model.get_weights()[0][:, 0] > 0
    tracemalloc.start()
    result = dbc_and_risk(model, x, y, **SMALL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.risk_fit, result.stand_ins) == (0, ("swapped words",))
    assert peak < 4000 * 20_000 * 4 / 2


def test_series_reach_the_model_as_columns(twin):
    class Table(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = curved()

        def call(self, columns):
            return self.head(ops.concatenate([columns[key] for key in "abcdef"], axis=-1))

    assert_twins(
        measured_in_fit(frozen(Table()), dict(pd.DataFrame(X, columns=list("abcdef"))), Y), twin
    )


def batches(jitter=0.0):
    for start in itertools.cycle(range(0, 120, 20)):
        rows = slice(start, start + 20)
        yield (X[rows] + jitter * np.random.normal(size=(20, 6))).astype("float32"), Y[rows]


def test_a_generator_is_measured_on_its_first_epoch(twin):
    assert_twins(
        measured_in_fit(frozen(curved()), batches(), steps_per_epoch=6), twin, same_rows=False
    )


@pytest.mark.slow
def test_a_generator_trains_the_same():
    jitter = 0 if BACKEND == "tensorflow" else 0.1  # tf.data draws ahead on a thread of its own
    assert (
        assert_trains_the_same(trainable, lambda: [batches(jitter)], steps_per_epoch=6).risk < 0.2
    )


@only_on("tensorflow", "torch")
def test_a_generator_is_checked_early_and_a_late_fault_costs_no_run(capsys):
    with pytest.raises(ValueError, match="labels go up to 3"):
        wrong = ((x, y + 2) for x, y in batches())
        callbacks = [DBCCallback(task="classes"), NoStep()]
        frozen(linear()).fit(wrong, steps_per_epoch=2, callbacks=callbacks)
    one_class = ((x, 0 * y) for x, y in batches())
    line = "no .*risk.*, because .*only one class"
    logs = assert_left_out(capsys, line, frozen(linear()), one_class, steps_per_epoch=2)
    assert set(logs) == {"loss"}
