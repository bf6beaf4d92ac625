"""The search, against crossings that SciPy finds on the same function."""

import keras
import numpy as np
import pytest
from scipy import optimize

from keras_dbc import DBCWarning, boundary_points, local_dbc
from keras_dbc.backends.arrays import HOST
from keras_dbc.boundary import loops
from keras_dbc.boundary.brackets import BISECTION, BRACKETING, INTERPOLATION, TOLERANCE, Brackets
from keras_dbc.boundary.preparing import find_feature_space, prepare_boundary
from keras_dbc.models.options import Options
from keras_dbc.utils.budget import SetPlan
from tests.helpers import blobs, curved, digits, frozen
from tests.release_2 import programs as release_2

pytestmark = pytest.mark.any_backend


def search(margin, n, method, guess, slope):
    """The crossings of n rising functions `margin(i, t)`, and the passes that each took."""
    passes = np.zeros(n)

    def logits(i, t):
        return np.column_stack([np.zeros(len(i)), margin(i, t)])

    def logits_at(rows, weights):
        passes[rows[:, 0]] += 1
        return logits(rows[:, 0], 1 - weights[:, 0])[:, None]

    every = np.arange(n)
    ends = logits(every, np.zeros(n)), logits(every, np.ones(n))
    rows = every.repeat(3).reshape(n, 3)
    whole = np.zeros(n), np.ones(n)
    brackets = Brackets.initial(HOST, rows, np.ones(n, int), *ends, guess, slope, *whole)
    return loops.on_host(logits_at, brackets, method).t, passes


@pytest.mark.parametrize("method", [BISECTION, BRACKETING])
@pytest.mark.parametrize("power", [0.01, 0.3, 1, 3, 9])
def test_a_bracket_holds_the_crossing_of_any_function_from_any_start(method, power):
    rng = np.random.default_rng(0)
    roots = rng.uniform(size=500)

    def margin(i, t):
        return np.sign(t - roots[i]) * np.abs(t - roots[i]) ** power

    t, passes = search(margin, 500, method, rng.uniform(size=500), rng.lognormal(0, 5, 500))
    assert np.abs(t - roots).max() <= TOLERANCE
    assert passes.max() <= 13


def test_interpolation_finds_a_networks_crossings_from_a_wrong_start_in_few_passes():
    rng = np.random.default_rng(0)
    kinks = rng.uniform(size=(2000, 12))
    slopes = rng.lognormal(0, 0.7, (2000, 12))
    levels = rng.uniform(0.05, 0.95, 2000)

    def rise(i, t):
        return t + (slopes[i] * np.maximum(np.subtract(np.c_[t], kinks[i]), 0)).sum(axis=1)

    tops = rise(np.arange(2000), np.ones(2000))

    def margin(i, t):
        return rise(i, t) / tops[i] - levels[i]

    t, passes = search(margin, 2000, INTERPOLATION, levels, rng.lognormal(0, 0.5, 2000))
    roots = [optimize.brentq(lambda t, i=i: margin([i], t)[0], 0, 1) for i in range(2000)]
    assert np.mean(np.abs(t - roots) <= TOLERANCE) >= 0.995
    assert passes.mean() < 3.5


def test_boundary_points_are_bracketed_where_the_margin_lingers_near_zero():
    cube = keras.layers.Lambda(lambda x: (x[:, :1] - 0.3) ** 5)
    model = keras.Sequential([keras.Input((2,)), cube])
    a = np.random.default_rng(0).uniform(-1, 0, (50, 2))
    points = boundary_points(model, a, a + 1.4, from_logits=True)
    assert np.abs(points[:, 0] - 0.3).max() <= 1.4 * TOLERANCE


