"""The default curve of DBC, and a measurement that is added to the list."""

import keras
import numpy as np
import pytest
from scipy import stats

from keras_dbc import DBCCallback, DBCEarlyStopping, local_dbc
from keras_dbc.callbacks import recorder
from keras_dbc.callbacks.measurements.base import Measurement
from keras_dbc.utils.budget import SetPlan
from tests.callbacks.test_early_stopping import FAIR, GOOD, run
from tests.helpers import blobs, digit_reader, digits, frozen, read_events, trainable

pytestmark = pytest.mark.any_backend


def digits_curve(**options):
    callback = DBCCallback(**options)
    history = digit_reader().fit(
        *digits(), epochs=6, batch_size=64, verbose=0, callbacks=[callback], shuffle=False
    )
    return history.history, callback.results[-1]


@pytest.mark.slow
def test_it_shows_training_and_not_the_seed():
    many, _ = digits_curve(n_pairs=1000)
    histories, results = zip(*(digits_curve(seed=seed) for seed in range(3)), strict=True)
    gaps = np.ptp([history["dbc"] for history in histories], axis=0)
    assert gaps.mean() < np.ptp(many["dbc"]) / 2
    pairs = set(zip(results[0].anchor_classes, results[0].neighbor_classes, strict=True))
    assert len(pairs) == 90
    expected = stats.sem(results[0].scores, nan_policy="omit")
    assert histories[0]["dbc_stderr"][-1] == pytest.approx(expected)


def test_a_linear_model_has_no_bend_with_ten_classes():
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10)])
    frozen(model).optimizer.learning_rate = 0.5
    model.fit(*digits(), epochs=10, batch_size=64, verbose=0)
    assert local_dbc(model, *digits(), n_pairs=256).bend < 1e-5


def test_the_curve_on_the_same_sets_moves_only_by_those_valid_in_both_epochs(tmp_path):
    callback = DBCCallback(n_pairs=100, n_neighbors=4, log_dir=tmp_path)
    run([GOOD, FAIR], callback)
    first, second = (result.scores for result in callback.results)
    assert np.isnan(first).sum() != np.isnan(second).sum()
    curve = read_events(tmp_path / "train")["epoch_dbc_same_sets"]
    assert curve[1] - curve[0] == pytest.approx(np.nanmean(second - first), abs=1e-6)


class Stop(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch == 6


@pytest.mark.parametrize("later", [[], [Stop()]])
def test_a_costly_model_saves_its_sets_for_fewer_epochs_and_the_last(budget, later):
    budget(local_sets=lambda *_: SetPlan(40, every=3))
    callback = DBCCallback()
    callbacks = callback, DBCEarlyStopping(verbose=0), *later
    _, history = run([GOOD], *callbacks, epochs=9 if later else 7)
    assert np.isfinite(history["dbc_risk"]).all()
    assert np.flatnonzero(np.isfinite(history["dbc"])).tolist() == [0, 3, 6]
    assert [len(result.scores) for result in callback.results] == [40, 0, 0, 40, 0, 0, 40]


def test_a_listed_measurement_is_logged_and_can_be_monitored(monkeypatch):
    class Count(Measurement):
        name = "count"
        keys = ("count",)

        def measure(self, epoch):
            self.value = epoch.number

        def note(self, epoch, failure):
            return {"count": self.value}

    monkeypatch.setattr(recorder, "MEASUREMENTS", [*recorder.MEASUREMENTS, Count])
    monkeypatch.setattr(DBCCallback, "fixed_keys", [*DBCCallback.fixed_keys, "count"])
    stopper = keras.callbacks.EarlyStopping("count", mode="max", patience=1)
    callbacks = [stopper, DBCCallback(every=2, n_pairs=0)]
    logs = trainable().fit(*blobs(), epochs=5, verbose=0, callbacks=callbacks).history
    np.testing.assert_array_equal(logs["count"], [0, np.nan, 2, np.nan, 4])
