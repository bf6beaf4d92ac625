"""The suspect labels."""

import re
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from scipy import special
from sklearn.datasets import make_circles
from sklearn.metrics import average_precision_score

from keras_dbc import DBCCallback, suspect_labels
from tests.helpers import accuracy_of, blobs, frozen, linear, mlp, nearest_centre, only_on

X, Y = blobs()
WRONG = [10, 51, 90]
Y[WRONG] = 1 - Y[WRONG]


def precision(found, is_wrong):
    return average_precision_score(is_wrong[found.rows], found.scores)


def test_each_row_has_the_models_log_odds_and_the_referees():
    x, y = blobs(n_classes=3)
    x, y = np.r_[x, x[:5]], np.r_[y, y[:5]]  # repeated rows are listed each time
    y[WRONG] = (y[WRONG] + 1) % 3
    w, b = nearest_centre(n_classes=3)
    logits = x @ w + b
    others = special.logsumexp(np.where(np.eye(3)[y], -np.inf, logits), axis=1)
    scores = others - logits[np.arange(125), y]
    found = suspect_labels(linear(n_classes=3), x, y)
    assert set(found.rows[:3]) == set(found.rows[found.referee_scores > 1]) == set(WRONG)
    assert sorted(found.rows) == list(range(125))
    np.testing.assert_allclose(found.model_scores, scores[found.rows], atol=1e-4)
    table = pd.DataFrame(found.to_records())
    assert table.score.is_monotonic_decreasing
    np.testing.assert_array_equal(table.given, y[table.row])
    np.testing.assert_array_equal(table.suggested[:3], logits.argmax(axis=1)[table.row[:3]])
    assert str(found).splitlines()[1].startswith(str(found.rows[0]))
    assert f"about {found.n_wrong} (" in found._repr_html_()
    assert found.n_wrong_range[0] <= 3 <= found.n_wrong_range[1]
    assert not found.rows.flags.writeable
    assert [len(suspect_labels(linear(n_classes=3), x, y, n=n)) for n in (4, "auto")] == [
        4,
        found.n_wrong,
    ]
    with pytest.raises(ValueError, match="`n` must be an integer"):
        suspect_labels(linear(n_classes=3), x, y, n=0)


@pytest.mark.any_backend
@pytest.mark.parametrize("most_rows", [4096, 150])
@pytest.mark.parametrize("share", [0, 0.05, 0.25])
def test_the_wrong_labels_are_counted(share, most_rows, budget):
    budget(opinion_rows=most_rows)
    x, y = blobs(600, n_classes=3)
    is_wrong = np.arange(600) < 600 * share
    found = suspect_labels(linear(n_classes=3), x, (y + is_wrong * (1 + np.arange(600) % 2)) % 3)
    assert 2 / 3 * is_wrong.sum() <= found.n_wrong <= 1.25 * is_wrong.sum() + 3  # it errs low
    assert precision(found, is_wrong) > 0.9 if share else len(str(found).splitlines()) < 9


@pytest.mark.any_backend
@pytest.mark.parametrize("most_rows", [4096, 150])
def test_the_referee_finds_what_linear_folds_cannot_in_any_order_of_rows(most_rows, budget):
    budget(opinion_rows=most_rows)
    x, y = make_circles(400, noise=0.05, factor=0.4, random_state=0)
    is_wrong = np.arange(400) < 20
    y = y ^ is_wrong
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=2, callbacks=[DBCCallback(n_pairs=0)], verbose=0)
    for order in (np.arange(400), np.random.default_rng(0).permutation(400)):
        found = suspect_labels(model, x[order], y[order])
        assert found.referee_scores is None  # so it had folds
        assert precision(found, is_wrong[order]) > 0.95


@pytest.mark.any_backend
@pytest.mark.parametrize("most_rows", [4096, 300])
def test_no_row_is_judged_by_its_own_group(most_rows, budget):
    budget(opinion_rows=most_rows)
    rng, (x, y) = np.random.default_rng(0), blobs(120, d=20)
    groups, is_wrong = np.arange(120).repeat(5), np.arange(600) < 75
    x = x[groups] + rng.normal(0, 0.3, (600, 20))
    found = suspect_labels(linear(20), x, y[groups] ^ is_wrong, groups=groups)
    assert average_precision_score(is_wrong[found.rows], found.referee_scores) > 0.95


@pytest.mark.any_backend
@pytest.mark.slow
@pytest.mark.parametrize("is_text", [False, True])
def test_it_finds_wrong_labels_that_the_model_has_memorised(is_text):
    rng, (x, y), model = np.random.default_rng(0), blobs(400, d=20), mlp(20, rate=0.005)
    if is_text:
        x = np.c_[
            2 + 2 * rng.integers(20, size=(400, 3)) + y[:, None], rng.integers(50, 2000, (400, 9))
        ]
        x = rng.permuted(x, axis=1)
        stack = [
            layers.Embedding(2000, 16),
            layers.GlobalAveragePooling1D(),
            layers.Dense(2, "softmax"),
        ]
        model = keras.Sequential(stack)
        model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    is_wrong = rng.permutation(400) < 80
    model.fit(x, y ^ is_wrong, epochs=100, batch_size=100, verbose=0)
    found = suspect_labels(model, x, y ^ is_wrong)
    assert accuracy_of(model, x, y ^ is_wrong) > 0.97
    assert precision(found, is_wrong) > 0.75


