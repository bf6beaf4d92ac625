"""The routes, answered without a server."""

import pytest

from keras_dbc.utils.budget import SetPlan
from tests.release_1.server import answer, plugin_routes
from tests.release_3.write_fixtures import STORED
from tests.tensorboard.runs import GOOD, POOR, fit

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(
    "asked",
    [
        "/epoch?run=grouped/train&epoch=1",  # which `every` passed over
        "/epoch?run=grouped/train&epoch=99",
        "/epoch?run=deleted&epoch=0",
        "/run?run=deleted",
        "/against?run=deleted",
    ],
)
def test_a_record_that_does_not_exist_is_null(asked):
    assert answer(plugin_routes(STORED / "logs"), asked) is None


def test_a_costly_models_kept_epoch_is_on_the_curve_of_dbc(budget, tmp_path):
    budget(local_sets=lambda *_: SetPlan(40, every=8))
    run = fit(tmp_path, 4, [POOR, GOOD, POOR], n_pairs="auto")
    expected = run.callback.report().curves["dbc"]
    (found,) = answer(plugin_routes(tmp_path), "/runs")
    assert run.kept == 1
    assert dict(found["curves"]["dbc"]) == pytest.approx(expected, abs=1e-6)
    assert found["texts"]["dbc"] == [f"{expected[epoch]:.3f}" for epoch in (0, 1, 3)]
