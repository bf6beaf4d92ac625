import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from scipy import stats
from sklearn import metrics
from sklearn.datasets import make_classification

from keras_dbc import DBCCallback, DBCEarlyStopping, assess
from keras_dbc.folds.fold_models import FoldModels
from tests.helpers import accuracy_of, blobs, frozen, linear, mlp


def gaussians(n, seed):
    """The classes' means are ±1 in the first of four features, so Φ(1) is the best accuracy."""
    y = np.arange(n) % 2
    x = np.random.default_rng(seed).normal(size=(n, 4)) + np.outer(2 * y - 1, [1, 0, 0, 0])
    return x.astype("float32"), y


def logistic(*first):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), *first, layers.Dense(1, "sigmoid")])
    compiled = ["accuracy", keras.metrics.AUC(name="auc", num_thresholds=2000)]
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=compiled)
    return model


def test_the_figures_are_those_of_the_fits_held_out_predictions(monkeypatch):
    x, y = gaussians(300, 0)
    model = logistic()
    callback = DBCCallback(n_pairs=0)
    model.fit(x, y, epochs=5, callbacks=[callback], verbose=0)
    monkeypatch.setattr(FoldModels, "train_epoch", None)
    found = assess(model, x, y)
    p = found.predictions[:, 0]
    by_fold = found.fold_of == np.arange(5)[:, None]
    expected = {
        "accuracy": metrics.accuracy_score(y, p > 0.5),
        "auc": np.mean([metrics.roc_auc_score(y[own], p[own]) for own in by_fold]),
        "loss": metrics.log_loss(y, p),
    }
    assert found.metrics == pytest.approx(expected, abs=1e-3)
    assert found.baseline == pytest.approx({"accuracy": 0.5, "auc": 0.5, "loss": np.log(2)}, 1e-4)
    low, high = found.intervals["accuracy"]
    assert low < stats.norm.cdf(1) < high
    binomial = 2 * 1.645 * np.sqrt(found.accuracy * (1 - found.accuracy) / 300)
    assert binomial < high - low < 1.7 * binomial

    best = max(metrics.f1_score(y, p > threshold) for threshold in p)
    assert metrics.f1_score(y, p > found.best_threshold()) == pytest.approx(best)
    dearer_misses = found.best_threshold(lambda y, guess: -np.sum((y != guess) * (1 + 9 * y)))
    assert dearer_misses < 0.3

    order = np.random.default_rng(0).permutation(300)
    other = assess(model, pd.DataFrame(x[order].astype(float)), pd.Series(y[order]))
    np.testing.assert_array_equal(other.predictions, found.predictions[order])
    assert str(other) == str(pickle.loads(pickle.dumps(found))) == str(found)
    assert pickle.loads(pickle.dumps(callback)).report().assessment.predictions is None


@pytest.mark.slow
@pytest.mark.any_backend
def test_the_interval_holds_the_closed_form_accuracy():
    holds = {"folds": [], "validation": []}
    for seed in range(20):
        model = logistic()
        model.fit(*gaussians(200, seed), epochs=4, callbacks=[DBCCallback(n_pairs=0)], verbose=0)
        weights, bias = model.get_weights()
        margins = (weights[0, 0] + np.array([1, -1]) * bias[0]) / np.linalg.norm(weights)
        for found in (assess(model), assess(model, validation_data=gaussians(200, 100 + seed))):
            low, high = found.accuracy_interval
            holds[found.source].append(low < stats.norm.cdf(margins).mean() < high)
    assert min(map(sum, holds.values())) >= 17


def test_the_figures_are_those_of_plain_predictions_on_the_validation_data():
    x, y = gaussians(300, 0)
    x_val, y_val = gaussians(200, 1)
    model = logistic()
    callback = DBCCallback(n_pairs=0, folds=0)
    options = {"validation_data": (x_val, y_val), "class_weight": {0: 1, 1: 3}}
    model.fit(x, y, epochs=3, callbacks=[callback], verbose=0, **options)
    p = model.predict_on_batch(x_val)[:, 0]
    expected = {
        "accuracy": metrics.accuracy_score(y_val, p > 0.5),
        "auc": metrics.roc_auc_score(y_val, p),
        "loss": metrics.log_loss(y_val, p),
    }
    best = max(metrics.f1_score(y_val, p > threshold) for threshold in p)
    given = assess(model, validation_data=(x_val, y_val))
    for found in (given, assess(model), assess(model, x, y), callback.report().validation):
        assert found.source == "validation"
        assert found.metrics == pytest.approx(expected, abs=1e-3)
        np.testing.assert_allclose(found.predictions[:, 0], p, atol=1e-5)
    assert metrics.f1_score(y_val, p > given.best_threshold()) == pytest.approx(best)
    with pytest.raises(ValueError, match="two ways to hold rows out"):
        assess(model, x, y, validation_data=(x_val, y_val), folds=5)


