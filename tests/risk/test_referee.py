"""The referee's closed forms equal refits, and its verdicts hold."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from keras_dbc.risk.referee import Referee, ridge_fit
from tests.helpers import blobs, mlp, stopped

pytestmark = pytest.mark.any_backend


class Answering(Referee):
    def predict(self, x):
        return self.choices[self.scores(x).argmax(axis=2)]


def referee(x, y, weights=None, groups=None):
    weights = np.ones(len(y)) if weights is None else weights
    groups = np.arange(len(y)) if groups is None else groups
    return Answering(np.asarray(x, float), y.reshape(len(y), -1), weights, groups, 0.0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_held_out_predictions_equal_brute_force_refits(seed, is_grouped, dtype, tolerance):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.normal(size=(40, 3)), rng.normal(size=(40, 3)), rng.uniform(0.2, 3, 40)
    groups = rng.integers(15, size=40) if is_grouped else np.arange(40)
    gamma, ridge = 10 ** rng.uniform(-1.5, 0.5, 2)

    def refit(rows):
        model = KernelRidge(ridge, kernel="rbf", gamma=gamma)
        return model.fit(x[rows], y[rows], weights[rows])

    expected = np.empty_like(y)
    for group in np.unique(groups):
        expected[groups == group] = refit(groups != group).predict(x[groups == group])
    fit = ridge_fit(rbf_kernel(x, gamma=gamma).astype(dtype), y, ridge / weights, groups)
    np.testing.assert_allclose(fit.held_out, expected, atol=tolerance)
    np.testing.assert_allclose(fit.coefficients, refit(slice(None)).dual_coef_, atol=tolerance * 30)
    squares = np.square(y - expected).sum(axis=1)
    assert fit.error == pytest.approx(np.average(squares, weights=weights), abs=tolerance)


def test_it_sees_through_wrong_labels():
    x, y = blobs(900, n_classes=3)
    given = np.where(np.random.default_rng(0).random(900) < 0.3, (y + 1) % 3, y)
    assert np.mean(referee(x[:600], given[:600]).predict(x[600:])[:, 0] == y[600:]) > 0.93


def test_it_answers_each_tag():
    x = np.random.default_rng(0).normal(size=(600, 3))
    tags = (x > [0, 0.5, -0.5]).astype(int)
    assert np.mean(referee(x[:400], tags[:400]).predict(x[400:]) == tags[400:]) > 0.95


def test_one_huge_feature_does_not_drown_the_others():
    x, y = blobs(600)
    x = np.c_[x, 1e4 * np.random.default_rng(1).normal(size=600)]
    assert np.mean(referee(x[:400], y[:400]).predict(x[400:])[:, 0] == y[400:]) > 0.95


@pytest.mark.parametrize("code", [-999, 1e8, 999_999_999, 3e38])
@pytest.mark.parametrize("share", [0.005, 0.05, 0.3])
def test_a_missing_value_code_leaves_it_working(code, share):
    x, y = blobs(400, n_classes=3)
    x[np.random.default_rng(0).random(400) < share, 5] = code
    found = referee(x, y)
    assert found.evidence > 5
    assert np.mean(found.predict(x.astype(float))[:, 0] == y) > 0.9


def test_weights_move_its_boundary_to_where_the_weighted_densities_meet():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    x, grid = rng.normal(size=(2000, 1)) + 2 * y[:, None] - 1, np.linspace(-2, 2, 401)
    says = referee(x, y, np.where(y, 5.0, 1.0)).predict(grid[:, None])[:, 0]
    assert grid[says.argmax()] == pytest.approx(-np.log(5) / 2, abs=0.15)


def test_random_labels_seldom_count_as_evidence():
    rng = np.random.default_rng(0)
    found = [referee(rng.normal(size=(150, 5)), rng.integers(2, size=150)) for _ in range(60)]
    assert np.mean([each.evidence >= 2 for each in found]) <= 0.05
    assert referee(*blobs(40)).evidence > 2


def test_a_few_large_groups_that_agree_are_evidence():
    assert referee(*blobs(600), groups=np.arange(600) // 150).evidence > 2


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_features_scale_changes_nothing(scale):
    x, y = blobs(200)
    expected = referee(x, y).evidence
    assert referee(scale * x.astype(float), y).evidence == pytest.approx(expected, rel=1e-3)


def test_labels_that_only_a_group_shares_are_no_evidence():
    rng, groups = np.random.default_rng(0), np.arange(400) % 80
    x = rng.normal(size=(80, 5))[groups] + 0.05 * rng.normal(size=(400, 5))
    y = rng.integers(2, size=80)[groups]
    assert referee(x, y, groups=groups).evidence < 2 < referee(x, y).evidence


def test_copies_of_near_rows_do_not_join_into_one_group():
    rng, groups = np.random.default_rng(0), np.arange(900) % 150
    centres = rng.normal(size=(150, 3))
    x, y = centres[groups] + 0.05 * rng.normal(size=(900, 3)), (centres[groups, :1] > 0).astype(int)
    assert Referee(x, y, np.ones(900), np.arange(900), radius=0.8).evidence > 2


@pytest.mark.slow
def test_on_large_data_it_does_not_pull_back_a_model_that_outgrows_it():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24_000, 12)).astype("float32")
    y = (np.tanh(x @ rng.normal(size=(12, 16)) / 2) @ rng.normal(size=(16, 3))).argmax(axis=1)
    run = stopped(mlp(12, 3), x[:20_000], y[:20_000], (x[20_000:], y[20_000:]), 15, batch_size=256)
    assert run.lost < 0.015
    assert run.status != "overfitting"


@pytest.mark.slow
def test_on_ringnorm_the_stopper_keeps_what_the_model_goes_on_learning():
    """One class surrounds the other, so a row's neighbours are mostly of the inner class."""
    rng, y = np.random.default_rng(0), np.arange(3500) % 2
    x = (
        np.where(y[:, None], rng.normal(20**-0.5, 1, (3500, 20)), rng.normal(0, 2, (3500, 20)))
        / 1.6
    )
    model = mlp(20, units=(256, 128), rate=0.001)
    run = stopped(model, x[:500], y[:500], (x[500:], y[500:]), batch_size=32)
    assert run.lost < 0.03
    assert run.status != "overfitting"