@pytest.mark.parametrize("n_pairs", [60, "auto"])
@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_a_linear_model_scores_its_flat_reference(n_classes, n_pairs):
    x, y = blobs(420, d=20, n_classes=n_classes)
    model = keras.Sequential([keras.Input((20,)), keras.layers.Dense(n_classes, "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)
    result = local_dbc(model, x, y, n_pairs=n_pairs)
    assert result.mean == pytest.approx(result.flat_reference, abs=1e-5)


def test_a_search_from_the_last_crossings_takes_one_pass_where_nothing_has_changed(monkeypatch):
    options = Options(n_pairs=100)
    features = options.features(curved(n_classes=3), *blobs(300, n_classes=3))
    meter = prepare_boundary(find_feature_space(features, options.model), options)
    sizes = []
    step = loops.step
    monkeypatch.setattr(loops, "step", lambda *a: sizes.append(len(a[2].rows)) or step(*a))
    first = meter.measure()
    n_segments = np.isfinite(first.hints.shift).sum()
    assert 1.2 < sum(sizes) / n_segments < 3
    sizes.clear()
    again = meter.measure(hints=first.hints)
    assert sum(sizes) / n_segments < 1.02
    np.testing.assert_allclose(again.crossings, first.crossings, atol=TOLERANCE)


def nearest_centroid(x, y):
    centres = np.stack([x[y == label].mean(axis=0) for label in range(10)])
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10)])
    model.set_weights([centres.T, -(centres**2).sum(axis=1) / 2])
    return frozen(model)


def test_default_sets_take_the_nearest_rows_that_are_predicted_rightly():
    x, y = digits()
    model = nearest_centroid(x, y)
    y = y.copy()
    y[::5] = np.random.default_rng(0).integers(10, size=len(y[::5]))
    predicted = model.predict(x, verbose=0).argmax(axis=1)
    result = local_dbc(model, x, y, n_pairs="auto")
    plain = local_dbc(model, x, y, n_pairs=len(result.scores))
    assert plain.valid_fraction < 0.6
    assert result.valid_fraction > 0.95
    for index in np.flatnonzero(np.isfinite(result.scores)):
        label = result.neighbor_classes[index]
        right = np.flatnonzero((y == label) & (predicted == label))
        distances = np.linalg.norm(x - x[plain.neighbors[index, 0]], axis=1)
        expected = np.sort(distances[right])[:16]
        np.testing.assert_allclose(distances[result.neighbors[index]], expected, atol=1e-5)
        assert predicted[result.anchors[index]] != label
        assert y[result.anchors[index]] == result.anchor_classes[index]
    is_plain = np.isfinite(plain.scores)
    assert np.nanmedian(np.abs(result.scores - plain.scores)[is_plain]) < 1e-5


def test_the_default_gives_no_mean_of_a_few_sets(budget):
    x, y = digits()
    model = nearest_centroid(x, y)
    kernel, bias = model.get_weights()
    model.set_weights([kernel, bias - 1000 * (np.arange(10) > 1)])
    budget(local_sets=lambda *_: SetPlan(40))
    with pytest.warns(DBCWarning, match=r"only \d of the 40 local sets are valid"):
        result = local_dbc(model, x, y, n_pairs="auto")
    assert np.isnan([result.mean, result.median, result.flat_reference]).all()


def test_where_a_mask_jumps_half_way_the_crossings_are_bisections():
    model, x, y = release_2.CASES["text"]()
    fast, plain = (
        local_dbc(model, x, y, n_pairs=64, layer="auto", method=method).crossings
        for method in (INTERPOLATION, BISECTION)
    )
    assert np.mean(np.abs(plain - 0.5) < TOLERANCE) > 0.02
    assert np.mean(np.abs(fast - plain) <= TOLERANCE) > 0.99


def test_of_several_crossings_it_takes_one_in_the_half_that_bisection_does():
    waves = keras.layers.Lambda(lambda x: x[:, :1] + 3 * keras.ops.sin(3 * x[:, :1]))
    model = keras.Sequential([keras.Input((3,)), waves])
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    x = np.c_[(2 * y - 1) * rng.uniform(3.1, 5, 200), rng.normal(size=(200, 2))]
    fast, plain = (
        local_dbc(model, x, y, n_pairs=50, from_logits=True, method=method).crossings
        for method in (INTERPOLATION, BISECTION)
    )
    np.testing.assert_array_equal(fast < 0.5, plain < 0.5)
