"""The folds take the batches that `fit` took, less their own rows."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCWarning, assess
from keras_dbc.folds.batches import row_hashes
from tests.folds.by_hand import assert_scores, fit_on, in_order, plain_folds, take, two_folds
from tests.helpers import blobs, only_on, trainable

X, Y = blobs(70)
Y[::5] = 1 - Y[::5]
RNG = np.random.default_rng(0)
anywhere = pytest.mark.any_backend


def read(rows):
    return X[rows], Y[rows]


def assert_plain(logs, model, by_epoch, first_rows, make=trainable, read=read, n_rows=70):
    """`first_rows` are those that `fold_of` speaks of."""
    found = assess(model)
    fold_of = np.full(n_rows, -1)
    fold_of[first_rows] = found.fold_of
    assert_scores(logs, found, [own for _, own in plain_folds(make, read, by_epoch, fold_of)])


def shuffled(n_batches):
    return np.split(RNG.permutation(70)[: 20 * n_batches], np.arange(20, 20 * n_batches, 20))


BY_CLASS = np.argsort(Y, kind="stable")
STREAMS = {
    "shuffled": pytest.param([shuffled(4), shuffled(4)], marks=anywhere),
    "sorted by class": pytest.param(
        [[BY_CLASS[rows] for rows in in_order(70)]] * 2, marks=anywhere
    ),
    "a dropped remainder": [shuffled(3), shuffled(3), shuffled(3)],
}


@pytest.mark.parametrize("by_epoch", STREAMS.values(), ids=STREAMS)
def test_a_streams_order_is_followed(by_epoch):
    model = trainable()
    logs = fit_on(model, read, by_epoch, [two_folds()])
    assert_plain(logs, model, by_epoch, np.concatenate(by_epoch[0]))


@anywhere
def test_a_second_fit_that_drops_another_remainder_keeps_the_folds():
    by_epoch = [shuffled(3) for _ in range(4)]
    model = trainable()
    fit_on(model, read, by_epoch[:2], [two_folds()])
    logs = fit_on(model, read, by_epoch[2:], [two_folds()])
    assert_plain(logs, model, by_epoch, np.concatenate(by_epoch[0]))


@anywhere
def test_a_second_fit_on_half_the_stream_does_not_score_the_other_half():
    model = trainable()
    fit_on(model, read, [in_order(70, 10)], [two_folds()])
    with pytest.warns(DBCWarning, match="no folds, because the layer"):
        logs = fit_on(model, read, [in_order(30, 10)], [two_folds()], validation_data=(X, Y))
    assert "cv_loss" not in logs


@anywhere
@pytest.mark.parametrize("is_stream", [False, True])
def test_short_epochs_go_on_through_the_rows(is_stream):
    import tensorflow as tf

    data = [tf.data.Dataset.from_tensor_slices((X, Y)).batch(20)] if is_stream else [X, Y, 20]
    model = trainable()
    options = {"steps_per_epoch": 2, "epochs": 3, "shuffle": False, "verbose": 0}
    logs = model.fit(*data, callbacks=[two_folds()], **options).history
    batches = in_order(70)
    by_epoch = [batches[:2], batches[2:], batches[:2]]
    assert_plain(logs, model, by_epoch, np.arange(40 if is_stream else 70))
    assert ("only the first epoch's 40 samples" in assess(model).sentence) == is_stream


@anywhere
def test_an_endless_streams_rows_count_once():
    import tensorflow as tf

    stream = tf.data.Dataset.from_tensor_slices((X, Y)).repeat().batch(20)
    model = trainable()
    options = {"steps_per_epoch": 4, "epochs": 2, "shuffle": False, "verbose": 0}
    logs = model.fit(stream, callbacks=[two_folds()], **options).history
    assert_plain(logs, model, list(np.arange(160).reshape(2, 4, 20) % 70), np.arange(70))


def test_an_epoch_that_ends_early_ends_there_for_the_folds():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    model = trainable()
    logs = model.fit(X, Y, 20, 3, 0, [Stop(), two_folds()], shuffle=False).history
    assert_plain(logs, model, [in_order(70)[:2]], np.arange(70))


@only_on("torch")
def test_shuffled_arrays_are_taken_in_fits_own_order():
    taken = []

    class Noting(keras.Sequential):
        def make_train_function(self, force=False):
            super().make_train_function(force=True)
            usual = self.train_function

            def train_function(batches):
                firsts = keras.ops.convert_to_numpy(batches[0][0])[:, 0]
                taken.append(np.array([np.flatnonzero(X[:, 0] == each)[0] for each in firsts]))
                return usual(batches)

            self.train_function = train_function

    plain = trainable()
    model = Noting([keras.Input((6,)), *plain.layers])
    model.compile(plain.optimizer, plain.loss, metrics=["accuracy"])
    logs = model.fit(X, Y, 20, 2, 0, [two_folds()]).history
    assert not np.array_equal(taken[0], taken[4])
    assert_plain(logs, model, [taken[:4], taken[4:]], np.arange(70))


LENGTHS = np.sort(RNG.integers(2, 8, 70))
TOKENS = RNG.integers(1, 30, (70, 7)) * (np.arange(7) < LENGTHS[:, None])


def padded(rows):
    tokens = TOKENS[rows, : LENGTHS[rows].max()]
    return tokens, tokens % 3


def tagger(mask_zero=True):
    keras.utils.set_random_seed(0)
    stack = [layers.Embedding(30, 4, mask_zero=mask_zero), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((None,), dtype="int64"), *stack])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    return model


def test_batches_that_are_padded_each_to_its_own_length():
    # Keras takes a length to vary only if the first two batches differ in it.
    by_epoch = [in_order(70), [np.arange(20), *(20 + rows for rows in in_order(50, 17))]]
    model = tagger()
    logs = fit_on(model, padded, by_epoch, [two_folds()])
    assert_plain(logs, model, by_epoch, np.arange(70), tagger, padded)


@anywhere
def test_rows_that_fit_takes_by_length_are_not_padded_when_they_are_scored():
    x = [RNG.normal(3, 1, (length, 1)).astype("float32") for length in [3, 12] * 30]

    def read(rows):
        batch = np.stack([x[row] for row in rows])
        return batch, batch.mean(axis=1)

    mean = layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((None, 1)), mean, layers.Dense(1, None, False, "ones")])
    model.compile("sgd", "mse")
    # On TensorFlow, Keras lets a length vary only if it does in the first two batches.
    batches = np.arange(60).reshape(3, 10, 2).transpose(0, 2, 1).reshape(6, 10)
    logs = fit_on(model, read, [list(batches)], [two_folds()])
    assert logs["cv_loss"][0] == pytest.approx(0, abs=1e-6)


@anywhere
def test_padded_targets_need_a_mask():
    with pytest.warns(DBCWarning, match="no folds, because .*Mask the padding"):
        fit_on(tagger(mask_zero=False), padded, [in_order(70)], [two_folds()])


@anywhere
def test_a_stream_that_is_longer_than_the_pool_has_all_its_rows_held_out(budget):
    budget(most_rows=40)
    model = trainable()
    by_epoch = [in_order(70)] * 2
    logs = fit_on(model, read, by_epoch, [two_folds()])
    assert_plain(logs, model, by_epoch, np.arange(70))


@anywhere
def test_rows_of_zero_weight_still_reach_batch_normalisation():
    weights = (np.arange(70) % 4 > 0).astype("float32")

    def make():
        return trainable(extra=[layers.BatchNormalization])

    def weighted(rows):
        return take((X, Y, weights), rows)

    model = make()
    logs = fit_on(model, weighted, [in_order(70)], [two_folds()])
    assert_plain(logs, model, [in_order(70)], np.arange(70), make, weighted)


@anywhere
def test_a_stream_whose_rows_differ_on_each_pass_gives_no_estimate(capsys):
    def noisy(rows):
        return X[rows] + RNG.normal(size=(len(rows), 6)).astype("float32"), Y[rows]

    callback = DBCCallback(n_pairs=0)
    _, second = fit_on(trainable(), noisy, [in_order(70)] * 2, [callback])["cv_loss"]
    assert np.isnan(second)  # One pass cannot show that they vary.
    assert callback.report().assessment.source is None
    assert "Use validation data" in capsys.readouterr().out


@anywhere
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "bool"])
def test_a_rows_hash_tells_its_content_and_not_its_padding(dtype):
    rows = np.random.default_rng(0).integers(2, size=(500, 4, 2)).astype(dtype)
    hashes = row_hashes([rows[:, :3], rows[:, 3]])
    _, expected = np.unique(rows, axis=0, return_inverse=True)
    pairs = set(zip(hashes, expected.ravel(), strict=True))
    assert len(pairs) == len(set(hashes)) == expected.max() + 1
    longer = np.pad(rows[:, :3], [(0, 0), (0, 5), (0, 0)])
    np.testing.assert_array_equal(row_hashes([longer, rows[:, 3]]), hashes)
