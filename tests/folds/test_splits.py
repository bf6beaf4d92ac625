"""Splits that do not leak."""

from unittest import mock

import keras
import numpy as np
import pytest
from keras import layers
from scipy import ndimage, signal, sparse
from sklearn import model_selection
from sklearn.datasets import load_breast_cancer

from keras_dbc.data import neighbors
from keras_dbc.data.time_order import interleaved_series
from keras_dbc.folds.choice import choose_splits
from keras_dbc.folds.rows import rows_of_arrays
from keras_dbc.folds.splits import _deal
from keras_dbc.models.options import Options
from keras_dbc.utils.errors import NoFoldsError
from tests.helpers import PythonSteps, blobs, linear

pytestmark = pytest.mark.any_backend


def splits_of(x, y, **options):
    options = Options(**options)
    features = options.features(linear(x.shape[1], max(2, y.max() + 1)), x, y)
    return choose_splits(features, rows_of_arrays(features.inputs, y, None, None), options)


def leaks(splits, groups):
    return sum(np.isin(groups[f.held_out], groups[f.train]).sum() for f in splits.folds)


@pytest.mark.parametrize("seed", range(5))
def test_each_row_is_held_out_once_and_classes_are_shared_evenly(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(4).repeat(2), rng.choice(4, 200, p=[0.7, 0.2, 0.07, 0.03]), 4]
    splits = splits_of(rng.normal(size=(209, 5)), y, seed=seed)
    assert sorted(splits.held_out) == list(range(208))  # the one row of class 4 stays in training
    counts = np.array([np.bincount(y[fold.held_out], minlength=5) for fold in splits.folds])
    assert np.ptp(counts, axis=0).max() <= 1
    for fold in splits.folds:
        assert sorted([*fold.train, *fold.held_out]) == list(range(209))
        assert set(y[fold.train]) == set(y)


@pytest.mark.parametrize("by", ["class", "column", "class and column"])
def test_a_sorted_table_gets_the_folds_of_a_shuffled_one(by):
    x, y = load_breast_cancer(return_X_y=True)
    keys = {"class": [y], "column": [x[:, 0]], "class and column": [x[:, 3], y]}[by]
    orders = np.lexsort(keys), np.random.default_rng(0).permutation(len(y))
    first, second = (order[splits_of(x[order], y[order]).held_out] for order in orders)
    np.testing.assert_array_equal(first, second)


def test_a_table_of_categories_is_split_by_row_even_when_sorted():
    cells = np.random.default_rng(0).integers(4, size=(800, 3))
    cells = cells[np.lexsort(cells.T)]
    splits = splits_of(np.eye(4)[cells].reshape(800, -1), cells.sum(axis=1) % 2)
    assert len(np.unique(splits.groups)) == 800


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_copies_stay_together(container, jitter):
    x, y = blobs(100, d=10)
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(100).repeat(4))
    x = container(x[sources] + jitter * rng.normal(size=(400, 10)))
    assert leaks(splits_of(x, y[sources]), sources) == 0


