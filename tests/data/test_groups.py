"""Group ids in any form."""

import numpy as np
import pandas as pd
import pytest

from keras_dbc.data.groups import group_numbers

pytestmark = pytest.mark.any_backend
PAIRS = [("b", 7), ("a", 7), ("b", 7), ("b", 1), ("a", 7)]
FRAME = pd.DataFrame(PAIRS)


@pytest.mark.parametrize(
    "ids",
    [
        [90, 5, 90, 31, 5],
        np.array([[0.5], [0.1], [0.5], [2.0], [0.1]]),
        pd.Categorical(list("zyzxy")),
        pd.to_datetime([2, 1, 2, 3, 1], unit="D"),
        PAIRS,
        FRAME,
        pd.Series(PAIRS),
        pd.MultiIndex.from_frame(FRAME),
    ],
    ids=lambda ids: type(ids).__name__,
)
def test_ids_are_numbered_as_they_first_occur(ids):
    assert group_numbers(ids).tolist() == [0, 1, 0, 2, 1]


@pytest.mark.parametrize(
    "ids", [[("a", 1), ("a",)], pd.Series([("a", 1), ("b", None)]), ["a", np.nan], "patient", []]
)
def test_bad_ids_are_refused_by_name(ids):
    with pytest.raises(ValueError, match="`groups`"):
        group_numbers(ids)
