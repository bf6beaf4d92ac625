"""A fit that starts from trained weights."""

import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from keras_dbc.risk.meter import RiskMeter
from tests.callbacks.test_state import FAIR, GOOD, POOR, fit, new_model
from tests.helpers import assert_identical
from tests.release_1.server import answer, plugin_routes

pytestmark = pytest.mark.any_backend


def starting_from(weights):
    model = new_model()
    model.set_weights(weights)
    return model


@pytest.mark.parametrize("is_new", [False, True])
def test_a_plain_second_fit_that_only_does_harm_is_undone(is_new, tmp_path):
    model = new_model()
    callbacks = [DBCCallback(n_pairs=0), DBCEarlyStopping()]
    fit(model, callbacks, 3)
    if is_new:
        model = starting_from(model.get_weights())
        callbacks = [DBCCallback(n_pairs=0), DBCEarlyStopping()]
    callback, stopper = callbacks
    callback.log_dir = str(tmp_path)
    fit(model, callbacks, 2, [POOR, FAIR])
    report = callback.report()
    np.testing.assert_array_equal(model.get_weights()[1], GOOD[1])
    assert_identical(stopper.best_weights, model.get_weights())
    assert (report.status, report.best_epoch, stopper.best_epoch) == ("getting worse", None, None)
    assert list(report.curves["dbc_risk"]) == [0, 1]
    assert report.assessment.risk == stopper.best < min(report.curves["dbc_risk"].values())
    assert stopper.reason.startswith("Kept the starting weights (getting worse)")
    (run,) = answer(plugin_routes(tmp_path), "/runs")
    assert (run["advice"], run["kept"]) == ("DBCEarlyStopping kept the starting weights.", None)


def test_a_second_fit_that_diverges_at_once_is_undone():
    model = starting_from(GOOD)
    with pytest.warns(DBCWarning, match="diverged"):
        fit(model, [DBCCallback(n_pairs=0), DBCEarlyStopping()], 2, [[np.nan * w for w in GOOD]])
    np.testing.assert_array_equal(model.get_weights()[1], GOOD[1])


def test_starting_weights_that_cannot_be_measured_get_a_warning(monkeypatch):
    model = starting_from(GOOD)
    measure = RiskMeter.measure

    def fail_on_the_start(meter):
        if np.array_equal(model.get_weights()[1], GOOD[1]):
            raise RuntimeError("the device is busy")
        return measure(meter)

    monkeypatch.setattr(RiskMeter, "measure", fail_on_the_start)
    stopper = DBCEarlyStopping()
    with pytest.warns(DBCWarning, match="before this fit.*the device is busy") as caught:
        fit(model, [DBCCallback(n_pairs=0), stopper], 2, [POOR, FAIR])
    assert sum(each.category is DBCWarning for each in caught) == 1
    assert stopper.best_epoch == 1


def test_a_lucky_start_does_not_end_a_fit_that_is_slow_to_begin():
    model = starting_from(FAIR)
    stopper = DBCEarlyStopping()
    constant = [0 * weight for weight in GOOD]
    fit(model, [DBCCallback(n_pairs=0), stopper], 15, [constant] * 14 + [GOOD])
    assert (stopper.best_epoch, stopper.stopped_epoch) == (14, 0)
