"""Which runs compare, and that the tab ranks them as `compare` does."""

import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext

from keras_dbc import compare
from keras_dbc.tensorboard.relations import against, obstacle
from keras_dbc.tensorboard.runs import Reader
from keras_dbc.tensorboard.verdicts import summaries
from tests.helpers import blobs
from tests.tensorboard.runs import GOOD, POOR, fit

pytestmark = pytest.mark.any_backend
RUN = {"data": "d", "inputs": "i", "sketch": list("abcd"), "input_sketch": list("efgh")}
RUN |= {"problem": None, "warning": None, "risk_formula": 3, "risk_id": "r", "fixed_weights": 0}
RUN |= {"kept": 0, "curves": {"dbc_risk": [(0, 0.1)]}}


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
        ({"risk_id": "s"}, "different stand-ins"),
        ({"fixed_weights": 1}, "different stand-ins"),
        ({"kept": None}, "no epoch to keep"),
    ],
)
def test_each_obstacle_is_named_from_either_side(changes, expected):
    assert obstacle(RUN, RUN | changes) == obstacle(RUN | changes, RUN) == expected


def test_the_ranking_is_that_of_compare(tmp_path):
    scripts = {"good": GOOD, "twin": [2 * w for w in GOOD], "poor": POOR}
    models = {f"{k}/train": fit(tmp_path / k, 1, [w], n_pairs=0).model for k, w in scripts.items()}
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    reader = Reader(MultiplexerDataProvider(events, str(tmp_path)), RequestContext(), "")
    found = against(reader, {run["name"]: run for run in summaries(reader)}, "good/train")
    x, y = blobs(90, 64, 3)
    expected = compare(models, x.reshape(-1, 8, 8, 1), y, n_pairs=0)
    assert {found["best"], *found["too_close"]} == {expected.recommended, *expected.too_close}
    lead = expected.errors["good/train"] - expected.errors["poor/train"]
    assert found["relations"]["poor/train"]["lead"] == pytest.approx(lead) and lead < -0.1
