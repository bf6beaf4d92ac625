"""Whole fits with default settings, judged on a large test set."""

import keras
import numpy as np
import pytest
from keras import layers
from scipy import signal, sparse
from sklearn.metrics import average_precision_score, roc_auc_score

from keras_dbc import DBCCallback, DBCEarlyStopping, compare, suspect_labels
from tests.hard_data import network, parity, parity_model, rare, series_model, zigzags
from tests.helpers import accuracy_of, blobs, stopped

pytestmark = [pytest.mark.slow, pytest.mark.any_backend]


def fitted(model, x, y, epochs, *others, class_weight=None, **options):
    callback = DBCCallback(n_pairs=0, **options)
    callbacks = [callback, *others]
    model.fit(x, y, 100, epochs, callbacks=callbacks, class_weight=class_weight, verbose=0)
    return callback.report().assessment


def stopper():
    return DBCEarlyStopping(verbose=0)


# Stopping


def test_sites_with_unlike_shares_of_positives_do_not_undo_training():
    """Held out whole, such sites make a trained model look worse than its starting weights."""
    rng = np.random.default_rng(2)
    sites = rng.integers(5, size=4500)
    y = (rng.random(4500) < np.linspace(0.15, 0.85, 5)[sites]).astype(int)
    x = rng.normal(size=(4500, 5)).astype("float32")
    x[:, 0] += 0.5 * y
    keras.utils.set_random_seed(2)
    model = keras.Sequential([keras.Input((5,)), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    fitted(model, x[:1500], y[:1500], 15, stopper(), groups=sites[:1500])
    best_possible = roc_auc_score(y[1500:], x[1500:, 0])
    assert roc_auc_score(y[1500:], model.predict(x[1500:], 3000, 0)) > best_possible - 0.03


def test_training_goes_on_while_batch_normalisation_warms_up():
    def waves(n, seed):
        y = np.arange(n) % 4
        x = 5 + 0.2 * np.sin(np.outer(y + 1, np.arange(12)))
        return np.random.default_rng(seed).normal(x, 0.05).astype("float32"), y

    model = network((12,), lambda: layers.Dense(16), layers.BatchNormalization, n_classes=4)
    test = waves(400, 1)
    curve = []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: curve.append(accuracy_of(model, *test))
    )
    callbacks = [DBCCallback(n_pairs=0), stopper(), note]
    model.fit(*waves(48, 0), batch_size=8, epochs=110, callbacks=callbacks, verbose=0)
    assert np.mean(curve[:20]) < 0.6
    assert len(curve) > 76  # That is when the moving statistics can be trusted.
    assert accuracy_of(model, *test) > 0.85  # It swings between 0.25 and 0.9 until the end.


def test_the_kept_epoch_ranks_a_rare_class_about_as_well_as_the_best():
    x_test, y_test = rare(10_000, 1, 0.02, 1.4, 20)
    model = network((20,), 96, 96)
    curve = []

    def auc():
        return roc_auc_score(y_test, model.predict_on_batch(x_test)[:, 1])

    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: curve.append(auc()))
    fitted(model, *rare(2000, 0, 0.02, 1.4, 20), 14, note, stopper())
    assert auc() > max(curve) - 0.03 > curve[-1]


def test_a_convolution_is_not_stopped_at_what_a_kernel_model_sees():
    model = series_model("convolution")
    test = zigzags(2000, 1)
    assert stopped(model, *zigzags(300, 0), test, batch_size=50).lost < 0.03
    assert accuracy_of(model, *test) > 0.95


# Estimates


def in_unlike_units(n, seed):
    z = np.random.default_rng(seed).normal(size=(n, 2))
    return (z * [10, 30_000] + [40, 50_000]).astype("float32"), (z @ [1, 0.5] > 0).astype(int)


