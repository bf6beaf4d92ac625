import copy
import csv
import pickle

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, local_dbc
from keras_dbc.boundary.meter import BoundaryMeter
from keras_dbc.callbacks.measurements import boundary
from keras_dbc.risk.meter import RiskMeter
from tests.helpers import (
    KEYS,
    SMALL,
    NoEpoch,
    SetWeights,
    assert_identical,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    measured_in_fit,
    read_events,
    trainable,
)


@pytest.mark.no_folds
def test_the_curve_follows_the_weights(capsys):
    x, y = blobs()
    model, callback = trainable(), DBCCallback()
    history = model.fit(x, y, epochs=3, batch_size=8, callbacks=[callback], verbose=2).history
    assert all(type(value) is float for key in KEYS for value in history[key])
    assert len(set(history["dbc"])) == 3
    assert history["dbc"] == [result.mean for result in callback.results]
    assert [result.epoch for result in callback.results] == [0, 1, 2]
    last, fresh = callback.results[-1], dbc_and_risk(model, x, y, n_pairs="auto")
    np.testing.assert_array_equal(last.neighbors, fresh.neighbors)
    assert np.isclose(last.crossings, fresh.crossings, atol=1 / 256, equal_nan=True).mean() > 0.995
    assert last.mean == pytest.approx(fresh.mean, abs=1e-3)
    assert last.risk == pytest.approx(fresh.risk, abs=1e-5)
    assert " - dbc: " in capsys.readouterr().out


class AlwaysDropout(layers.Dropout):
    def call(self, inputs, training=False):
        return super().call(inputs, training=True)


class AlwaysNoise(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(1)

    def call(self, x):
        return keras.random.dropout(x, 0.1, seed=self.seeds)


def weights_after(callbacks, extra):
    model = trainable(extra=extra)
    model.fit(*blobs(), epochs=3, batch_size=8, shuffle=False, callbacks=callbacks, verbose=0)
    return [keras.ops.convert_to_numpy(v) for v in model.variables]


@pytest.mark.slow
def test_training_is_bit_identical(tmp_path):
    extra = [lambda: layers.Dropout(0.3), layers.BatchNormalization, lambda: AlwaysDropout(0.1)]
    callback = DBCCallback(**SMALL, log_dir=tmp_path)
    assert_identical(weights_after([callback], extra), weights_after([], extra))
    assert np.isfinite(callback.results[-1].mean)


@pytest.mark.slow
def test_a_layer_that_is_always_random_warns_and_leaves_training_alone():
    with pytest.warns(DBCWarning, match="changes from call to call"):
        measured = weights_after([DBCCallback(**SMALL)], [AlwaysNoise])
    assert_identical(measured, weights_after([], [AlwaysNoise]))


@pytest.mark.any_backend
def test_validation_rows_are_no_part_of_the_boundary_or_of_risk():
    x, y = blobs(125)
    x[93:] = np.nan
    callback = DBCCallback(**SMALL)
    monitor = keras.callbacks.EarlyStopping("dbc_risk")  # so risk has a referee, as the twin's has
    with pytest.warns(DBCWarning, match="in the validation figures"):
        frozen(curved()).fit(x, y, validation_split=0.25, callbacks=[callback, monitor], verbose=0)
    assert_twins(callback.results[-1], dbc_and_risk(curved(), x[:93], y[:93], **SMALL))


@pytest.mark.any_backend
def test_explicit_data_is_used_instead():
    other = blobs(seed=5)
    result = measured_in_fit(frozen(curved()), *blobs(), callback=DBCCallback(*other, **SMALL))
    assert_twins(result, dbc_and_risk(curved(), *other, **SMALL))


def test_outside_fit_it_asks_for_the_data():
    callback = DBCCallback()
    callback.set_model(linear())
    with pytest.raises(ValueError, match=r"DBCCallback\(x, y\)"):
        callback.on_train_begin()
    callback, logs = DBCCallback(*blobs()), {}
    callback.set_model(linear())
    callback.on_train_begin()
    callback.on_epoch_end(0, logs)
    assert logs["dbc_valid"] > 0.9


@pytest.mark.any_backend
def test_every_keeps_history_and_csv_aligned(tmp_path):
    callbacks = [keras.callbacks.CSVLogger(tmp_path / "log.csv"), DBCCallback(**SMALL, every=3)]
    model = frozen(curved(), steps_per_execution=3)
    history = model.fit(*blobs(), epochs=7, callbacks=callbacks, verbose=0).history
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    for key in KEYS:
        assert np.flatnonzero(np.isfinite(history[key])).tolist() == [0, 3, 6]
        np.testing.assert_array_equal([float(row[key]) for row in rows], history[key])
    assert isinstance(callbacks[0], keras.callbacks.CSVLogger)  # the user's list is not reordered


@pytest.mark.slow
def test_a_second_fit_starts_afresh_at_its_initial_epoch():
    callback = DBCCallback(**SMALL, every=3)
    measured_in_fit(frozen(curved()), *blobs(), callback=callback, epochs=2)
    other = blobs(n_classes=3)
    model = frozen(curved(n_classes=3))
    result = measured_in_fit(model, *other, callback=callback, epochs=7, initial_epoch=4)
    assert [r.epoch for r in callback.results] == [4, 6]
    assert_twins(result, dbc_and_risk(model, *other, **SMALL))


@pytest.mark.slow
def test_copies_before_during_and_after_use(tmp_path):
    model = frozen(curved())
    callbacks = [
        DBCCallback(**SMALL, log_dir=tmp_path, layer=model.get_layer("hidden")),
        DBCEarlyStopping(),
        keras.callbacks.EarlyStopping("dbc"),
    ]
    copies = [copy.deepcopy(callbacks), pickle.loads(pickle.dumps(callbacks))]
    during = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: copies.append(pickle.loads(pickle.dumps(callbacks[:2])))
    )
    expected = model.fit(*blobs(), callbacks=[*callbacks, during], verbose=0).history["dbc"]
    copies += [copy.deepcopy(callbacks[:2]), pickle.loads(pickle.dumps(callbacks[:2]))]
    assert copies[-1][0].results[0].mean == expected[0]
    assert copies[-1][0].model is None
    for originals in copies:
        assert model.fit(*blobs(), callbacks=originals, verbose=0).history["dbc"] == expected


