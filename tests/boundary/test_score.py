import numpy as np
import pytest
from scipy.stats import ortho_group

from keras_dbc import dbc_score
from keras_dbc.boundary.score import gram_scores
from tests.helpers import pca_score

pytestmark = pytest.mark.any_backend


def test_closed_forms():
    assert dbc_score(np.outer(np.arange(9), [1, 2, 3])) == pytest.approx(0, abs=1e-12)
    assert dbc_score([[1, 0], [0, 1], [-1, 0], [0, -1]]) == pytest.approx(1)
    assert dbc_score(np.eye(16, 500)) == pytest.approx(np.log(15) / np.log(16))
    assert np.isnan(dbc_score(np.full((5, 3), 0.1)))


@pytest.mark.parametrize("seed", range(12))
def test_matches_pca_and_ignores_rigid_motion_and_scale(seed):
    rng = np.random.default_rng(seed)
    m, d = rng.integers(3, 30, 2)
    points = rng.normal(size=(m, d)) * rng.lognormal(size=d)
    assert dbc_score(points) == pytest.approx(pca_score(points), abs=1e-10)
    moved = 1e3 * points[::-1] @ ortho_group.rvs(d, random_state=seed) + 1e6
    assert dbc_score(moved) == pytest.approx(dbc_score(points), abs=1e-8)

    t = rng.random(m)
    (score,) = gram_scores((points @ points.T)[None], t[None], d)
    assert score == pytest.approx(pca_score(t[:, None] * points), abs=1e-10)


@pytest.mark.parametrize("points", [[1, 2, 3], [[1, 2]], [[1], [2]], [[1, 2], [np.nan, 0]]])
def test_bad_points(points):
    with pytest.raises(ValueError, match="`points`"):
        dbc_score(points)
