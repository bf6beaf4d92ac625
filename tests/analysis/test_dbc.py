import dataclasses

import keras
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import hmean
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA

from keras_dbc import DBCWarning, boundary_points, data, global_dbc, local_dbc
from keras_dbc.boundary.sets import draw_sets
from tests.helpers import (
    SMALL,
    blobs,
    curved,
    curved_weights,
    dbc_and_risk,
    explicit_points,
    linear,
    nearest_centre,
    pca_score,
)

METHODS = ["interpolation", "bisection"]


def exact_crossings(x, y, result, n_classes):
    """A linear model enters b's class when b's class has overtaken its last rival."""
    w, b = nearest_centre(x.shape[1], n_classes)
    logits = x @ w + b
    own = y[result.neighbors[:, 0]]
    start, end = logits[result.anchors][:, None], logits[result.neighbors]
    start, end = (np.take_along_axis(z, own[:, None, None], 2) - z for z in (start, end))
    with np.errstate(all="ignore"):
        return np.where(start < 0, start / (start - end), 0).max(axis=2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("n_classes", "single", "activation"),
    [(2, True, "sigmoid"), (2, True, None), (2, False, "softmax"), (5, False, "softmax")],
)
def test_crossings_match_the_closed_form(n_classes, single, activation, method):
    x, y = blobs(n_classes=n_classes)
    model = linear(6, n_classes, single, activation)
    result = local_dbc(model, x, y, n_pairs=40, n_neighbors=5, method=method)
    valid = np.isfinite(result.scores)
    assert set(y[result.anchors[valid]]) == set(range(n_classes))  # both class orders
    expected = exact_crossings(x, y, result, n_classes)
    assert np.ptp(expected[valid]) > 0.1
    np.testing.assert_allclose(result.crossings[valid], expected[valid], atol=1e-4)
    if n_classes == 2:
        assert result.bend < 0.001


@pytest.mark.parametrize(("d", "k"), [(3, 9), (40, 5)])
@pytest.mark.any_backend
def test_scores_match_pca_of_the_explicit_points(d, k):
    x, y = blobs(d=d)
    result = local_dbc(curved(d), x, y, n_pairs=20, n_neighbors=k)
    valid = np.flatnonzero(np.isfinite(result.scores))
    assert len(valid) >= 10
    expected = [pca_score(explicit_points(x, result, i)) for i in valid]
    np.testing.assert_allclose(result.scores[valid], expected, atol=1e-9)
    assert result.mean == pytest.approx(np.mean(expected))
    assert result.median == pytest.approx(np.median(expected))
    margins = np.diff(curved(d).predict(x, verbose=0))[:, 0]
    at_anchors = margins[result.anchors, None]
    if_linear = dataclasses.replace(
        result, crossings=at_anchors / (at_anchors - margins[result.neighbors])
    )
    flat = [pca_score(explicit_points(x, if_linear, i)) for i in valid]
    assert result.flat_reference == pytest.approx(np.mean(flat), abs=1e-5)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.bend = 0
    assert not result.scores.flags.writeable


@pytest.mark.parametrize("method", METHODS)
def test_curved_crossings_match_scipy(method):
    x, y = blobs()
    w1, _, w2, b2 = curved_weights(single=True)
    result = local_dbc(curved(single=True), x, y, **SMALL, method=method)
    assert result.valid_fraction == 1
    for (i, j), t in np.ndenumerate(result.crossings):
        a, b = x[result.anchors[i]], x[result.neighbors[i, j]]
        root = brentq(lambda s, a=a, b=b: (np.tanh((a + s * (b - a)) @ w1) @ w2 + b2)[0], 0, 1)
        assert abs(t - root) <= 1 / 256


def function_model(function, d=2):
    inputs = keras.Input((d,))
    return keras.Model(inputs, function(inputs))


@pytest.mark.parametrize(
    "shape",
    [keras.ops.sign, lambda z: z**7, lambda z: keras.ops.exp(12 * z) - 1, keras.ops.relu],
    ids=["step", "flat", "steep", "plateau"],
)
def test_the_safeguard_holds_where_interpolation_fails(shape):
    rng = np.random.default_rng(0)
    a, b = -rng.random((200, 2)) - 0.01, rng.random((200, 2)) + 0.01
    a[::2], b[::2] = b[::2].copy(), a[::2].copy()
    points = boundary_points(function_model(lambda x: shape(x[:, :1])), a, b, from_logits=True)
    assert (np.abs(points[:, 0] / (b - a)[:, 0]) <= 1 / 256 + 1e-6).all()


