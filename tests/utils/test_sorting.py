import numpy as np
import pandas as pd
import pytest

from keras_dbc.utils.sorting import inverse_permutation, numbered_as_they_occur, stable_order

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("seed", range(3))
def test_the_shortcuts_agree_with_numpy_and_pandas(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-20, 20, size=100)
    np.testing.assert_array_equal(numbered_as_they_occur(values), pd.factorize(values)[0])
    for keys in (values, rng.random(100), np.where(values > 0, rng.random(100), np.nan)):
        np.testing.assert_array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
    order = rng.permutation(100)
    np.testing.assert_array_equal(inverse_permutation(order), np.argsort(order))
