"""Calibration, on logits whose right scale is known."""

import pickle

import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special
from sklearn.calibration import calibration_curve

from keras_dbc import DBCCallback, assess, plots, predictor
from keras_dbc.held_out.temperature import inverse_temperature
from tests.helpers import frozen

pytestmark = pytest.mark.any_backend


def drawn(n_rows, temperature=1.0, smoothing=0.0, n_classes=4, seed=0):
    """A model's logits, labels, and the probabilities from which those were drawn."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.normal(size=(n_rows, n_classes))
    true = (1 - smoothing) * special.softmax(logits, axis=1) + smoothing / n_classes
    labels = (rng.random((n_rows, 1)) > true.cumsum(axis=1)).sum(axis=1)
    return (temperature * logits).astype("float32"), labels, true


def identity(width=4, loss=None):
    model = keras.Sequential([keras.Input((width,)), keras.layers.Dense(width)])
    model.set_weights([np.eye(width), np.zeros(width)])
    return frozen(model, loss)


def report_on(logits, labels):
    callback = DBCCallback(n_pairs=0, folds=0)
    data = {"validation_data": (logits, labels), "validation_batch_size": 1000}
    identity().fit(logits[:64], labels[:64], **data, callbacks=[callback], verbose=0)
    return callback


@pytest.mark.parametrize(("temperature", "smoothing"), [(3, 0), (0.5, 0), (2, 0.3)])
def test_the_predictor_gives_the_probabilities_behind_the_labels(temperature, smoothing):
    logits, labels, true = drawn(4000, temperature, smoothing)
    model = identity()
    found = assess(model, validation_data=(logits, labels)).calibration
    assert found["temperature"] == pytest.approx(temperature, rel=0.12)
    assert found["smoothing"] == pytest.approx(smoothing, rel=0.12)
    outputs = predictor(model, validation_data=(logits, labels)).predict_on_batch(logits)
    assert np.abs(outputs - true).max() < 0.04


def test_rows_without_a_mistake_make_a_model_only_as_sure_as_their_number_allows():
    labels = np.arange(48) % 4
    for margin, expected in [(2, 49 / 50), (8, special.softmax([8, 0, 0, 0])[0])]:
        logits = margin * np.eye(4, dtype="float32")[labels]
        outputs = predictor(identity(), validation_data=(logits, labels)).predict_on_batch(logits)
        np.testing.assert_allclose(outputs.max(axis=1), expected, atol=1e-5)


def test_a_sample_of_many_labels_meets_every_tag():
    sure, unsure = (drawn(25_000, t, n_classes=2, seed=t) for t in (4, 1))
    logits, labels = (np.stack([sure[i], unsure[i]], axis=1) for i in (0, 1))
    weights = np.tile([0.0, 1.0], 25_000)
    factor = inverse_temperature(logits.reshape(-1, 2), labels.ravel(), weights)
    assert factor == pytest.approx(1, rel=0.1)


def test_the_report_says_by_how_much_a_model_is_overconfident_and_plots_it():
    logits, labels, _ = drawn(1000, temperature=3)
    callback = report_on(logits, labels)
    confidence = special.softmax(logits, axis=1).max(axis=1)
    is_right = logits.argmax(axis=1) == labels
    sentence = (
        f"overconfident by {100 * (confidence - is_right).mean():.0f} points: its held-out answers "
        f"are {confidence.mean():.0%} sure on average, and {is_right.mean():.0%} right. `predictor("
    )
    accuracies, confidences = calibration_curve(is_right, confidence, n_bins=10)
    counts, _ = np.histogram(confidence, np.linspace(0, 1, 11))
    is_shown = counts[counts > 0] >= 10
    assert not is_shown.all()
    for report in (callback.report(), pickle.loads(pickle.dumps(callback)).report()):
        assert sentence in " ".join(str(report).split())
        assert "overconfident" in report._repr_html_()
        stderr = np.std(confidence - is_right) / np.sqrt(1000)
        assert report.assessment.calibration["stderr"] == pytest.approx(stderr, rel=1e-3)
        ax = plots.reliability(report)
        _, before, after = (line.get_xydata() for line in ax.lines)
        np.testing.assert_allclose(before, np.c_[confidences, accuracies][is_shown], atol=1e-5)
        assert np.abs(np.diff(after)).mean() < np.abs(np.diff(before)).mean() / 2
        plt.close(ax.figure)


@pytest.mark.parametrize(("n_rows", "temperature"), [(1000, 1), (1000, 0.5), (20, 2)])
def test_the_report_is_silent_unless_it_is_sure_of_overconfidence(n_rows, temperature):
    logits, labels, _ = drawn(n_rows, temperature)
    assert "overconfident" not in str(report_on(logits, labels).report())


def test_numbers_have_no_calibration_to_plot():
    x = drawn(50)[0]
    found = assess(identity(loss="mse"), validation_data=(x, x + 1))
    assert found.calibration is None
    with pytest.raises(ValueError, match="no held-out probabilities"):
        plots.reliability(found)
    with pytest.raises(ValueError, match="Expected a Report or an Assessment"):
        plots.reliability(x)