def test_bend_matches_the_closed_form_on_a_circle():
    x, y = make_circles(200, factor=0.4, noise=0.05, random_state=0)
    model = function_model(lambda x: 0.49 - keras.ops.sum(x * x, axis=1, keepdims=True))
    sets = draw_sets(data.load(x, y), 100, 15, 0)
    first, second = sets.bend_columns.T
    index = np.arange(len(first))
    a, b, c = x[sets.anchors], x[sets.neighbors[index, first]], x[sets.neighbors[index, second]]

    def crossing(end):
        """The root in (0, 1) of |a + t(end − a)|² = 0.49, or NaN if the ends are on one side."""
        d, outside = end - a, (a * a).sum(1) - 0.49
        along, length = (a * d).sum(1), (d * d).sum(1)
        t = (-along - np.sign(outside) * np.sqrt(along**2 - length * outside)) / length
        return np.where(outside * ((end * end).sum(1) - 0.49) < 0, t, np.nan)

    expected = np.nanmean(np.abs(crossing((b + c) / 2) - hmean([crossing(b), crossing(c)])))
    assert expected > 0.002
    bend = local_dbc(model, x, y, n_pairs=100, from_logits=True).bend
    assert bend == pytest.approx(expected, rel=0.02)


@pytest.mark.any_backend
def test_validity_follows_the_predictions():
    x, y = blobs(n_classes=3)
    y[:12] = (y[:12] + 1) % 3
    model = linear(n_classes=3)
    result = local_dbc(model, x, y, n_pairs=60, n_neighbors=4)
    predicted, own = model.predict(x, verbose=0).argmax(1), y[result.neighbors[:, 0]]
    valid = (own == predicted[result.neighbors].T).all(0) & (predicted[result.anchors] != own)
    assert 0.2 < valid.mean() < 0.9
    np.testing.assert_array_equal(np.isfinite(result.scores), valid)
    np.testing.assert_array_equal(np.isfinite(result.crossings).any(axis=1), valid)
    assert result.valid_fraction == valid.mean()
    for c in range(3):
        assert result.by_class[c] == pytest.approx(np.nanmean(result.scores[own == c]))
    chosen = (y[result.anchors] == 0) & (own == 2)
    assert result.by_class_pair[0, 2] == pytest.approx(np.nanmean(result.scores[chosen]))
    assert np.isnan(np.diag(result.by_class_pair)).all()


def test_a_constant_model_has_no_score_and_a_finite_risk():
    model = linear()
    model.set_weights([np.zeros((6, 2)), np.array([1.0, 0])])
    with pytest.warns(DBCWarning, match="none of the 12 local sets is valid"):
        result = local_dbc(model, *blobs(), **SMALL)
    assert np.isnan([result.mean, result.median, result.bend, result.risk]).all()
    result = dbc_and_risk(model, *blobs(), **SMALL)
    assert (result.valid_fraction, result.risk_fit) == (0, pytest.approx(0.5))
    assert result.risk == pytest.approx(0.5, abs=0.01)


def test_global_dbc_matches_pca():
    x, y = blobs()
    result = global_dbc(curved(), x, y, n_pairs=50)
    a, b = x[result.pairs.T].astype("float64")
    points = (a + result.crossings[:, None] * (b - a))[np.isfinite(result.crossings)]
    assert len(points) == 50 * result.valid_fraction > 40
    assert result.score == pytest.approx(pca_score(points))
    np.testing.assert_allclose(result.eigenvalues, PCA().fit(points).explained_variance_)
    flat = global_dbc(linear(), x, y, n_pairs=50).eigenvalues
    assert flat[-1] < 1e-8 < flat[-2]  # the points lie on one hyperplane


def test_boundary_points_keep_the_shape_and_mark_segments_that_do_not_cross():
    x, _ = blobs()
    model = keras.Sequential([keras.Input((2, 3)), keras.layers.Flatten(), linear(single=True)])
    with pytest.warns(DBCWarning, match="1 of 3 segments"):
        points = boundary_points(model, *x[[[0, 1, 2], [1, 2, 4]]].reshape(2, 3, 2, 3))
    w, b = nearest_centre(single=True)
    assert points.shape == (3, 2, 3)
    np.testing.assert_allclose(points[:2].reshape(2, 6) @ w + b, 0, atol=1e-3)
    assert np.isnan(points[2]).all()
    with pytest.raises(ValueError, match="same inputs and shapes"):
        boundary_points(model, x[:2], x[:3])


@pytest.mark.any_backend
def test_progress_bar(capsys):
    local_dbc(linear(), *blobs(), **SMALL, verbose=False)
    assert capsys.readouterr().out == ""
    local_dbc(linear(), *blobs(), **SMALL, verbose=True)
    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize("n_classes", [3, 10])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_linear_model_has_no_bend_where_three_classes_meet(n_classes, on_device, as_on_a_gpu):
    if on_device:
        as_on_a_gpu()
    x, y = blobs(400, n_classes=n_classes)
    result = local_dbc(linear(n_classes=n_classes), x, y, n_pairs=256, n_neighbors=4)
    assert result.bend < 1e-4  # which leaves room for rounding in float32