@pytest.mark.any_backend
def test_no_valid_set_logs_nan_and_says_why_once():
    x, y = blobs()
    with pytest.warns(DBCWarning, match="none of the 12 local sets is valid") as caught:
        history = frozen(linear()).fit(
            x, 1 - y, epochs=3, callbacks=[DBCCallback(**SMALL)], verbose=0
        )
    assert sum(w.category is DBCWarning for w in caught) == 1
    assert np.isnan(history.history["dbc"]).all()
    assert history.history["dbc_valid"] == [0, 0, 0]


def test_diverged_weights_log_nan_and_the_stopper_recovers_the_model():
    model = frozen(linear())
    good = model.get_weights()
    script = SetWeights([good, [np.nan * w for w in good]])
    with pytest.warns(DBCWarning, match="diverged") as caught:
        callbacks = [script, DBCCallback(**SMALL), DBCEarlyStopping()]
        history = model.fit(*blobs(), epochs=3, callbacks=callbacks, verbose=0).history
    assert sum(w.category is DBCWarning for w in caught) == 1
    assert np.isnan([history[key][1:] for key in KEYS]).all()
    assert_identical(model.get_weights(), good)


@pytest.mark.any_backend
def test_memory_that_stays_exhausted_costs_only_the_measurement(monkeypatch):
    def exhausted(*_, hints):
        raise MemoryError

    monkeypatch.setattr(BoundaryMeter, "measure", exhausted)
    recover = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: monkeypatch.undo())
    with pytest.warns(DBCWarning, match="failed in epoch 1.*MemoryError"):
        history = frozen(linear()).fit(
            *blobs(), epochs=2, callbacks=[DBCCallback(**SMALL), recover], verbose=0
        )
    assert np.isfinite(history.history["dbc"]).tolist() == [False, True]
    assert np.isnan(history.history["dbc_valid"][0])
    assert np.isfinite(history.history["dbc_risk"]).all()


@pytest.mark.any_backend
def test_a_failed_risk_leaves_the_boundary_and_the_later_weights(monkeypatch):
    fail = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: monkeypatch.setattr(RiskMeter, "measure", lambda _: 1 / 0)
    )
    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping(verbose=0)
    with pytest.warns(DBCWarning, match="failed in epoch 2, in the risk") as caught:
        history = trainable().fit(
            *blobs(), epochs=3, callbacks=[callback, stopper, fail], verbose=0
        )
    assert sum(w.category is DBCWarning for w in caught) == 1
    assert np.isfinite(history.history["dbc"]).all()
    assert np.isnan(history.history["dbc_risk"][1:]).all()
    assert (callback.report().status, stopper.best_epoch) == ("failed", 2)


