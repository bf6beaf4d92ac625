"""Rows that are duplicates of each other never stand in for each other."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import pairwise_distances

from keras_dbc import DBCCallback, assess, suspect_labels
from keras_dbc.data import load
from keras_dbc.data.duplicates import window_groups
from tests.helpers import (
    SMALL,
    NoEpoch,
    blobs,
    dbc_and_risk,
    drawn,
    frozen,
    linear,
    measured_in_fit,
    mlp,
    stopped,
)

pytestmark = pytest.mark.any_backend


def patients(count, rows_each, wrong=0.0, spread=0.25, seed=0):
    """Rows, labels and groups. A wrong label is wrong for all of a patient's rows."""
    rng, truth = np.random.default_rng(seed), np.arange(count) % 2
    centres = rng.normal(size=(count, 12)) + (2 * truth[:, None] - 1) * (np.arange(12) < 4)
    labels = truth ^ (rng.permutation(count) < wrong * count)
    groups = rng.permutation(count * rows_each) % count
    return centres[groups] + spread * rng.normal(size=(len(groups), 12)), labels[groups], groups


def oversampled():
    """1,000 rows with 60 rare labels, of which 20 are wrong, then 800 that SMOTE would make."""
    rng, y = np.random.default_rng(0), np.r_[np.arange(1000) < 60, np.arange(2000) % 2]
    truth = y * (np.arange(3000) >= 20)
    x = rng.normal(size=(3000, 24)) + 1.5 * (truth[:, None] - 0.5) * (np.arange(24) < 4)
    start = rng.integers(60, size=800)
    end = pairwise_distances(x[:60]).argsort(axis=1)[start, rng.integers(1, 6, 800)]
    made = x[start] + rng.random((800, 1)) * (x[end] - x[start])
    return np.r_[x[:1000], made].astype("f"), np.r_[y[:1000], [1] * 800], (x[1000:], y[1000:])


def test_blends_come_from_the_nearest_rows_of_other_groups():
    x, y, groups = patients(60, 5, spread=0.8)
    stand_ins, *_ = drawn(x, y, groups=groups)
    distances = np.where(groups[:, None] == groups, np.inf, pairwise_distances(x))
    expected = distances.argsort(axis=1)[stand_ins.rows, :8]
    np.testing.assert_array_equal(stand_ins.strategies[0].sources, expected)


@pytest.mark.parametrize("rows_each", [2, 8, 20])
def test_near_copies_are_left_out_without_being_named(rows_each):
    x, y, groups = patients(100, rows_each, spread=0.15)
    stand_ins, *_ = drawn(x, y)
    assert not (groups[stand_ins.rows] == groups[stand_ins.strategies[0].sources].T).any()


@pytest.mark.parametrize(("seed", "width"), list(enumerate([1, 2, 3, 10, 100])))
def test_independent_rows_are_not_taken_for_copies(seed, width):
    x = np.random.default_rng(seed).normal(size=(400, width))
    stand_ins, *_ = drawn(x, x[:, 0] > 0)
    expected = pairwise_distances(x).argsort(axis=1)[stand_ins.rows, 1:9]
    np.testing.assert_array_equal(stand_ins.strategies[0].sources, expected)


@pytest.mark.parametrize("seed", range(4))
def test_rows_of_one_category_are_not_taken_for_copies(seed):
    rng = np.random.default_rng(seed)
    towns = rng.integers(3 + seed, size=120)
    x = np.c_[rng.normal(size=120), np.eye(7)[towns]]
    assert drawn(x, (towns % 2) ^ (rng.random(120) < 0.1))[0].warning is None


def test_labels_that_only_copies_share_cannot_be_told_and_the_warning_names_groups():
    x, _, groups = patients(100, 8)
    y = np.random.default_rng(1).integers(2, size=100)[groups]
    assert "`groups=`" in drawn(x, y)[0].warning
    assert "cannot tell" in drawn(x, y, groups=groups)[0].warning


def windows(count, rows_each, stride, wrong=0.0, seed=0):
    """Rows of 32 steps, labels and groups. A recording is smooth noise about its class's level."""
    rng, truth = np.random.default_rng(seed), np.arange(count) % 2
    noise = gaussian_filter1d(rng.normal(size=(count, 132 + stride * rows_each, 3)), 8, axis=1)
    series = noise[:, 50:] / noise.std() + (1.8 * truth[:, None, None] - 0.9) * [1, 0, 0]
    x = sliding_window_view(series, 32, axis=1)[:, : stride * rows_each : stride].swapaxes(2, 3)
    groups = np.arange(count).repeat(rows_each)
    labels = truth ^ (rng.permutation(count) < wrong * count)
    return x.reshape(-1, 32, 3).astype("float32"), labels[groups], groups


@pytest.mark.parametrize("stride", [1, 4, 16])
@pytest.mark.parametrize("form", [np.copy, lambda x: (x * 500).astype("int16").swapaxes(1, 2)])
def test_overlapping_windows_are_left_out_without_being_named(stride, form):
    x, y, groups = windows(60, 10, stride)
    order = np.random.default_rng(0).permutation(600)
    stand_ins, groups = drawn(form(x[order]), y[order])[0], groups[order]
    is_own = groups[stand_ins.rows] == groups[stand_ins.strategies[0].sources].T
    assert is_own.mean() < (0.02 if stride < 16 else 0.1)


