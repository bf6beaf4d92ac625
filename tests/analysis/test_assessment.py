import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from scipy import stats

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess
from tests.callbacks.test_early_stopping import FAIR, GOOD, run
from tests.helpers import blobs, frozen, linear, mlp, nearest_centre


def gaussians(n, seed):
    """The classes' means are ±1 in the first of four features."""
    y = np.arange(n) % 2
    x = np.random.default_rng(seed).normal(size=(n, 4)) + np.outer(2 * y - 1, [1, 0, 0, 0])
    return x.astype("float32"), y


def tilted(angle):
    """Its accuracy on `gaussians` is Φ(cos angle)."""
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
    model.set_weights([np.array([[np.cos(angle)], [np.sin(angle)], [0], [0]]), np.zeros(1)])
    return model


@pytest.mark.any_backend
def test_the_interval_holds_the_closed_form_accuracy():
    models, errors, holds = {angle: tilted(angle) for angle in (0, 0.6, 1.2)}, [], []
    for seed in range(8):
        for angle, model in models.items():
            found, truth = assess(model, *gaussians(400, seed)), stats.norm.cdf(np.cos(angle))
            errors.append(abs(found.accuracy - truth))
            holds.append(found.accuracy_interval[0] < truth < found.accuracy_interval[1])
            assert ("beats this one" in found.sentence) == (angle == 1.2) or angle == 0.6
    assert np.mean(holds) >= 0.85
    assert np.mean(errors) < 0.8 * np.sqrt(0.8 * 0.2 / 80)  # the mean error of a 20% hold-out


@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.parametrize("copies", [1, 4])
def test_a_model_that_has_memorised_its_rows_is_not_flattered(copies):
    (x, y), (x_test, y_test) = gaussians(300, 0), gaussians(4000, 1)
    x = x.repeat(copies, axis=0) + np.random.default_rng(0).normal(0, 0.05, (300 * copies, 4))
    model = mlp(4, rate=0.01)
    model.fit(x, y.repeat(copies), epochs=300 // copies, batch_size=100, verbose=0)
    found = assess(model, x, y.repeat(copies), groups=np.arange(300).repeat(copies))
    low, high = found.accuracy_interval
    assert low < np.mean(model.predict_on_batch(x_test).argmax(1) == y_test) < high < 0.9
    assert found.training_accuracy > 0.95


@pytest.mark.any_backend
def test_container_order_and_repeats_change_nothing():
    (x, y), model = gaussians(200, 0), tilted(0.5)
    found, order = assess(model, x, y), np.random.default_rng(0).permutation(400) % 200
    assert found.training_accuracy == np.mean((model.predict_on_batch(x)[:, 0] > 0.5) == y)
    other = assess(model, pd.DataFrame(x[order].astype(float)), pd.Series(y[order]))
    assert str(other) == str(pickle.loads(pickle.dumps(found))) == str(found)
    assert "Expect an accuracy" in found._repr_html_()


@pytest.mark.any_backend
def test_the_report_assesses_the_kept_epoch():
    callback = DBCCallback(n_pairs=0)
    model, _ = run([FAIR, GOOD, FAIR], callback, DBCEarlyStopping(verbose=0))
    for report in (callback.report(), pickle.loads(pickle.dumps(callback)).report()):
        assert report.best_epoch == 1
        assert str(report.assessment) == str(assess(model, *blobs()))
        assert "Expect an accuracy" in str(report)


@pytest.mark.any_backend
def test_weights_are_named():
    callback = DBCCallback(n_pairs=0)
    frozen(linear()).fit(*blobs(), class_weight={0: 1, 1: 5}, callbacks=[callback], verbose=0)
    assert "weighted as in the loss" in callback.report().assessment.sentence


def headed(shape, *stack, outputs=2, activation=None, dtype=None):
    stack = [keras.Input(shape, dtype=dtype), *stack, layers.Flatten()]
    return keras.Sequential([*stack, layers.Dense(outputs, activation)])


@pytest.mark.any_backend
def test_no_accuracy_is_given_where_it_cannot_be_trusted(budget):
    (x, y), rng = blobs(200), np.random.default_rng(0)
    cases = {
        "cannot judge swapped words": (
            headed((8,), layers.Embedding(900, 4), dtype="int32"),
            rng.integers(900, size=(200, 8)),
            y,
        ),
        "series and images": (headed((6,), layers.Reshape((6, 1)), layers.Conv1D(2, 3)), x, y),
        "multi-label": (
            headed((6,), outputs=3, activation="sigmoid"),
            x,
            x[:, :3] > x[:, :3].mean(0),
        ),
        "cannot be told from the rows near it": (linear(), x, rng.permutation(y)),
    }
    for cause, arguments in cases.items():
        found = assess(*arguments)
        assert np.isnan([found.accuracy, *found.accuracy_interval]).all()
        assert np.isfinite([found.risk, found.training_accuracy]).all()
        assert cause in found.sentence
        assert "unknown" in str(found)


@pytest.mark.any_backend
def test_a_model_that_has_outgrown_the_referee_gets_no_estimate(budget):
    budget(referee_rows=60)
    x = np.random.default_rng(0).normal(size=(2000, 30)).astype("float32")
    model = linear(30, single=True)
    model.set_weights([np.ones((30, 1)), np.zeros(1)])
    assert "many more rows" in assess(model, x, x.sum(axis=1) > 0, from_logits=True).sentence


@pytest.mark.any_backend
def test_a_diverged_run_is_not_assessed():
    callback = DBCCallback(n_pairs=0)
    with pytest.warns(DBCWarning, match="failed"):
        run([[np.nan * weight for weight in nearest_centre()]], callback)
    assert "diverged" in callback.report().assessment.sentence
