"""Stored curves get the verdict of the release that stored them."""

import pytest

from keras_dbc.stopping.history import History, Point
from keras_dbc.stopping.migration import earlier_basis
from keras_dbc.stopping.verdict import judge

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(
    ("later_risk", "disputed", "status", "best"),
    [
        (0.31, 0, "levelled off", 4),
        (0.31, 0.06, "levelled off", 0),
        (0.31, 0.2, "overfitting", 0),
        (0.302, 0.2, "levelled off", 4),
        (0.335, 0, "levelled off", 0),
        (0.345, 0, "overfitting", 0),
    ],
)
def test_release_2_counted_a_small_rise_once_disputed_labels_were_fitted(
    later_risk, disputed, status, best
):
    points = [Point(0.3, 0.1, disputed), Point(0.301, 0.1), *[Point(later_risk, 0.1)] * 3]
    points = dict(enumerate(points))
    verdict = judge(History(earlier_basis(points, 0.4, 0.025, True), points=points))
    assert (verdict.status, verdict.best_epoch) == (status, best)