@pytest.mark.parametrize("levels", [2, 5, 1000])
def test_rows_with_recurring_values_are_not_taken_for_windows(levels):
    rng = np.random.default_rng(0)
    x = np.c_[np.tile(rng.normal(size=40), (900, 1)), rng.integers(levels, size=(900, 60))]
    data = load(x, np.arange(900) % 2)
    assert window_groups(data, [0], data.order) is None


def test_one_recording_for_each_class_cannot_be_told():
    assert "`groups=`" in drawn(*windows(2, 200, 2)[:2])[0].warning


@pytest.mark.slow
def test_with_overlapping_windows_it_stops_for_new_recordings():
    (x, y, _), (x_test, y_test, _) = windows(200, 8, 2, wrong=0.25), windows(2000, 1, 1, seed=1)
    run = stopped(mlp(96), x.reshape(-1, 96), y, (x_test.reshape(-1, 96), y_test), epochs=20)
    assert run.lost < 0.03 < 0.06 < run.lost_at_last


def test_interpolated_rows_are_left_out():
    stand_ins, *_ = drawn(*oversampled()[:2])
    assert np.mean(np.unique(stand_ins.strategies[0].sources) >= 1000) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("is_told", [False, True])
def test_with_several_rows_for_each_patient_it_stops_for_new_patients(is_told):
    x, y, groups = patients(200, 8, wrong=0.3)
    options = {"groups": groups} if is_told else {}
    run = stopped(mlp(12), x, y, patients(2000, 1, seed=1), options=options)
    assert run.lost < 0.06 < 0.08 < run.lost_at_last


@pytest.mark.slow
def test_with_oversampled_rows_it_stops_for_real_ones():
    run = stopped(mlp(24), *oversampled())
    assert run.lost < 0.05 < 0.08 < run.lost_at_last


X, Y = blobs(200)
Y[:40] = 1 - Y[:40]
GROUPS = np.argsort(np.argsort(X[:, 0])) // 20


@pytest.mark.filterwarnings("ignore:Training accuracies")
@pytest.mark.no_folds
def test_groups_mean_the_same_in_any_container_and_wherever_risk_is_measured():
    names = pd.Series([f"patient {9 - group}" for group in GROUPS], index=np.arange(200)[::-1])
    expected = dbc_and_risk(linear(), X, Y, **SMALL, groups=GROUPS).risk
    assert abs(expected - dbc_and_risk(linear(), X, Y, **SMALL).risk) > 1e-4
    in_fit = measured_in_fit(frozen(linear()), X, Y, callback=DBCCallback(n_pairs=0, groups=names))
    assessed = assess(linear(), X[::-1], Y[::-1], groups=list(GROUPS[::-1] / 2))
    assert [in_fit.risk, assessed.risk] == pytest.approx([expected] * 2, abs=1e-6)
    assert set(suspect_labels(linear(), X, Y, n=30, groups=GROUPS).rows) < set(range(40))


@pytest.mark.no_folds
def test_groups_are_cut_as_validation_split_cuts_the_rows():
    callback = DBCCallback(n_pairs=0, groups=GROUPS)
    found = measured_in_fit(frozen(linear()), X, Y, callback=callback, validation_split=0.25)
    by_hand = {
        "callback": DBCCallback(n_pairs=0, groups=GROUPS[:150]),
        "validation_data": (X[150:], Y[150:]),
    }
    expected = measured_in_fit(frozen(linear()), X[:150], Y[:150], **by_hand)
    assert found.risk == pytest.approx(expected.risk, abs=1e-6)


@pytest.mark.parametrize(
    ("data", "groups", "message"),
    [
        ((X, Y), GROUPS[1:], r"199 ids, and x has 200 rows"),
        ((X, Y), np.where(GROUPS, GROUPS, np.nan), "holds nan"),
        ((X, Y), [None, *GROUPS[1:]], "holds None"),
        ((X, Y), np.zeros(200), "single id"),
        ((((X, Y) for _ in range(9)),), GROUPS, "no fixed order"),
    ],
)
def test_bad_groups_are_refused_before_training(data, groups, message):
    with pytest.raises(ValueError, match=message):
        frozen(linear()).fit(*data, callbacks=[DBCCallback(groups=groups), NoEpoch()], verbose=0)


def test_windows_are_found_among_so_many_rows_that_a_part_is_probed_first():
    rng, y = np.random.default_rng(0), np.arange(6000) // 10 % 2
    windows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=(600, 104)), 32, axis=1)
    others, order = rng.normal(size=(6000, 32)), rng.permutation(6000)
    groups = window_groups(load(windows[:, ::8].reshape(6000, 32), y), [0], order)
    assert len(np.unique(groups)) < 700
    assert window_groups(load(others, y), [0], order) is None