def test_groups_stay_whole_and_too_few_are_refused():
    x, y = blobs(300)
    groups = np.random.default_rng(0).integers(30, size=300)
    assert leaks(splits_of(x, y, groups=groups), groups) == 0
    with pytest.raises(NoFoldsError, match="too few"):
        splits_of(x, y, groups=groups % 3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_no_fold_trains_on_a_row_made_from_one_that_it_holds_out(container):
    rng = np.random.default_rng(0)
    real = rng.normal(size=(240, 12))
    ends = 200 + np.column_stack([np.arange(160) % 40, (np.arange(160) * 7 + 1) % 40])
    share = rng.uniform(0.1, 0.9, (160, 1))
    x = np.r_[real, share * real[ends[:, 0]] + (1 - share) * real[ends[:, 1]]]
    splits = splits_of(container(x), np.arange(400) // 200)
    assert (len(splits.held_out), splits.held_out.max()) == (400, 239)
    for fold in splits.folds:
        made = fold.train[fold.train >= 240]
        assert len(made) and not np.isin(ends[made - 240], fold.held_out).any()


def test_drifting_rows_are_held_out_in_blocks_with_a_gap():
    x = signal.lfilter([1], [1, -0.97], np.random.default_rng(0).normal(size=(1000, 8)), axis=0)
    for fold in splits_of(x, (x[:, 0] > 0).astype(int)).folds:
        assert np.abs(fold.held_out[:, None] - fold.train).min() > 5
        assert len(fold.train) > 700


def test_a_splitter_is_taken_as_it_is():
    x, y = blobs(90)
    groups = np.arange(90) // 10
    for splitter in (model_selection.TimeSeriesSplit(3), model_selection.GroupKFold(3)):
        given = groups if "Group" in str(splitter) else None
        found = splits_of(x, y, folds=splitter, groups=given).folds
        np.testing.assert_equal(list(map(tuple, found)), list(splitter.split(x, y, given)))
    with pytest.raises(NoFoldsError, match="from 1 to 100"):
        splits_of(*blobs(200), folds=model_selection.LeaveOneOut())


def drifting(rng, n_rows, n_columns):
    return signal.lfilter([0.2], [1, -0.98], rng.normal(size=(n_rows + 200, n_columns)), 0)[200:]


def test_one_drifting_column_among_noise_shows_time_order():
    rng = np.random.default_rng(0)
    x = np.c_[drifting(rng, 800, 1), rng.normal(size=(800, 19))]
    assert "blocks of consecutive samples" in splits_of(x, rng.integers(2, size=800)).sentence


@pytest.mark.parametrize("seed", range(6))
def test_independent_rows_show_no_time_order(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(50, 600)
    x = np.c_[rng.normal(size=(n_rows, 30)), rng.random((n_rows, 30)) < 0.03]
    sentence = splits_of(x, rng.integers(3, size=n_rows)).sentence
    assert sentence.startswith("The folds take samples to be independent")
    assert "`groups=`" in sentence


def test_series_that_take_turns_are_held_out_whole():
    rng = np.random.default_rng(0)
    x = drifting(rng, 100, 8 * 10).reshape(800, 10)
    assert leaks(splits_of(x, rng.integers(2, size=800)), np.arange(800) % 8) == 0


def test_classes_that_take_turns_in_one_series_are_held_out_in_blocks():
    x = drifting(np.random.default_rng(0), 1200, 10)
    assert "blocks of consecutive samples" in splits_of(x, np.arange(1200) % 6).sentence


def splits_for(stack, x, y, loss="sparse_categorical_crossentropy", **options):
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *stack])
    model.compile("adam", loss)
    options = Options(**options)
    features = options.features(model, x, y)
    return choose_splits(features, rows_of_arrays(features.inputs, y, None, None), options)


def test_shuffled_windows_of_one_series_are_held_out_in_stretches():
    rng = np.random.default_rng(0)
    series = rng.normal(size=900).astype("float32")
    starts = rng.permutation(850)
    x = series[starts[:, None] + np.arange(32)]
    splits = splits_for([layers.Dense(1)], x, series[starts + 32], "mse")
    assert sorted(splits.held_out) == list(range(850))
    for fold in splits.folds:
        assert np.abs(starts[fold.held_out, None] - starts[fold.train]).min() > 24
        assert len(fold.train) > 550


def photos(rng, sources):
    x = 128 + 175 * ndimage.gaussian_filter(rng.normal(size=(200, 16, 16, 3)), (0, 1.5, 1.5, 0))
    x = (x[sources] + 3 * rng.normal(size=(len(sources), 16, 16, 3))).clip(0, 255).astype("uint8")
    return x, [layers.Rescaling(1 / 255), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(2)]


def texts(rng, sources):
    """A copy has another word somewhere, and starts a word earlier or later."""
    words = rng.integers(1, 2000, (200, 32))
    x = words[sources[:, None], rng.integers(3, size=(len(sources), 1)) + np.arange(30)]
    x[np.arange(len(x)), rng.integers(30, size=len(x))] = rng.integers(1, 2000, len(x))
    return x, [layers.Embedding(2000, 4), layers.GlobalAveragePooling1D(), layers.Dense(2)]


def counts(rng, sources):
    tokens, _ = texts(rng, sources)
    x = np.zeros((len(tokens), 2000), "float32")
    np.put_along_axis(x, tokens, 1, axis=1)
    return x, [layers.Dense(2)]


@pytest.mark.parametrize("kind", [photos, texts, counts])
def test_near_copies_of_any_kind_stay_together_and_distinct_rows_do_not(kind):
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(200).repeat(3))
    x, stack = kind(rng, sources)
    assert leaks(splits_for(stack, x, sources % 2), sources) == 0
    x, stack = kind(rng, np.arange(200))
    assert len(np.unique(splits_for(stack, x, np.arange(200) % 2).groups)) == 200


