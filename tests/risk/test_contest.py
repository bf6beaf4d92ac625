import numpy as np
import pytest

from keras_dbc import DBCWarning, compare
from tests.analysis.test_assessment import gaussians, tilted

pytestmark = pytest.mark.any_backend


def test_a_clear_loser_is_ruled_out_and_an_equal_is_not():
    models = {"poor": tilted(1.1), "left": tilted(0.3), "right": tilted(-0.3)}
    found = [compare(models, *gaussians(300, seed), n_pairs=0) for seed in range(8)]
    assert not any("poor" in (one.recommended, *one.too_close) for one in found)
    assert sum(len(one.too_close) for one in found) >= 6
    records = found[0].to_records()
    assert min(records, key=lambda record: record["expected_error"])["recommended"]


def test_rows_of_one_group_are_no_further_evidence():
    models, sure = {"good": tilted(0), "fair": tilted(0.55)}, {}
    x, y = gaussians(1000, 0)
    for n_groups in (1000, 2):
        found = compare(models, x, y, n_pairs=0, groups=np.arange(1000) // 2 % n_groups)
        sure[n_groups] = not found.too_close
    assert sure == {1000: True, 2: False}


def test_nothing_is_ruled_out_where_stand_ins_show_nothing():
    x, y = gaussians(200, 0)
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        found = compare(
            {"a": tilted(0), "b": tilted(3)}, x, np.random.default_rng(0).permutation(y), n_pairs=0
        )
    assert len(found.too_close) == 1
