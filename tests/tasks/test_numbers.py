import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from sklearn import metrics

from keras_dbc import (
    DBCCallback,
    DBCEarlyStopping,
    DBCWarning,
    assess,
    compare,
    local_dbc,
    suspect_labels,
)
from keras_dbc.tasks import Evidence, Numbers, Predictions
from tests.helpers import NoEpoch, assert_left_out

pytestmark = pytest.mark.any_backend
SLOPES = np.array([2, -1, 0.5, 0])


def line(n=200, seed=0, scale=1):
    """The noise has a variance of 0.25, times the square of `scale`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4)).astype("float32")
    return x, (scale * rng.normal(x @ SLOPES, 0.5)).astype("float32")


def regressor(*hidden, width=1, scale=1, rate=0.1):
    keras.utils.set_random_seed(0)
    stack = [*(layers.Dense(units, "relu") for units in hidden), layers.Dense(width)]
    model = keras.Sequential([keras.Input((4,)), *stack, layers.Rescaling(scale)])
    model.compile(keras.optimizers.Adam(rate, epsilon=1e-30), "mse", metrics=["mae"])
    return model


def fit(model, x, y, *others, epochs=12, **options):
    callback = DBCCallback(**options)
    logs = model.fit(x, y, 50, epochs, callbacks=[callback, *others], verbose=0).history
    return callback, logs


def test_the_estimates_are_in_the_targets_units_and_the_baseline_is_the_mean():
    x, y = line(scale=1000)
    model = regressor(scale=1000)
    callback, logs = fit(model, x, y, n_pairs=20)
    assert "dbc_risk" not in logs and {"cv_loss", "cv_mae", "dbc"} <= set(logs)
    found = assess(model, x, y)
    assert found.metrics["mae"] == pytest.approx(metrics.mean_absolute_error(y, found.predictions))
    assert found.baseline["loss"] == pytest.approx(y.var(), rel=1e-4)
    low, high = found.intervals["loss"]
    assert low < 0.25e6 < high
    assert "mae of about" in str(callback.report())


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_stopper_sees_overfitting_at_any_scale(scale):
    x, y = line(50, scale=scale)
    noise = np.random.default_rng(1).normal(0, 3 * scale, 50)
    stopper = DBCEarlyStopping(verbose=0)
    model = regressor(128, 128, scale=scale, rate=0.02)
    _, logs = fit(model, x, y + noise, stopper, epochs=60, n_pairs=0)
    assert len(logs["loss"]) < 60
    assert logs["cv_loss"][stopper.best_epoch] < 1.1 * min(logs["cv_loss"]) < logs["cv_loss"][-1]


def test_compare_goes_by_the_held_out_error():
    x, y = line()
    y += 2 * np.abs(x[:, 3])
    models = {"straight": regressor(), "bent": regressor(16, rate=0.05)}
    for model in models.values():
        fit(model, x, y, n_pairs=0)
    found = compare(models, x, y, n_pairs=0)
    assert (found.recommended, found.recommended_by, found.too_close) == ("bent", "mae", ())
    assert found.errors["bent"] == pytest.approx(assess(models["bent"], x, y).metrics["mae"])


@pytest.mark.parametrize("threshold", [None, 1.5])
def test_the_boundary_is_where_the_prediction_crosses_the_threshold(threshold):
    x, y = line()
    model = regressor()
    model.set_weights([SLOPES[:, None], np.zeros(1)])
    result = local_dbc(model, x, y, n_pairs=20, n_neighbors=4, threshold=threshold, verbose=False)
    anchors = x[result.anchors][:, None]
    points = anchors + result.crossings[..., None] * (x[result.neighbors] - anchors)
    values = (points @ SLOPES)[np.isfinite(result.scores)]
    assert len(values) > 5
    np.testing.assert_allclose(values, threshold or np.median(y), atol=0.03)


@pytest.mark.parametrize("width", [1, 2])
def test_wrong_targets_are_found_and_values_suggested(width):
    x, y = line()
    y = np.outer(y, [1, 5][:width])
    truth = y[[3, 40], -1]
    y[[3, 40], -1] += 12 * y[:, -1].std() / 4
    model = regressor(width=width, rate=0.3)
    fit(model, x, y, epochs=20, n_pairs=0)
    found = suspect_labels(model, pd.DataFrame(x, 100 + np.arange(200)), y, n=2)
    order = np.argsort(found.rows)
    assert found.index[order].tolist() == [103, 140]
    np.testing.assert_allclose(found.suggested[order], truth, atol=0.7 * y[:, -1].std())
    assert found.positions is None if width == 1 else found.positions.tolist() == [1, 1]


def scores_of(y, predicted, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return (
        Numbers().suspects(Predictions(y, predicted, weights), Evidence(np.arange(len(y)))).scores
    )


@pytest.mark.parametrize("seed", range(3))
def test_with_even_normal_errors_the_score_is_the_z_score_less_three_and_a_half(seed):
    predicted, errors = np.random.default_rng(seed).normal(size=(2, 20_000))
    scores = scores_of(predicted + 3 * errors, predicted)
    np.testing.assert_allclose(scores + 3.5, np.abs(errors), rtol=0.05, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_low_price_outranks_the_usual_errors_of_high_ones(seed):
    rng = np.random.default_rng(seed)
    predicted = np.geomspace(10, 1000, 500)
    y = predicted * rng.uniform(0.8, 1.2, 500)
    y[5] *= 10
    assert np.abs(y - predicted).argmax() != 5
    assert scores_of(y, predicted).argmax() == 5


@pytest.mark.parametrize("n", [1, 7, 300])
def test_exact_predictions_and_ignored_targets_are_not_suspect(n):
    predicted = np.arange(2.0 * n).reshape(n, 2) % 3
    y = predicted + np.array([0, 99])
    assert scores_of(y, predicted, np.tile([1, 0], (n, 1))).tolist() == [-3.5] * n


def test_whole_numbers_are_numbers_if_the_loss_says_so():
    x, y = line()
    _, logs = fit(regressor(), x, (y > 0).astype(int), epochs=1, n_pairs=0)
    assert set(logs) == {"loss", "mae", "cv_loss", "cv_mae", "held_out_error"}


def test_a_stopper_with_no_held_out_rows_warns_and_lets_training_run():
    with pytest.warns(DBCWarning, match="no signal.*validation data"):
        _, logs = fit(regressor(), *line(), DBCEarlyStopping(), folds=0)
    assert len(logs["loss"]) == 12


def test_a_nan_target_is_refused_before_training_only_if_the_task_is_named(capsys):
    x, y = line()
    y[7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fit(regressor(), x, y, NoEpoch(), task="numbers")
    with pytest.warns(DBCWarning, match="diverged"):
        assert_left_out(capsys, "no .*boundary, because .*NaN", regressor(), x, y)


def test_windows_of_one_series_are_held_out_in_blocks():
    series = np.cumsum(np.random.default_rng(0).normal(size=400)).astype("float32") / 10
    windows = np.lib.stride_tricks.sliding_window_view(series, 6)
    callback, _ = fit(regressor(width=2), windows[:, :4], windows[:, 4:], epochs=2)
    assert "blocks of consecutive samples" in callback.report().assessment.sentence