@pytest.mark.any_backend
@pytest.mark.parametrize("folds", [0, pytest.param("auto", marks=pytest.mark.slow)])
def test_there_is_no_ranking_where_nothing_predicts_the_labels(folds):
    x, y = np.random.default_rng(1).normal(size=(80, 20)), np.arange(80) % 2
    (model := mlp(20, rate=0.01)).fit(x, y, epochs=40, batch_size=80, verbose=0)
    found = suspect_labels(model, x, y, folds=folds)
    assert (len(found), found.n_wrong, found.to_records()) == (0, None, [])
    assert "no better than a constant" in found.caveat
    assert str(found) == found.caveat


@pytest.mark.any_backend
def test_without_folds_there_is_no_ranking_of_photos_that_the_model_has_memorised():
    x, y = np.random.default_rng(0).random((60, 16, 16, 3), "float32"), np.arange(60) % 2
    model = keras.Sequential([keras.Input((16, 16, 3)), layers.Flatten(), layers.Dense(2)])
    model.set_weights([np.linalg.lstsq(x.reshape(60, -1), np.eye(2)[y], None)[0], np.zeros(2)])
    found = suspect_labels(model, x, y)
    assert len(found) == 0
    assert re.search("memorised.*folds=5, or validation_data=", found.caveat)


def test_the_labels_of_validation_rows_are_judged():
    table = pd.DataFrame(X, 1000 + np.arange(120))
    found = suspect_labels(frozen(linear()), validation_data=(table, Y))
    assert (len(found), sorted(found.rows[:3])) == (120, WRONG)
    np.testing.assert_array_equal(found.index, 1000 + found.rows)
    np.testing.assert_array_equal(found.given, Y[found.rows])


@only_on("torch")
@pytest.mark.parametrize("kind", ["shuffled", "subset", "weighted"])
def test_a_data_loader_gives_its_data_sets_own_numbers(kind):
    from torch import from_numpy
    from torch.utils import data

    options = {
        "shuffled": {"shuffle": True, "drop_last": True},
        "subset": {"sampler": data.SubsetRandomSampler(range(8, 100))},
        "weighted": {"sampler": data.WeightedRandomSampler([1] * 120, 60)},
    }
    rows = data.TensorDataset(from_numpy(X), from_numpy(Y))
    found = suspect_labels(linear(), data.DataLoader(rows, 50, **options[kind]))
    assert sorted(found.rows[:3]) == WRONG
    assert len(found) == (92 if kind == "subset" else 120)


@pytest.mark.any_backend
def test_a_shuffled_pipeline_gives_the_numbers_of_its_arrays():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices((X / 2, Y)).cache().shuffle(120)
    stream = rows.map(lambda x, y: (2 * x, y), tf.data.AUTOTUNE).batch(16).prefetch(1)
    assert sorted(suspect_labels(linear(), stream, n=3).rows) == WRONG
    found = suspect_labels(linear(), stream.filter(lambda x, y: True), n=3)
    assert found.rows is None
    assert sorted(map(tuple, found.inputs)) == sorted(map(tuple, X[WRONG]))


@pytest.mark.any_backend
def test_a_shuffled_folder_gives_file_paths(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(60):
        (folder := tmp_path / "ab"[(index % 2) ^ (index == 7)]).mkdir(exist_ok=True)
        image = rng.integers(60, size=(8, 8, 3)) + 190 * np.eye(3)[index % 2]
        keras.utils.save_img(folder / f"{index}.png", image, scale=False)
    stream = keras.utils.image_dataset_from_directory(tmp_path, image_size=(8, 8), verbose=False)
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.GlobalAveragePooling2D(), layers.Dense(2)]
    )
    model.set_weights([np.eye(3, 2), np.zeros(2)])
    found = suspect_labels(model, stream, n=1)
    assert found.paths[0] == stream.file_paths[found.rows[0]] == str(tmp_path / "a/7.png")
    assert suspect_labels(frozen(model), validation_data=stream, n=1).paths == found.paths


@pytest.mark.any_backend
def test_batches_that_are_reshuffled_give_the_rows_themselves():
    class InOrder(keras.utils.PyDataset):
        order, num_batches = np.arange(120), 4

        def __getitem__(self, index):
            rows = self.order[30 * index :][:30]
            return X[rows], Y[rows]

    class Reshuffled(InOrder):
        def on_epoch_end(self):
            self.order = np.random.default_rng(0).permutation(120)

    assert sorted(suspect_labels(linear(), InOrder(), n=3).rows) == WRONG
    (stream := Reshuffled()).on_epoch_end()
    found = suspect_labels(linear(), stream, n=3)
    assert (found.rows, "row" in found.to_records()[0]) == (None, False)
    assert "no fixed order" in str(found)
    assert sorted(map(tuple, found.inputs)) == sorted(map(tuple, X[WRONG]))


@pytest.mark.any_backend
def test_a_pipelines_labels_are_read_as_it_was_built():
    import tensorflow as tf

    positive = [1]
    rows = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(120)
    stream = rows.map(lambda x, y: (x, tf.cast(y == positive[0], "int64"))).batch(16)
    positive[0] = 0
    found = suspect_labels(linear(), stream)
    assert sorted(found.rows[:3]) == WRONG
    np.testing.assert_array_equal(found.given, Y[found.rows])


@pytest.mark.slow
@pytest.mark.any_backend
def test_memory_does_not_grow_with_the_rows(budget):
    budget(opinion_rows=1024)  # all distances from these to 100,000 rows would take 800 MB
    x, y = blobs(100_000)
    tracemalloc.start()
    found = suspect_labels(linear(), x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 100_000
    assert peak < 120e6