@pytest.mark.any_backend
def test_a_second_part_that_fails_is_warned_of_with_its_own_error(monkeypatch):
    def fail(epoch, _):
        if epoch == 0:
            monkeypatch.setattr(RiskMeter, "measure", lambda _: 1 / 0)
        else:
            monkeypatch.setattr(BoundaryMeter, "measure", lambda _, hints: 2.0**10_000)

    callbacks = [DBCCallback(**SMALL), keras.callbacks.LambdaCallback(on_epoch_end=fail)]
    with pytest.warns(DBCWarning) as caught:
        trainable().fit(*blobs(), epochs=4, callbacks=callbacks, verbose=0)
    first, second = (str(w.message) for w in caught if w.category is DBCWarning)
    assert "epoch 2, in the risk (ZeroDivisionError" in first
    assert "epoch 3, in the boundary (OverflowError" in second


@pytest.mark.parametrize(
    "options",
    [
        {"n_pairs": -1},
        {"n_pairs": "many"},
        {"n_pairs": 2.5},
        {"n_pairs": 10**6},
        {"n_pairs": 10**5, "n_neighbors": 200},
        {"n_neighbors": 0},
        {"n_neighbors": 256},
        {"every": 0},
        {"every": True},
        {"seed": -1},
        {"log_dir": 3},
        {"log_dir": 3},
        {"layer": 1.5},
        {"threshold": np.nan},
        {"folds": 1},
        {"folds": "five"},
        {"folds": True},
        {"from_logits": "yes"},
        {"output": -1},
        {"method": "newton"},
        {"y": [0, 1]},
        {"augment": "flip"},
    ],
    ids=str,
)
@pytest.mark.any_backend
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`|{next(iter(options))}=\\d"):
        DBCCallback(**options)


def _with(array, index, value):
    array = array.astype("float32")
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x, 0 * y), "only one class"),
        (lambda x, y: (x, y[:-1]), "120 rows and y has 119"),
        (lambda x, y: (_with(x, (77, 2), np.nan), y), "Row 77 of x holds a NaN"),
        (lambda x, y: (_with(x, (3, 0), np.inf), y), "Row 3 of x holds a NaN or infinite"),
        (lambda x, y: (x, _with(y, 3, np.nan)), "y holds NaN"),
        (lambda x, y: (x, x[:, 0]), "regression targets"),
        (lambda x, y: (x, y + 1), "predicts 2 classes, but the labels go up to 2"),
        (lambda x, y: (x, np.array(["a", "b"])[y]), "y holds text"),
        (lambda x, y: (x, None), "no labels"),
    ],
)
@pytest.mark.any_backend
def test_bad_data_fails_before_the_first_epoch(spoil, message):
    callbacks = [DBCCallback(*spoil(*blobs())), NoEpoch()]
    with pytest.raises(ValueError, match=message):
        frozen(linear()).fit(*blobs(), callbacks=callbacks, verbose=0)


@pytest.mark.any_backend
def test_two_callbacks_are_refused():
    with pytest.raises(ValueError, match="more than one DBCCallback"):
        frozen(linear()).fit(*blobs(), callbacks=[DBCCallback(), DBCCallback()], verbose=0)


@pytest.mark.no_folds
def test_risk_alone_prepares_no_boundary_and_logs_no_key_of_it(tmp_path, monkeypatch):
    x, y = blobs(n_classes=3)
    expected = dbc_and_risk(curved(n_classes=3), x, y, **SMALL).risk
    monkeypatch.setattr(boundary, "find_feature_space", None)
    callback, stopper = DBCCallback(n_pairs=0, log_dir=tmp_path), DBCEarlyStopping()
    model = frozen(curved(n_classes=3))
    history = model.fit(x, y, epochs=3, callbacks=[callback, stopper], verbose=0).history
    assert set(history) == {"loss", "dbc_risk"}
    assert (
        history["dbc_risk"] == [r.risk for r in callback.results] == [pytest.approx(expected)] * 3
    )
    assert (stopper.best_epoch, len(callback.report().confusions)) == (2, 3)
    assert "sets=0" in str(callback.results[0])
    assert all("risk" in tag for tag in read_events(tmp_path / "train") if "_dbc" in tag)


@pytest.mark.any_backend
@pytest.mark.parametrize("monitor", [DBCEarlyStopping, keras.callbacks.EarlyStopping])
def test_a_key_of_the_boundary_cannot_be_monitored_without_one(monitor):
    callbacks = [monitor("dbc_bend"), DBCCallback(n_pairs=0), NoEpoch()]
    with pytest.raises(ValueError, match="'dbc_bend', which is not logged with n_pairs=0"):
        frozen(linear()).fit(*blobs(), callbacks=callbacks, verbose=0)
    with pytest.raises(ValueError, match="`n_pairs` must be an integer from 1"):
        local_dbc(linear(), *blobs(), n_pairs=0)
