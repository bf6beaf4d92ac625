import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from keras_dbc.data import neighbors

pytestmark = pytest.mark.any_backend


def test_the_neighbours_among_many_sorted_rows_are_exact():
    x = np.random.default_rng(0).normal(size=(30_000, 5))
    x = x[x[:, 0].argsort()]
    queries = np.arange(0, len(x), 1000)
    found = neighbors.nearest(lambda rows: x[rows], queries, np.arange(len(x)), 10)
    _, expected = NearestNeighbors().fit(x).kneighbors(x[queries], 11)
    np.testing.assert_array_equal(found, expected[:, 1:])


def test_cells_find_nearly_all_pairs_that_are_only_four_times_closer_than_others(monkeypatch):
    monkeypatch.setattr(neighbors, "_MOST_PAIRS", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 50)).repeat(2, axis=0) + 0.25 * rng.normal(size=(4000, 50))
    rows = np.arange(len(x))
    first, second = neighbors.close_pairs(lambda at: x[at], rows, rows, 3, lambda _, __, d: d < 4)
    np.testing.assert_array_equal(first // 2, second // 2)
    assert len(first) > 0.99 * len(x)
