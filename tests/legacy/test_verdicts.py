"""Stored runs keep the verdict of the release that stored them, whatever today's rule says."""

import ast
from pathlib import Path

import pytest

from keras_dbc import legacy
from keras_dbc.legacy.classes import Basis, History, Point, Rule
from keras_dbc.legacy.verdicts import basis_before_release_3, stored_verdict
from keras_dbc.stopping import evidence, ranking
from tests.release_1.test_compatibility import assert_holds, assert_same_answers
from tests.release_2 import test_compatibility as release_2
from tests.release_3 import test_compatibility as release_3
from tests.test_structure import imported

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
    basis = basis_before_release_3(points, 0.4, 0.025, True)
    verdict = stored_verdict(History(basis, points=points))
    assert (verdict.status, verdict.best_epoch) == (status, best)


def test_curves_of_every_shape_get_the_verdict_that_release_3_gave():
    for case in release_3.EXPECTED["verdicts"]:
        points = {epoch: Point(*point) for epoch, point in enumerate(case["points"])}
        logs = {"dbc_risk": {epoch: point.risk for epoch, point in points.items()}}
        history = History(Basis(*case["basis"]), Rule(*case["rule"]), points=points, logs=logs)
        assert list(stored_verdict(history)) == case["verdict"]


def test_another_rule_today_changes_no_stored_run(monkeypatch):
    monkeypatch.setattr(evidence, "_CLEAR_RISE", 9)
    monkeypatch.setattr(ranking, "SURE", 9)
    for release in (release_2, release_3):
        assert_same_answers(release.STORED / "logs", release.EXPECTED["answers"])
        report = release_3.as_json(release.unpickled("DBCCallback").report())
        expected = release.EXPECTED["attributes"]["Report"]
        assert_holds(report, {key: expected[key] for key in ("status", "sentence", "best_epoch")})


def test_the_readers_import_none_of_todays_rules():
    for path in Path(legacy.__file__).parent.glob("*.py"):
        names = imported(ast.parse(path.read_text("utf-8")))
        assert not [n for n in names if n.startswith(("keras_dbc.stopping", "keras_dbc.risk"))]
