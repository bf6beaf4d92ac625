import itertools

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

from keras_dbc import decision_rule
from tests.helpers import curved, frozen, linear, nearest_centre


def normalised_logistic(x, y, *ending):
    """scikit-learn's fit on the even rows as a Keras model, and its weights on raw features."""
    mean, std = x.mean(0), x.std(0)
    fit = LogisticRegression().fit(((x - mean) / std)[::2], y[::2])
    dense, scale = layers.Dense(len(fit.coef_)), layers.Normalization(mean=mean, variance=std**2)
    model = keras.Sequential([keras.Input(x.shape[1:]), scale, dense, *ending])
    dense.set_weights([fit.coef_.T, fit.intercept_])
    return model, fit.coef_ / std, fit.intercept_ - fit.coef_ @ (mean / std)


def test_binary_with_normalisation_and_temperature():
    x, y = load_breast_cancer(return_X_y=True)
    model, w, b = normalised_logistic(x, y, layers.Rescaling(1 / 0.1), layers.Activation("sigmoid"))
    rule = decision_rule(model)
    np.testing.assert_allclose([*rule.weights, rule.bias], 10 * np.r_[w[0], b], rtol=1e-4)
    predicted = model.predict(x, verbose=0)[:, 0] > 0.5
    np.testing.assert_array_equal(x @ rule.weights + rule.bias > 0, predicted)
    np.testing.assert_allclose(decision_rule(model, classes=(0, 1)).weights, -rule.weights)


def test_every_pair_of_a_softmax():
    x, y = load_wine(return_X_y=True)
    model, w, _ = normalised_logistic(x, y, layers.Softmax())
    p = model.predict(x, verbose=0)
    for i, j in itertools.permutations(range(3), 2):
        rule = decision_rule(model, classes=(i, j))
        np.testing.assert_allclose(rule.weights, w[i] - w[j], rtol=1e-3)
        np.testing.assert_array_equal(x @ rule.weights + rule.bias > 0, p[:, i] > p[:, j])
    with pytest.raises(ValueError, match=r"classes=\(0, 1\)"):
        decision_rule(model)


def test_svm_and_softmax_as_an_op():
    w, b = nearest_centre(single=True)
    svm = decision_rule(frozen(linear(single=True), "hinge"))
    np.testing.assert_allclose([*svm.weights, svm.bias], np.r_[w[:, 0], b], rtol=1e-5)
    inputs = keras.Input((6,))
    tempered = decision_rule(keras.Model(inputs, ops.softmax(linear()(inputs) / 2)))
    np.testing.assert_allclose(tempered.weights, w[:, 0] / 2, rtol=1e-4)


def test_the_one_feature_rule():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2, "softmax")])
    # The first feature has the largest weights, and separates nothing.
    model.set_weights([np.array([[9, 9], [1, -1], [0, 0.5]]), np.array([0, 1])])
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
    rule = decision_rule(model, x=x, class_names=["no", "yes"])
    assert (rule.feature, rule.direction, rule.threshold) == (1, "<", pytest.approx(0.5))
    assert rule.agreement == np.mean((x.b < 0.5) == (1 - 2 * x.b + x.c / 2 > 0)) < 1
    assert str(rule).startswith("yes if b < 0.5, else no (agrees with the model on 9")
    assert str(decision_rule(model, classes=(0, 1))) == "class 0 if x[1] > 0.5, else class 1"
    with pytest.raises(ValueError, match="must hold 3 names"):
        decision_rule(model, feature_names=["a"])


def test_the_plane_holds_where_the_data_lie():
    x = (1.7e9 + 1e5 * np.random.default_rng(0).normal(size=(400, 3))).astype("float32")
    scale, last = layers.Normalization(mean=1.7e9, variance=1e10), layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((3,)), scale, last])
    last.set_weights([np.array([[4.0], [0.3], [-0.2]]), np.array([-2.0])])
    rule = decision_rule(model, x=x)
    expected = (x.astype(float) - 1.7e9) / 1e5 @ [4, 0.3, -0.2] - 2
    np.testing.assert_allclose(x.astype(float) @ rule.weights + rule.bias, expected, atol=1e-3)
    bent = keras.Sequential([keras.Input((3,)), scale, layers.ReLU(), last])
    with pytest.raises(ValueError, match="not linear"):
        decision_rule(bent, x=x)


@pytest.mark.parametrize(
    "names", [{1: "dog", 0: "cat"}, {"dog": 1, "cat": 0}, pd.Index(["cat", "dog"])]
)
def test_class_names_in_any_container(names):
    assert decision_rule(linear(), class_names=names).class_names == ("dog", "cat")
    for bad in ({1: "cat", 2: "dog"}, {"cat", "dog"}):
        with pytest.raises(ValueError, match="`class_names` must hold 2 names"):
            decision_rule(linear(), class_names=bad)


def relu_active_near_the_data():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2, "relu"), layers.Dense(1)])
    model.set_weights([np.eye(2), np.full(2, 100), np.ones((2, 1)), np.array([-200])])
    return model


@pytest.mark.parametrize("make", [curved, relu_active_near_the_data])
def test_a_non_linear_model_is_refused(make):
    with pytest.raises(ValueError, match="not linear"):
        decision_rule(make())