def test_duplicates_in_other_groups_are_not_trained_on():
    rng = np.random.default_rng(0)
    x, y = blobs(150, d=10)
    sources = rng.permutation(np.arange(150).repeat(2))
    groups = rng.integers(20, size=300)
    splits = splits_of(x[sources] + 0.01 * rng.normal(size=(300, 10)), y[sources], groups=groups)
    assert leaks(splits, groups) == leaks(splits, sources) == 0
    assert sorted(splits.held_out) == list(range(300))
    assert "no duplicate" in splits.sentence


def test_a_table_that_is_sorted_by_a_column_that_it_lacks_shows_no_time_order():
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=(100, 1)), axis=0) + 0.1 * rng.normal(size=(100, 30))
    assert not interleaved_series(x, np.zeros(100))


def visits(n_rows, noise):
    """Four of each patient."""
    rng = np.random.default_rng(0)
    patients = rng.permutation(n_rows) // 4
    x = rng.normal(size=(n_rows // 4, 20))[patients] + noise * rng.normal(size=(n_rows, 20))
    return x.astype("float32"), patients % 3, patients


@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_search_for_duplicates_grows_as_the_rows_do(noise, monkeypatch, budget):
    """The limits are scaled down with the rows, so that a sample seldom holds two duplicates."""
    monkeypatch.setattr(neighbors, "_MOST_PAIRS", 200**2)
    budget(neighbor_rows=lambda _: 1000)
    n_distances = []
    for n_rows in (2000, 16_000):
        x, y, patients = visits(n_rows, noise)
        with mock.patch.object(neighbors, "products", wraps=neighbors.products) as products:
            splits = splits_of(x, y)
        n_distances.append(sum(len(a) * len(b) for (a, b), _ in products.call_args_list))
        assert leaks(splits, patients) == 0
        assert len(np.unique(splits.groups)) >= n_rows / 4
    assert n_distances[1] <= 12 * n_distances[0]


def test_many_groups_are_dealt_evenly_in_no_more_steps_than_few():
    n_steps = []
    for n_rows in (40_000, 200_000):
        rng = np.random.default_rng(0)
        groups = rng.integers(n_rows // 2, size=n_rows)
        groups[: n_rows // 10] = 0
        labels = rng.choice(3, n_rows, p=[0.9, 0.09, 0.01])[groups]
        labels[groups == 0] = 0  # The one large group fits in a fold's share of this class.
        with PythonSteps() as steps:
            folds = _deal(groups, labels, 5, seed=0)
        n_steps.append(steps.count)
        assert len(np.unique(groups * 5 + folds)) == len(np.unique(groups))
        counts = np.bincount(labels * 5 + folds).reshape(3, 5)
        np.testing.assert_allclose(counts / counts.mean(axis=1, keepdims=True), 1, atol=0.02)
    assert n_steps[1] < 1.5 * n_steps[0]


def test_rows_that_come_in_runs_of_one_length_are_not_in_time_order():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 1000, size=(800, 6))
    x[np.arange(800) // 40 % 2 == 1, 4:] = 0
    assert "consecutive" not in splits_of(x, rng.integers(2, size=800)).sentence


def test_duplicates_stay_together_though_the_search_misses_one_of_their_pairs():
    x, y, patients = visits(20_000, 0.01)
    assert leaks(splits_of(x, y), patients) == 0
