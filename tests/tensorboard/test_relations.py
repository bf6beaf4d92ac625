"""Which runs compare, and by which metric."""

import pytest

from keras_dbc.tensorboard.relations import against, obstacle

pytestmark = pytest.mark.any_backend
RUN = {"data": "d", "inputs": "i", "sketch": list("abcd"), "input_sketch": list("efgh")}
RUN |= {"problem": None, "warning": None, "risk_formula": 3, "risk_id": "r", "fixed_weights": 0}
RUN |= {"version": 3, "kept": 0, "outcome": {"logs": {"dbc_risk": 0.1}}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"problem": "damaged"}, "unreadable"),
        ({"data": "e"}, "other labels"),
        ({"data": "e", "inputs": "j"}, "another split"),
        ({"data": "e", "inputs": "j", "input_sketch": list("wxyz")}, "different data"),
        ({"data": "e", "inputs": None}, "another split or other labels"),
        ({"warning": "weak"}, "no signal"),
        ({"risk_formula": 2, "inputs": None}, "another release"),
        ({"version": 4}, "another release"),
        ({"risk_id": "s"}, "different stand-ins"),
        ({"fixed_weights": 1}, "different stand-ins"),
        ({"kept": None}, "no epoch to keep"),
    ],
)
def test_each_obstacle_is_named_from_either_side(changes, expected):
    assert obstacle(RUN, RUN | changes) == obstacle(RUN | changes, RUN) == expected


def with_folds(**errors):
    standings = {key: {"error": error, "deviations": [0, 0]} for key, error in errors.items()}
    found = {"version": 4, "has_ended": True, "standings": standings, "standings_basis": "1-2-3-4"}
    return RUN | found | {"outcome": {"logs": {"cv_loss": 1}}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"standings": None, "outcome": RUN["outcome"]}, "no folds"),
        ({"standings": None, "has_ended": False}, "not finished"),
        ({"standings": None, "has_ended": None, "outcome": None}, "not finished"),
        ({"standings": None}, "no held-out score"),
        ({"standings_basis": "1-2-3-5"}, "other row weights"),
        ({"standings_basis": "1-2-5-4"}, "other held-out rows"),
        ({"standings_basis": "c", "data": "e"}, "other labels"),
        ({"version": 3}, "another release"),
    ],
)
def test_a_run_that_cannot_be_ranked_is_left_out_with_its_reason(changes, expected):
    runs = {"a": with_folds(loss=2), "b": with_folds(loss=1), "c": with_folds(loss=0) | changes}
    found = against(None, runs, "a")
    assert (found["best"], found["n_ranked"]) == ("b", 2)
    assert found["relations"]["c"]["text"] == f"Cannot say: {expected}"


def test_the_default_metric_is_shared_and_another_ranks_those_that_have_it():
    runs = {"a": with_folds(auc=1, loss=3), "b": with_folds(auc=2, loss=2), "c": with_folds(loss=1)}
    assert against(None, runs, "a")["best"] == against(None, runs, "a", "unknown")["best"] == "c"
    by_auc = against(None, runs, "c", "auc")
    assert by_auc["best"] == "a"
    assert by_auc["relations"]["c"]["text"] == "Cannot say: lacks this metric"
