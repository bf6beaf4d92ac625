"""Searches with KerasTuner and Optuna."""

import keras
import keras_tuner
import numpy as np
import optuna
import pytest
from keras import layers
from optuna_integration import KerasPruningCallback

from keras_dbc import DBCCallback, DBCWarning, assess
from keras_dbc.risk.referee import Referee
from tests.helpers import blobs, frozen, linear, nearest_centre, read_events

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


def search(folder, kinds, *callbacks):
    objective = keras_tuner.Objective("dbc_risk", "min")
    tuner = keras_tuner.GridSearch(
        lambda hp: same_function(hp.Choice("kind", kinds)), objective, directory=folder / "tuner"
    )
    tuner.search(X, Y, callbacks=list(callbacks), verbose=0)
    return [trial.score for trial in tuner.oracle.trials.values()]


@pytest.mark.any_backend
def test_trials_share_stand_ins_and_one_referee_whatever_their_preprocessing(tmp_path, monkeypatch):
    fits, fit = [], Referee.__init__
    monkeypatch.setattr(Referee, "__init__", lambda *args: fits.append(fit(*args)))
    risks = search(tmp_path, ["plain", "scaled"], DBCCallback(n_pairs=0))
    assert len(fits) == 1
    assert risks == pytest.approx([assess(linear(), X, Y).risk] * 2, abs=1e-5)


@pytest.mark.any_backend
def test_backbones_are_compared_only_on_request(tmp_path):
    with pytest.warns(DBCWarning, match="do not compare.*shared=True"):
        search(tmp_path / "a", ["plain", "backbone"], DBCCallback(n_pairs=0))
    first, second = search(
        tmp_path / "b", ["plain", "backbone"], DBCCallback(n_pairs=0, shared=True)
    )
    assert first == pytest.approx(second, abs=1e-5)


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
    def objective(trial):
        model = frozen(linear())
        model.set_weights(
            [weight * (-1 if trial.number == 2 else 1) for weight in model.get_weights()]
        )
        callbacks = [DBCCallback(n_pairs=0, every=2), KerasPruningCallback(trial, "dbc_risk")][
            ::order
        ]
        board = keras.callbacks.TensorBoard(tmp_path, write_graph=False)
        history = model.fit(X, Y, epochs=4, callbacks=[*callbacks, board], verbose=0).history
        return history["dbc_risk"][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, 1))
    study.optimize(objective, 3)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED"]
    assert list(study.trials[1].intermediate_values) == [0, 2, 3]
    steps = [list(read_events(tmp_path / f"trial_{i}/train")["epoch_dbc_risk"]) for i in (0, 1)]
    assert steps == [[0, 2, 3]] * 2


@pytest.mark.any_backend
def test_ask_and_tell_at_the_top_level_makes_trials_and_the_fit_after_them_is_none(tmp_path):
    def fit():
        frozen(linear()).fit(X, Y, callbacks=[DBCCallback(n_pairs=0, log_dir=tmp_path)], verbose=0)

    script = (
        "for _ in range(2):\n    trial = study.ask()\n    fit()\n    study.tell(trial, 0)\nfit()"
    )
    exec(script, {"study": optuna.create_study(), "fit": fit})
    runs = {file.parent.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*tfevents*")}
    assert runs == {"trial_0/train", "trial_1/train", "train"}
