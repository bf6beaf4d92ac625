import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LinearRegression

from keras_dbc.risk.calibration import calibrate


@pytest.mark.parametrize(("n_choices", "noise"), [(2, 0), (2, 0.3), (7, 0), (7, 0.2)])
def test_it_recovers_the_process_that_made_the_labels(n_choices, noise):
    rng = np.random.default_rng(0)
    scores = rng.random((20_000, 1, n_choices))
    answers = (8 * scores + rng.gumbel(size=scores.shape)).argmax(axis=2)
    answers = np.where(
        rng.random(answers.shape) < noise, rng.integers(n_choices, size=answers.shape), answers
    )
    found = calibrate(scores, answers, np.ones(len(scores)))
    assert found.sharpness == pytest.approx(8, rel=0.1)
    assert found.noise == pytest.approx(noise, abs=0.02)
    expected = (1 - noise) * special.softmax(8 * scores, axis=2) + noise / n_choices
    assert np.abs(found.probabilities(scores) - expected).mean() < 0.01


def test_a_class_that_least_squares_masks_is_recovered():
    x = np.random.default_rng(0).normal(size=(1500, 1))
    y = np.digitize(x[:, 0], [-0.43, 0.43])
    scores = LinearRegression().fit(x, np.eye(3)[y]).predict(x)[:, None]
    found = calibrate(scores, y[:, None], np.ones(len(y)))
    assert np.mean(scores.argmax(axis=2)[:, 0] == y) < 0.75
    assert np.mean(found.logits(scores).argmax(axis=2)[:, 0] == y) > 0.9
