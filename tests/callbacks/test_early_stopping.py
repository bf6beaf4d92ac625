import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from tests.helpers import (
    NO_SCORE,
    SMALL,
    NoEpoch,
    SetWeights,
    blobs,
    frozen,
    linear,
    nearest_centre,
    untrained,
)

pytestmark = pytest.mark.filterwarnings(NO_SCORE)

W, B = nearest_centre()
GOOD, FAIR, POOR = ([W, B + np.array([shift, 0])] for shift in (0, 7, 9))
CONSTANT = [0 * W, np.array([1.0, 0])]


def run(script, *callbacks, epochs=None, data=None):
    model = frozen(untrained(linear()))
    callbacks = [SetWeights(script), *callbacks]
    epochs = epochs or len(script)
    history = model.fit(*(data or blobs()), epochs=epochs, callbacks=callbacks, verbose=0)
    return model, history.history


def assert_has(model, weights):
    np.testing.assert_allclose(model.get_weights()[1], weights[1], rtol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.no_folds
def test_stops_keeps_the_best_and_says_why(order, capsys):
    stopper = DBCEarlyStopping(patience=2)
    model, history = run([POOR, GOOD, FAIR], *[DBCCallback(**SMALL), stopper][::order], epochs=9)
    assert history["dbc_risk"][1] < history["dbc_risk"][2] <= history["dbc_risk"][0]
    assert (len(history["loss"]), stopper.best_epoch, stopper.stopped_epoch) == (4, 1, 3)
    assert_has(model, GOOD)
    assert "Kept epoch 2 (getting worse). Risk rose from" in capsys.readouterr().out


@pytest.mark.no_folds
def test_restores_when_the_epochs_run_out_and_resets_between_fits():
    callbacks = DBCCallback(**SMALL), DBCEarlyStopping()
    assert_has(run([GOOD, FAIR], *callbacks)[0], GOOD)
    assert_has(run([POOR, FAIR, POOR], *callbacks)[0], FAIR)
    assert callbacks[1].best_epoch == 1


@pytest.mark.any_backend
def test_waits_for_the_model_to_start_learning():
    stopper = DBCEarlyStopping(patience=1)
    assert_has(run([CONSTANT] * 4 + [GOOD], DBCCallback(**SMALL), stopper)[0], GOOD)
    run([CONSTANT] * 3, DBCCallback(**SMALL), stopper)
    assert stopper.best_epoch is None
    assert "constant guess" in stopper.reason


@pytest.mark.any_backend
def test_nan_spends_no_patience():
    stopper = DBCEarlyStopping(patience=2)
    _, history = run([GOOD, FAIR], DBCCallback(**SMALL, every=3), stopper, epochs=20)
    assert len(history["loss"]) == 7


@pytest.mark.parametrize(
    ("options", "kept", "final"),
    [
        ({"start_from_epoch": 2}, 2, FAIR),
        ({"min_delta": 0.9}, 1, GOOD),
        ({"monitor": "dbc_valid", "min_delta": 0.9}, 0, FAIR),
        ({"restore_best_weights": False}, 1, FAIR),
        ({"monitor": "dbc_valid"}, 1, GOOD),
    ],
)
@pytest.mark.any_backend
@pytest.mark.slow
def test_options(options, kept, final):
    stopper = DBCEarlyStopping(**options)
    assert_has(run([FAIR, GOOD, FAIR], DBCCallback(**SMALL), stopper)[0], final)
    assert stopper.best_epoch == kept


@pytest.mark.parametrize("key", ["dbc_stderr", "loss"])
@pytest.mark.any_backend
def test_monitors_other_keys(key):
    stopper = DBCEarlyStopping(key)
    _, history = run([CONSTANT, FAIR, GOOD, FAIR], DBCCallback(**SMALL), stopper)
    assert stopper.best_epoch == np.nanargmin(history[key])


def test_without_the_callback_it_fails_at_the_start():
    with pytest.raises(ValueError, match=r"callbacks=\[DBCCallback\(\), DBCEarlyStopping\(\)\]"):
        run([GOOD], DBCEarlyStopping(), NoEpoch())
    with pytest.warns(DBCWarning, match="not in the logs"):
        run([GOOD], DBCEarlyStopping("val_loss"))


@pytest.mark.parametrize(
    "options",
    [
        {"monitor": "dbc_rsk"},
        {"mode": "low"},
        {"mode": "max"},
        {"patience": -1},
        {"min_delta": np.nan},
    ],
)
@pytest.mark.any_backend
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DBCEarlyStopping(**options)


def test_keras_monitors_survive_a_wrong_order_auto_mode_and_a_first_nan(tmp_path):
    path = tmp_path / "best.weights.h5"
    monitors = [
        keras.callbacks.EarlyStopping("dbc", patience=9, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(path, "dbc", save_best_only=True, save_weights_only=True),
        keras.callbacks.ReduceLROnPlateau("dbc"),
    ]
    script = [CONSTANT, GOOD, CONSTANT, CONSTANT]
    model, history = run(script, *monitors, DBCCallback(**SMALL))
    assert np.isnan(history["dbc"][0])
    assert [m.best for m in monitors] == [history["dbc"][1]] * 3
    assert len(history["learning_rate"]) == 4
    assert_has(model, GOOD)
    model.set_weights(CONSTANT)
    model.load_weights(path)
    assert_has(model, GOOD)


@pytest.mark.slow
@pytest.mark.any_backend
def test_risk_sees_memorised_wrong_labels():
    x, y = blobs(100, d=10)
    y[:30] = 1 - y[:30]
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(128, "relu"), layers.Dense(128, "relu"), layers.Dense(2)]
    model = keras.Sequential([keras.Input((10,)), *stack])
    model.compile(keras.optimizers.Adam(0.003), keras.losses.SparseCategoricalCrossentropy(True))
    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping(patience=99)
    # No seed governs the order in which `fit` shuffles arrays.
    options = {"epochs": 101, "batch_size": 100, "shuffle": False, "verbose": 0}
    model.fit(x, y, callbacks=[callback, stopper], **options)
    last = callback.results[-1]
    assert last.risk_fit < 0.05
    assert last.risk > stopper.best + 0.04
    x_test, y_test = blobs(500, d=10, seed=1)
    assert np.mean(model.predict(x_test, verbose=0).argmax(1) == y_test) > 0.9