@pytest.mark.any_backend
def test_wrong_labels_cap_the_figure_and_the_accuracy_against_right_ones_is_given():
    x, y = blobs(1500, n_classes=3)
    model = frozen(linear(n_classes=3))
    wrong = (y + (np.arange(1500) < 450) * (1 + np.arange(1500) % 2)) % 3
    found = assess(model, validation_data=(x, wrong))
    assert found.accuracy == pytest.approx(accuracy_of(model, x, wrong))
    assert found.true_accuracy == pytest.approx(accuracy_of(model, x, y), abs=0.03)
    assert "caps that figure" in found.sentence
    assert np.isnan(assess(model, validation_data=(x, y)).true_accuracy)


@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.parametrize("copies", [1, 4])
def test_a_model_that_has_memorised_its_rows_is_not_flattered(copies):
    x, y = gaussians(300, 0)
    x = x.repeat(copies, axis=0) + np.random.default_rng(0).normal(0, 0.05, (300 * copies, 4))
    model = mlp(4, rate=0.01)
    groups = np.arange(300).repeat(copies)
    callback = DBCCallback(n_pairs=0, groups=groups, every=25)
    model.fit(x, y[groups], 100, 300 // copies, callbacks=[callback], verbose=0)
    found = assess(model, x, y[groups], groups=groups)
    low, high = found.accuracy_interval
    assert low < accuracy_of(model, *gaussians(4000, 1)) < high < 0.9
    assert found.training_accuracy > 0.95


def test_a_loaded_model_gets_new_folds_that_keep_what_it_adapted(tmp_path):
    x, y = gaussians(300, 0)
    x = 1000 * x + 5000
    scaling = layers.Normalization()
    scaling.adapt(x)
    model = logistic(scaling)
    model.fit(x, y, epochs=6, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    found = assess(loaded, x, y, folds=5)
    assert found.accuracy == pytest.approx(stats.norm.cdf(1), abs=0.05)
    assert "trained afresh" in found.sentence
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.any_backend
@pytest.mark.parametrize(("slope", "truth"), [(-9, stats.norm.cdf(-1)), (0, 0.5)])
def test_a_broken_model_is_not_given_the_figure_of_sound_folds(slope, truth):
    x, y = gaussians(300, 0)
    model = logistic()
    model.fit(x, y, validation_split=0.2, callbacks=[DBCCallback(n_pairs=0)], verbose=0)
    model.set_weights([np.array([[slope], [0], [0], [0]]), np.zeros(1)])
    assert assess(model).source is None
    found = assess(model, validation_data=(x, y))
    assert found.accuracy == pytest.approx(truth, abs=0.05)
    assert found.metrics["loss"] == pytest.approx(model.evaluate(x, y, 300, 0)[0], rel=1e-3)


@pytest.mark.any_backend
def test_folds_train_with_the_class_weights_and_the_figures_are_without():
    x, y = make_classification(
        11_000, 10, n_informative=5, weights=[0.93], class_sep=0.8, random_state=1
    )
    x, x_new = np.split(x, [1000])
    y, y_new = np.split(y, [1000])
    keras.utils.set_random_seed(0)
    stack = [keras.Input((10,)), layers.Dense(64, "relu"), layers.Dense(1, "sigmoid")]
    model = keras.Sequential(stack)
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["recall"])
    callback = DBCCallback(n_pairs=0)
    model.fit(x, y, epochs=15, class_weight={0: 1, 1: 12}, callbacks=[callback], verbose=0)
    truth = model.evaluate(x_new, y_new, len(y_new), verbose=0, return_dict=True)
    found = assess(model, x, y)
    assert found.metrics["recall"] == pytest.approx(truth["recall"], abs=0.15)
    assert found.metrics["loss"] == pytest.approx(metrics.log_loss(y, found.predictions), rel=1e-3)


@pytest.mark.any_backend
def test_a_model_whose_learning_rate_has_decayed_gets_a_figure():
    x, y = gaussians(300, 0)
    model = logistic()
    decay = keras.callbacks.LearningRateScheduler(lambda epoch: 0.05 if epoch < 5 else 1e-7)
    model.fit(x, y, epochs=6, callbacks=[decay], verbose=0)
    assert assess(model, x, y, folds=5).accuracy == pytest.approx(stats.norm.cdf(1), abs=0.05)


@pytest.mark.any_backend
def test_rows_that_validation_split_held_out_do_not_hide_overfitting():
    x, y = gaussians(200, 0)
    model = logistic(layers.Dense(64, "relu"), layers.Dense(64, "relu"))
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    callback = DBCCallback(n_pairs=0, every=20)
    model.fit(x, y, epochs=60, validation_split=0.25, callbacks=[callback], verbose=0)
    truth = model.evaluate(*gaussians(5000, 1), 5000, verbose=0, return_dict=True)["loss"]
    assert truth > 1
    assert assess(model, x, y).metrics["loss"] == pytest.approx(truth, rel=0.5)


@pytest.mark.any_backend
def test_no_figure_is_given_with_no_held_out_rows():
    x, y = gaussians(200, 0)
    plain, measured = logistic(), logistic()
    plain.fit(x, y, validation_split=0.2, verbose=0)
    measured.fit(x, y, callbacks=[DBCCallback(n_pairs=0)], verbose=0)
    cases = [
        assess(linear(), *blobs()),
        assess(plain, x, y),
        assess(measured, x, y, folds=0),
        assess(measured, *gaussians(200, 1)),
    ]
    for found in cases:
        assert np.isnan([found.accuracy, *found.accuracy_interval]).all()
        assert (found.source, found.metrics, found.predictions) == (None, {}, None)
        assert np.isfinite([found.risk, found.training_accuracy]).all()
        assert "validation_data=" in found.sentence and "DBCCallback" in found.sentence
    with pytest.raises(ValueError, match="no held-out predictions"):
        found.best_threshold()
    with pytest.raises(ValueError, match=r"Cannot run folds.*Compile it"):
        assess(linear(), *blobs(), folds=5)


@pytest.mark.any_backend
def test_folds_that_are_trained_afresh_do_not_evict_those_of_the_fit():
    x, y = gaussians(100, 0)
    model = logistic()
    logs = model.fit(x, y, callbacks=[DBCCallback(n_pairs=0)], verbose=0).history
    assert assess(model, x, y, folds=2).sentence.startswith("By 2 folds")
    assert assess(model, x, y).metrics["loss"] == pytest.approx(logs["cv_loss"][-1])


@pytest.mark.any_backend
def test_the_luck_of_the_chosen_epoch_is_taken_off():
    x, y = gaussians(200, 0)
    y = np.random.default_rng(0).permutation(y)
    callback = DBCCallback(n_pairs=0)
    stopper = DBCEarlyStopping("cv_accuracy", verbose=0)
    model = logistic(layers.Dense(32, "relu"))
    logs = model.fit(x, y, epochs=25, callbacks=[callback, stopper], verbose=0).history
    found = callback.report().assessment
    assert found.metrics["accuracy"] < max(logs["cv_accuracy"]) - 0.005
    assert found.intervals["accuracy"][0] < 0.5
    assert assess(model, x, y).metrics == found.metrics


@pytest.mark.any_backend
def test_validation_data_is_shown_and_a_missing_class_is_named():
    x, y = blobs(300, n_classes=5)
    order = np.argsort(y)
    callback = DBCCallback(n_pairs=0)
    model = mlp(6, 5, units=[16], rate=0.03, metrics=["accuracy"])
    model.fit(x[order], y[order], epochs=5, validation_split=0.2, callbacks=[callback], verbose=0)
    found = callback.report().assessment
    assert found.validation["accuracy"] == 0
    assert "disagrees with the folds" in found.sentence
    assert "Classes [4] have no training samples" in found.sentence
