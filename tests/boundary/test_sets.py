from collections import Counter

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from keras_dbc import DBCWarning, data
from keras_dbc.boundary import sets as local_sets
from tests.helpers import blobs

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(("n", "offset"), [(90, 0), (90, 1e7), (7000, 0)])
def test_neighbours_match_scikit_learn(n, offset):
    x, y = blobs(n, n_classes=3)
    sets = local_sets.draw_sets(data.load(x.astype("float64") + offset, y), 30, 7, seed=1)
    for anchor, rows in zip(sets.anchors, sets.neighbors, strict=True):
        members = np.flatnonzero(y == y[rows[0]])
        expected = NearestNeighbors(n_neighbors=8).fit(x[members]).kneighbors(x[rows[:1]])[1][0]
        assert y[anchor] != y[rows[0]]
        np.testing.assert_array_equal(rows, members[expected])


def test_class_pairs_are_covered_evenly_under_imbalance():
    x, _ = blobs(2000)
    y = np.repeat([0, 1, 2, 3], [1940, 20, 20, 20])
    sets = local_sets.draw_sets(data.load(x, y), 120, 15, seed=0)
    counts = Counter(zip(y[sets.anchors], y[sets.neighbors[:, 0]], strict=True))
    assert len(counts) == 12
    assert set(counts.values()) == {10}


@pytest.mark.parametrize("seed", range(4))
def test_sets_depend_on_the_seed_and_not_on_order_or_repeats(seed):
    x, y = blobs(n_classes=3)
    rows = np.random.default_rng(seed).permutation(np.r_[:120, :50])
    plain = local_sets.draw_sets(data.load(x, y), 20, 5, seed)
    mixed = local_sets.draw_sets(data.load(x[rows], y[rows]), 20, 5, seed)
    np.testing.assert_array_equal(rows[mixed.neighbors], plain.neighbors)
    np.testing.assert_array_equal(rows[mixed.anchors], plain.anchors)
    assert mixed.fingerprint == plain.fingerprint
    assert (local_sets.draw_sets(data.load(x, y), 20, 5, seed + 1).anchors != plain.anchors).any()


def test_a_small_class_serves_as_anchor():
    x, _ = blobs()
    y = np.repeat([0, 1], [117, 3])
    with pytest.warns(DBCWarning, match=r"Classes \[1\].*anchors only"):
        sets = local_sets.draw_sets(data.load(x, y), 10, 15, 0)
    assert (y[sets.anchors] == 1).all()
    assert all(len(set(rows)) == 16 for rows in sets.neighbors)


def test_the_neighbourhood_shrinks_when_most_classes_are_small():
    with pytest.warns(DBCWarning, match="Using n_neighbors=5"):
        assert local_sets.draw_sets(data.load(*blobs(12)), 4, 15, 0).neighbors.shape == (4, 6)
