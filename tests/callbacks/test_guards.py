"""Other callbacks that read our keys."""

import json
import re

import keras
import keras_tuner
import numpy as np
import pytest
import requests
from scipy import optimize, special

from keras_dbc import DBCCallback
from tests.callbacks.test_early_stopping import GOOD, run
from tests.helpers import KEYS, SMALL, blobs, dbc_and_risk, frozen, linear, trainable

X, Y = blobs(200, n_classes=3)


def averaging_model():
    """Its steps are so large that the weights of an epoch are far from their average."""
    model = trainable(n_classes=3)
    model.compile(keras.optimizers.SGD(0.3, use_ema=True, ema_momentum=0.99), model.loss)
    return model


@pytest.mark.parametrize("order", [1, -1])
def test_with_averaged_weights_keras_monitors_keep_those_that_were_measured(order, tmp_path):
    path = tmp_path / "best.weights.h5"
    callbacks = [
        DBCCallback(n_pairs=0),
        keras.callbacks.ModelCheckpoint(path, "dbc_risk", 0, True, save_weights_only=True),
        keras.callbacks.EarlyStopping("dbc_risk", patience=9, restore_best_weights=True),
    ]
    model = averaging_model()
    risks = model.fit(X, Y, epochs=3, callbacks=callbacks[::order], verbose=0).history["dbc_risk"]
    assert dbc_and_risk(model, X, Y, **SMALL).risk == pytest.approx(min(risks), abs=1e-5)
    model.set_weights([0 * weight for weight in model.get_weights()])
    model.load_weights(path)
    assert dbc_and_risk(model, X, Y, **SMALL).risk == pytest.approx(min(risks), abs=1e-5)


def scaled_brier(model, x, y):
    """Half the Brier score, at the temperature that has the lowest loss."""
    logits = np.log(model.predict_on_batch(x).astype(float))
    right = np.eye(3)[y]
    best = optimize.minimize_scalar(lambda f: -(right * special.log_softmax(f * logits, 1)).sum())
    return np.square(special.softmax(best.x * logits, 1) - right).sum(1).mean() / 2


@pytest.mark.any_backend
@pytest.mark.no_folds
def test_with_averaged_weights_a_tuners_best_model_has_its_score(tmp_path):
    objective = keras_tuner.Objective("held_out_error", "min")
    tuner = keras_tuner.GridSearch(lambda _: averaging_model(), objective, 1, directory=tmp_path)
    held_out = blobs(90, n_classes=3, seed=1)
    held_out[1][:9] = np.roll(held_out[1][:9], 1)
    callbacks = [keras.callbacks.SwapEMAWeights(), DBCCallback(n_pairs=0)]
    tuner.search(X, Y, epochs=2, validation_data=held_out, callbacks=callbacks, verbose=0)
    (trial,) = tuner.oracle.trials.values()
    (best,) = tuner.get_best_models()
    assert scaled_brier(best, *held_out) == pytest.approx(trial.score, abs=1e-5)


class DivergesPast(keras.callbacks.Callback):
    """A trial diverges if its model's name is a number over a half."""

    def on_test_begin(self, logs=None):
        if float(self.model.name) > 0.5:
            self.model.set_weights([np.nan * w for w in GOOD])


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore:The DBC measurement failed")
@pytest.mark.parametrize("n_objectives", [1, 2])
def test_a_bayesian_search_moves_away_from_diverged_trials(n_objectives, tmp_path):
    def build(hp):
        model = frozen(linear(), run_eagerly=True)
        model.name = str(hp.Float("rate", 0, 1))
        return model

    objectives = [keras_tuner.Objective(key, "min") for key in ("held_out_error", "loss")]
    objective = objectives if n_objectives == 2 else objectives[0]
    tuner = keras_tuner.BayesianOptimization(
        build, objective, 6, num_initial_points=4, beta=0.5, seed=1, directory=tmp_path
    )
    callbacks = [DivergesPast(), DBCCallback(n_pairs=0)]
    tuner.search(*blobs(), validation_split=0.5, batch_size=120, callbacks=callbacks, verbose=0)
    trials = list(tuner.oracle.trials.values())
    has_diverged = [trial.hyperparameters["rate"] > 0.5 for trial in trials]
    assert any(has_diverged[:4]) and not any(has_diverged[4:])
    assert [1 <= trial.score < np.inf for trial in trials] == has_diverged


@pytest.mark.any_backend
def test_a_remote_monitor_gets_every_epoch_as_json(monkeypatch):
    sent = []

    def post(url, **options):
        sent.append(json.loads(requests.Request("POST", url, **options).prepare().body))

    monkeypatch.setattr(requests, "post", post)
    monitor = keras.callbacks.RemoteMonitor("http://127.0.0.1", send_as_json=True)
    run([GOOD] * 4, DBCCallback(**SMALL, every=3), monitor)
    assert [logs["epoch"] for logs in sent] == [0, 1, 2, 3]
    assert ["dbc" in logs for logs in sent] == [True, False, False, True]


@pytest.mark.any_backend
@pytest.mark.parametrize("verbose", [1, 2])
def test_the_progress_bar_shows_few_keys_and_no_nan_and_the_logs_keep_all(
    verbose, capsys, tmp_path
):
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        DBCCallback(**SMALL, every=2, folds=2),
        DBCCallback(**SMALL, every=2, name="val"),
        keras.callbacks.EarlyStopping("dbc_bend", patience=9),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(my_dbc=1.0)),
    ]
    options = {"epochs": 3, "validation_split": 0.3, "callbacks": callbacks, "verbose": verbose}
    logs = trainable(n_classes=3, rate=0.1).fit(X, Y, **options).history
    printed = capsys.readouterr().out
    _, *epochs = printed.split("Epoch ")
    shown = [set(re.findall(r" - (\w+):", text)) for text in epochs]
    usual = {"loss", "accuracy", "val_loss", "val_accuracy", "my_dbc"}
    assert shown[0] == shown[2] == usual | {"dbc", "val_dbc", "cv_loss", "cv_accuracy", "dbc_bend"}
    assert usual <= shown[1] <= usual | {"cv_loss", "cv_accuracy"}
    assert "nan" not in printed
    assert [len(logs[key]) for key in (*KEYS, "held_out_error")] == [3] * 7
    assert set(KEYS) <= set((tmp_path / "log.csv").read_text().split()[0].split(","))
