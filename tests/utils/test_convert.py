"""Sparse arrays of JAX."""

import numpy as np
import pytest

from keras_dbc.utils.convert import to_numpy
from tests.helpers import only_on


def sparse_rows(n_rows):
    rng = np.random.default_rng(n_rows)
    return rng.random((n_rows, 7), "float32") * (rng.random((n_rows, 7)) < 0.3)


@only_on("jax")
@pytest.mark.parametrize("layout", [{}, {"nse": 60}, {"n_batch": 1}, {"n_dense": 1}])
def test_any_layout_gives_the_dense_rows(layout):
    from jax.experimental.sparse import BCOO

    rows = sparse_rows(9)
    np.testing.assert_array_equal(to_numpy(BCOO.fromdense(rows, **layout)), rows)


@only_on("jax")
def test_entries_in_one_place_add_up():
    from jax.experimental.sparse import BCOO

    matrix = BCOO((np.float32([1, 2, 4]), np.int32([[0, 1], [1, 0], [0, 1]])), shape=(2, 2))
    np.testing.assert_array_equal(to_numpy(matrix), [[0, 5], [2, 0]])


@only_on("jax")
def test_a_new_count_of_entries_compiles_nothing(caplog):
    import jax
    from jax.experimental.sparse import BCOO

    batch = BCOO.fromdense(sparse_rows(23))
    with jax.log_compiles():
        to_numpy(batch)
    assert "Compiling" not in caplog.text
