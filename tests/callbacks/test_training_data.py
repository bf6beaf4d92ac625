"""The callback measures what `fit` trains on, and takes nothing away from it."""

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, suspect_labels
from tests.helpers import (
    BACKEND,
    SMALL,
    NoStep,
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


def cursor(y=Y):
    """Six batches that come once, as from a queue."""
    return zip(np.split(X, 6), np.split(y, 6), strict=True)


def one_shot_pipeline(y=Y):
    import tensorflow as tf

    batches = cursor(y)
    signature = tf.TensorSpec((None, 6), "float32"), tf.TensorSpec((None,), "int64")
    return tf.data.Dataset.from_generator(lambda: batches, output_signature=signature)


def one_shot_loader():
    import torch

    class Rows(torch.utils.data.IterableDataset):
        rows = zip(X, Y, strict=True)

        def __iter__(self):
            return self.rows

    return torch.utils.data.DataLoader(Rows(), batch_size=20)


def built(model):
    """On JAX and torch, `fit` itself draws a batch to build what is not built."""
    model.train_on_batch(X, Y)
    return model


def rebatched():
    return one_shot_pipeline().unbatch().shuffle(30, seed=1).batch(20).prefetch(2)


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize(
    "make", [one_shot_pipeline, rebatched, pytest.param(one_shot_loader, marks=only_on("torch"))]
)
def test_a_stream_that_comes_once_is_both_trained_on_and_measured(make):
    model = built(frozen(curved()))
    result = measured_in_fit(model, make(), shuffle=False)
    assert int(model.optimizer.iterations) == 1 + 6
    assert_twins(result, dbc_and_risk(curved(), X, Y, **SMALL), same_rows=False)


@pytest.mark.xfail(
    BACKEND == "tensorflow" and keras.__version__.startswith("3.13."),
    reason="Keras 3.13 counts a step for the read that finds no batch, unless that read is watched",
    raises=AssertionError,
)
def test_later_passes_and_class_weights_are_as_without_the_callback():
    import tensorflow as tf

    def make():
        signature = one_shot_pipeline().element_spec
        rows = tf.data.Dataset.from_generator(cursor, output_signature=signature).unbatch()
        return (rows.shuffle(120, seed=1).batch(20),)

    assert_trains_the_same(trainable, make, class_weight={0: 1.0, 1: 3.0})


def test_class_weights_count_in_a_stream_as_in_arrays():
    weights = {0: 1.0, 1: 3.0}
    y = np.r_[1 - Y[:9], Y[9:]]
    options = {"n_pairs": 0}
    of_arrays, of_stream = (
        measured_in_fit(
            built(frozen(curved())), *data, callback=DBCCallback(**options), class_weight=weights
        )
        for data in ((X, y), (one_shot_pipeline(y),))
    )
    assert of_stream.risk == pytest.approx(of_arrays.risk, abs=1e-6)


@pytest.mark.any_backend
def test_bad_labels_in_such_a_stream_fail_before_the_first_step_if_the_task_is_named():
    with pytest.raises(ValueError, match="labels go up to 2"):
        callbacks = [DBCCallback(task="classes"), NoStep()]
        frozen(linear()).fit(one_shot_pipeline(Y + 1), callbacks=callbacks)


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_a_stream_that_does_not_show_that_it_comes_once_is_trained_on_and_measured():
    import tensorflow as tf

    n_seen = tf.Variable(0)
    once = tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda *_: n_seen.assign_add(1) <= 120)
    model = built(frozen(curved()))
    result = measured_in_fit(model, once.batch(20), callback=DBCCallback(**SMALL, folds=0))
    assert int(model.optimizer.iterations) == 1 + 6
    assert_twins(result, dbc_and_risk(curved(), X, Y, **SMALL), same_rows=False)


@pytest.mark.any_backend
def test_suspect_labels_ranks_all_of_a_stream_that_comes_once():
    found = suspect_labels(linear(), one_shot_pipeline(np.r_[1 - Y[:1], Y[1:]]))
    assert (len(found), found.rows[0]) == (120, 0)


@pytest.mark.any_backend
def test_rows_that_are_held_out_are_not_measured_even_if_the_callback_was_given_them():
    y = np.r_[Y[:90], 1 - Y[90:]]
    groups = np.arange(120) // 2
    callback = DBCCallback(X.tolist(), keras.utils.to_categorical(y), **SMALL, groups=groups)
    monitor = keras.callbacks.EarlyStopping("dbc_risk")  # so risk has a referee, as the twin's has
    frozen(curved()).fit(X, y, validation_split=0.25, callbacks=[callback, monitor], verbose=0)
    twin = dbc_and_risk(curved(), X[:90], y[:90], **SMALL, groups=groups[:90])
    assert_twins(callback.results[-1], twin)
