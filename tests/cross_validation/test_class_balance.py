import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

from keras_dbc.cross_validation.class_balance import balance_of, implied_class_weights
from keras_dbc.risk.error import Sample

pytestmark = pytest.mark.any_backend


def fitted_sample(weights, seed):
    """The last class is the rarest."""
    shares = np.arange(len(weights), 0, -1) ** 2.0
    x, y = make_classification(
        3000,
        n_informative=6,
        n_classes=len(weights),
        weights=shares / shares.sum(),
        random_state=seed,
    )
    model = LogisticRegression(class_weight=dict(enumerate(weights))).fit(x, y)
    return Sample(model.predict_log_proba(x)[:, None], y[:, None], np.ones(len(y)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("weights", [(1, 1), (1, 9), (4, 1), (1, 3, 8), (2, 1, 5, 5)])
def test_the_weights_of_a_logistic_regression_are_recovered(weights, seed):
    sample = fitted_sample(weights, seed)
    expected = weights / np.take(weights, sample.targets).mean()
    np.testing.assert_allclose(implied_class_weights(sample), expected, rtol=0.05)


def test_the_tilt_is_the_rare_class_recall_less_the_common_ones():
    plain, weighted = (fitted_sample(weights, 0) for weights in ((1, 1), (1, 9)))
    common, rare = recall_score(plain.targets, plain.logits.argmax(axis=2), average=None)
    assert balance_of(plain).tilt == pytest.approx(rare - common)
    assert balance_of(plain).is_like(balance_of(fitted_sample((1, 1.1), 0)))
    assert not balance_of(plain).is_like(balance_of(weighted))
