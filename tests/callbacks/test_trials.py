"""Searches with KerasTuner and Optuna."""

import keras
import keras_tuner
import numpy as np
import optuna
import pytest
from keras import layers
from optuna_integration import KerasPruningCallback
from scipy import optimize, special

from keras_dbc import DBCCallback
from tests.helpers import NoEpoch, blobs, frozen, linear, nearest_centre, read_events

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, Y = blobs(200)
Y[:30] = 1 - Y[:30]


def behind(fixed, weights):
    model = keras.Sequential([keras.Input((6,)), fixed, layers.Dense(2)])
    model.layers[-1].set_weights(weights)
    return frozen(model)


def same_function(kind):
    w, b = nearest_centre()
    scale = np.array([1, 100, 0.01, 1, 1, 1])
    if kind == "scaled":
        return behind(
            layers.Normalization(mean=0 * scale, variance=scale**-2), [w / scale[:, None], b]
        )
    if kind == "backbone":
        start = keras.initializers.Constant(np.diag(scale))
        return behind(
            layers.Dense(6, kernel_initializer=start, trainable=False), [w / scale[:, None], b]
        )
    return frozen(linear())


def search(folder, kinds, *callbacks, key="held_out_error", **options):
    objective = keras_tuner.Objective(key, "min")
    tuner = keras_tuner.GridSearch(
        lambda hp: same_function(hp.Choice("kind", kinds)), objective, directory=folder / "tuner"
    )
    tuner.search(X, Y, callbacks=list(callbacks), verbose=0, **options)
    return [trial.score for trial in tuner.oracle.trials.values()]


def scaled_brier(x, y):
    """Half the Brier score of `same_function`, at the temperature that has the lowest loss."""
    w, b = nearest_centre(single=True)
    margins = (x @ w + b)[:, 0] * (2 * y - 1)
    best = optimize.minimize_scalar(lambda factor: -special.log_expit(factor * margins).mean())
    return np.mean(special.expit(-best.x * margins) ** 2)


@pytest.mark.any_backend
def test_trials_are_judged_on_the_same_rows_whatever_their_preprocessing(tmp_path):
    errors = search(tmp_path, ["plain", "scaled", "backbone"], DBCCallback(n_pairs=0))
    assert errors == pytest.approx([scaled_brier(X, Y)] * 3, rel=1e-2)
    assert np.ptp(errors) < 1e-5


@pytest.mark.any_backend
@pytest.mark.parametrize("folds", [0, 5])
def test_a_trial_with_validation_data_is_judged_on_that_alone(tmp_path, folds):
    x, y = blobs(100, seed=1)
    y[:30] = 1 - y[:30]
    callback = DBCCallback(n_pairs=0, folds=folds)
    errors = search(tmp_path, ["plain"], callback, validation_data=(x, y))
    assert errors == pytest.approx([scaled_brier(x, y)], rel=1e-2)


@pytest.mark.any_backend
def test_tuning_on_risk_is_refused(tmp_path):
    message = "cannot tune on 'dbc_risk'.*held_out_error"
    pruner = KerasPruningCallback(optuna.create_study().ask(), "dbc_risk")
    with pytest.raises(ValueError, match=message):
        frozen(linear()).fit(X, Y, callbacks=[DBCCallback(n_pairs=0), pruner, NoEpoch()], verbose=0)
    with pytest.raises(RuntimeError, match=message):  # KerasTuner's, after three failed trials
        search(tmp_path, ["plain", "scaled", "backbone"], DBCCallback(n_pairs=0), key="dbc_risk")


@pytest.mark.slow
@pytest.mark.parametrize("names_the_folder", [False, True])
def test_each_trial_has_a_run_beside_keras_tensorboard(tmp_path, names_the_folder):
    logs = tmp_path / "logs"
    ours = DBCCallback(n_pairs=0, log_dir=logs if names_the_folder else None)
    search(
        tmp_path, ["plain", "scaled"], ours, keras.callbacks.TensorBoard(logs, write_graph=False)
    )
    runs = {f.parent for f in logs.rglob("*tfevents*") if b"dbc/run" in f.read_bytes()}
    assert len(runs) == 2
    assert all(list(read_events(run)["epoch_dbc_risk"]) == [0] for run in runs)


@pytest.mark.parametrize("order", [1, -1])
def test_optuna_prunes_by_measured_epochs_alone_and_each_trial_has_a_run(tmp_path, order):
    key = "held_out_error"

    def objective(trial):
        model = frozen(linear())
        model.set_weights(
            [weight * (-1 if trial.number == 2 else 1) for weight in model.get_weights()]
        )
        callbacks = [DBCCallback(n_pairs=0, folds=0), KerasPruningCallback(trial, key)][::order]
        board = keras.callbacks.TensorBoard(tmp_path, write_graph=False)
        options = {"validation_data": (X, Y), "validation_freq": 2, "verbose": 0}
        history = model.fit(X, Y, epochs=4, callbacks=[*callbacks, board], **options).history
        return history[key][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, 1))
    study.optimize(objective, 3)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED"]
    assert list(study.trials[1].intermediate_values) == [1, 3]
    steps = [list(read_events(tmp_path / f"trial_{i}/train")[f"epoch_{key}"]) for i in (0, 1)]
    assert steps == [[1, 3]] * 2


@pytest.mark.any_backend
def test_ask_and_tell_at_the_top_level_makes_trials_and_the_fit_after_them_is_none(tmp_path):
    def fit():
        callback = DBCCallback(n_pairs=0, log_dir=tmp_path)
        frozen(linear()).fit(X, Y, callbacks=[callback], verbose=0)

    script = (
        "for _ in range(2):\n    trial = study.ask()\n    fit()\n    study.tell(trial, 0)\nfit()"
    )
    exec(script, {"study": optuna.create_study(), "fit": fit})
    runs = {file.parent.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*tfevents*")}
    folders = "trial_0/", "trial_1/", ""
    assert runs == {folder + run for folder in folders for run in ("train", "cross_validation")}
