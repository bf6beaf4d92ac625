"""The same seed and `n_pairs` give the values that the releases gave.

The sets and risk are the same. The search may end elsewhere within its tolerance, and the flat
reference is defined anew.
"""

import numpy as np
import pytest

from keras_dbc import DBCWarning
from tests.release_1 import programs as release_1
from tests.release_1.write_fixtures import STORED
from tests.release_2 import programs as release_2
from tests.release_3.test_compatibility import EXPECTED


@pytest.mark.no_folds
def test_sets_crossings_scores_and_risks_are_those_that_were_released():
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        found = release_1.sets_and_scores()
    with np.load(STORED / "sets_and_scores.npz") as stored:
        assert np.isfinite(stored["three classes scores"]).mean() > 0.5
        assert set(stored) - set(found) == {"fragility"}
        for name, values in found.items():
            if not name.endswith("flat_reference"):
                np.testing.assert_allclose(values, stored[name], atol=2e-3, err_msg=name)
    for case, by_way in EXPECTED["scores"].items():
        for way, values in release_2.scores(case).items():
            for key, released in by_way[way].items():
                tolerance = 2e-6 if key in ("dbc_risk", "dbc_valid") else 5e-4
                assert values[key] == pytest.approx(released, abs=tolerance), (case, way, key)