def in_few_cells(n, seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(3, size=(n, 3))
    y = np.random.default_rng(9).integers(2, size=(3, 3, 3))[tuple(cells.T)]
    return np.eye(3, dtype="float32")[cells].reshape(n, -1), y ^ (rng.random(n) < 0.05)


def drifting(n, seed):
    """The label follows the first reading, and a cause that is not recorded."""
    shocks = np.random.default_rng(seed).normal(0, 0.25, (n, 11))
    readings = signal.lfilter([1], [1, -0.97], shocks, axis=0)
    return readings[:, 1:].astype("float32"), (readings[:, :2] @ [1, 0.7] > 0).astype(int)


def normalising():
    return network((2,), lambda: layers.BatchNormalization(momentum=0.8), 16)


@pytest.mark.parametrize(
    ("rows", "make", "least", "tolerance"),
    [
        (parity, lambda: parity_model(0.003), 0.9, 0.05),
        (in_unlike_units, normalising, 0.95, 0.03),
        (in_few_cells, lambda: network((9,), 32, rate=0.03), 0.92, 0.03),
        (drifting, lambda: network((10,), 64), 0.5, 0.12),  # few rows are independent
    ],
)
def test_the_estimate_is_near_the_truth(rows, make, least, tolerance):
    model = make()
    found = fitted(model, *rows(1000, 0), 20, stopper())
    truth = accuracy_of(model, *rows(30_000, 1))
    assert truth > least
    assert found.accuracy == pytest.approx(truth, abs=tolerance)


def test_with_groups_the_estimate_is_for_new_groups():
    def patients(n, n_readings, seed):
        rng = np.random.default_rng(seed)
        groups = np.arange(n).repeat(n_readings)
        places = rng.normal(size=(n, 20)) + 1.5 * np.eye(20)[np.arange(n) % 5]
        return rng.normal(places[groups], 0.1).astype("float32"), groups % 5, groups

    x, y, groups = patients(60, 15, 0)
    model = network((20,), 32, n_classes=5)
    found = fitted(model, x, y, 10, groups=groups)
    assert found.training_accuracy > 0.95
    assert found.accuracy == pytest.approx(accuracy_of(model, *patients(5000, 1, 1)[:2]), abs=0.13)


def test_oversampled_rows_in_a_sparse_matrix_do_not_raise_the_estimate():
    def thinned(n, seed, share):
        x, y = rare(n, seed, share, 2, 40)
        return x * (np.random.default_rng(seed + 9).random(x.shape) < 0.3), y

    x, y = thinned(440, 0, 1 / 11)
    rng = np.random.default_rng(0)
    nearest = np.linalg.norm(x[:40, None] - x[:40], axis=2).argsort(axis=1)
    starts = rng.integers(40, size=360)
    shares = rng.random((360, 1), "float32")
    made = shares * x[starts] + (1 - shares) * x[nearest[starts, rng.integers(1, 6, 360)]]
    model = network((40,), 48)
    found = fitted(model, sparse.csr_matrix(np.r_[x, made]), np.r_[y, [1] * 360], 15)
    assert found.accuracy == pytest.approx(accuracy_of(model, *thinned(6000, 1, 0.5)), abs=0.1)


# Choosing


def test_compare_finds_the_model_that_suits_the_series():
    x, y = zigzags(300, 0)
    models = {kind: series_model(kind) for kind in ("dense", "convolution")}
    for model in models.values():
        fitted(model, x, y, 50)
    dense, convolution = (accuracy_of(model, *zigzags(2000, 1)) for model in models.values())
    assert convolution > dense + 0.15
    found = compare(models, x, y, n_pairs=0)
    assert (found.recommended, found.too_close) == ("convolution", ())


@pytest.mark.parametrize(
    ("rows", "n_rows", "build", "values"),
    [(parity, 400, parity_model, [0.0, 0.006]), (zigzags, 300, series_model, ["dense", "other"])],
)
def test_a_search_on_the_held_out_loss_finds_the_better_model(
    rows, n_rows, build, values, tmp_path
):
    tuner_library = pytest.importorskip("keras_tuner")
    objective = tuner_library.Objective("cv_loss", "min")
    tuner = tuner_library.GridSearch(
        lambda hp: build(hp.Choice("value", values)), objective, directory=tmp_path
    )
    callbacks = [DBCCallback(n_pairs=0), stopper()]
    tuner.search(*rows(n_rows, 0), epochs=25, batch_size=50, callbacks=callbacks, verbose=0)
    winner, loser = (accuracy_of(model, *rows(3000, 1)) for model in tuner.get_best_models(2))
    assert winner > loser + 0.08


def test_a_constant_model_has_a_higher_risk_than_one_that_finds_a_rare_class():
    x, y = rare(800, 0, 0.05, 2.5)
    sound, dead = (network((12,), 16, 16, rate=rate) for rate in (0.01, 0.0))
    dead.set_weights([*(0 * weight for weight in dead.get_weights()[:-1]), np.array([3, 0])])
    risks = [fitted(model, x, y, 12, folds=0).risk for model in (sound, dead)]
    assert accuracy_of(sound, *rare(200, 1, 1, 2.5)) > 0.3
    assert risks[0] < risks[1]


# Wrong labels


def test_mistakes_that_follow_a_pattern_are_counted():
    x, truth = blobs(1000, 8, 4)
    y = np.where((truth == 0) & (np.arange(1000) < 350), 1, truth)
    model = network((8,), 16, n_classes=4)
    fitted(model, x, y, 12, stopper())
    assert suspect_labels(model, x, y).n_wrong == pytest.approx(np.sum(y != truth), rel=1 / 3)


def test_missed_rows_of_a_rare_class_are_found():
    x, y = rare(2400, 0, 0.1, 7)
    y[:60] = 0
    model = network((12,), 16)
    model.fit(x, y, epochs=8, verbose=0)
    found = suspect_labels(model, x, y)
    assert np.sum(found.rows[:60] < 60) >= 48
    assert found.n_wrong == pytest.approx(60, rel=1 / 3)


def test_rows_that_the_model_never_saw_are_judged_as_well_as_by_the_model():
    model = network((24,), 48, n_classes=30)
    x, y = blobs(2090, 24, 30)
    x += np.random.default_rng(1).normal(0, 1.7, x.shape)
    model.fit(x[90:], y[90:], epochs=8, batch_size=100, verbose=0)
    is_wrong = np.arange(90) < 10
    labels = (y[:90] + 7 * is_wrong) % 30
    doubt = -model.predict_on_batch(x[:90])[np.arange(90), labels]
    found = suspect_labels(model, x[:90], labels)
    precision = average_precision_score(is_wrong[found.rows], found.scores)
    assert precision > average_precision_score(is_wrong, doubt) - 0.05
