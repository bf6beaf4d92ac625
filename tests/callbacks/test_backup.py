import contextlib
import json
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from keras_dbc.callbacks.backup import Backup
from keras_dbc.stopping.curves import Confusions, EpochMetrics, HeldOutError, MetricHistory
from tests.callbacks.test_early_stopping import FAIR, GOOD, B, W, assert_has
from tests.helpers import (
    BACKEND,
    NO_SCORE,
    SMALL,
    SetWeights,
    blobs,
    frozen,
    linear,
    read_events,
    trainable,
)

pytestmark = pytest.mark.filterwarnings(NO_SCORE)


def fit(folder, *more, epochs=9):
    model, stopper = frozen(linear()), DBCEarlyStopping(patience=4)
    callbacks = [
        SetWeights([FAIR, GOOD, FAIR]),
        DBCCallback(**SMALL, log_dir=f"{folder}/logs"),
        stopper,
        keras.callbacks.BackupAndRestore(f"{folder}/backup"),
    ]
    model.fit(*blobs(), epochs=epochs, callbacks=[*callbacks, *more], verbose=0)
    return model, stopper


def at_epoch_3(action):
    return keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: epoch == 3 and action())


@pytest.mark.slow
def test_a_killed_run_resumes_with_its_sets_curves_and_best_epoch(tmp_path):
    code = (
        "import os, sys; from tests.callbacks.test_backup import *; "
        "fit(sys.argv[1], at_epoch_3(lambda: os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode != 0
    model, stopper = fit(tmp_path)
    assert (stopper.best_epoch, stopper.stopped_epoch) == (1, 5)
    assert_has(model, GOOD)
    events = read_events(tmp_path / "logs/train")
    assert list(events["epoch_dbc_risk"]) == list(range(6))
    assert events["epoch_dbc_risk"][2] == events["epoch_dbc_risk"][3]
    first, second = (json.loads(record.item()) for record in events["dbc/run"].values())
    assert first["sets"] == second["sets"]


@pytest.mark.slow
@pytest.mark.any_backend
def test_a_lost_best_epoch_is_reported(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, at_epoch_3(lambda: 1 / 0))
    (stored,) = (tmp_path / "backup").glob("dbc_best*")
    stored.write_bytes(b"damaged")
    with pytest.warns(DBCWarning, match="resumes at epoch 4, but no best epoch"):
        assert fit(tmp_path)[1].stopped_epoch == 7


@pytest.mark.any_backend
def test_a_resume_with_no_epoch_left_still_restores_the_best(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, at_epoch_3(lambda: 1 / 0))
    assert_has(fit(tmp_path, epochs=3)[0], GOOD)


@pytest.mark.any_backend
def test_a_remote_backup_holds_all_that_a_resume_needs(tmp_path, monkeypatch):
    # Before that, its file system in memory appends where Keras's own backup overwrites.
    pytest.importorskip("tensorflow", "2.22")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ZeroDivisionError):
        fit(remote := f"ram://{tmp_path.name}", at_epoch_3(lambda: 1 / 0))
    model, stopper = fit(remote)
    assert (model.history.epoch[0], stopper.best_epoch, stopper.stopped_epoch) == (3, 1, 5)
    assert_has(model, GOOD)
    assert not list(tmp_path.iterdir())


class Kill(keras.callbacks.Callback):
    """Raises in the hook that finds no time left. Several share one clock."""

    def __init__(self, clock):
        super().__init__()
        self.clock = clock

    def tick(self, *_, **__):
        self.clock[0] -= 1
        if not self.clock[0]:
            raise SystemExit

    on_train_begin = on_epoch_begin = on_train_batch_end = on_epoch_end = on_train_end = tick


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 6))]
)
def test_a_fit_that_is_killed_at_random_ends_as_the_unbroken_one(seed, tmp_path):
    rng = np.random.default_rng(seed)
    script = [[W, B + np.array([shift, 0])] for shift in rng.uniform(0, 9, 8)]
    order, every, patience = rng.permutation(3), int(rng.integers(1, 3)), int(rng.integers(1, 6))
    model = frozen(linear(), run_eagerly=BACKEND != "jax")

    def outcome(ticks):
        model.set_weights([W, B])
        model._initial_epoch = None  # as in a new process
        callback = DBCCallback(n_pairs=0, every=every)
        stopper = DBCEarlyStopping(patience=patience, verbose=0)
        three, clock = (
            [callback, stopper, keras.callbacks.BackupAndRestore(tmp_path / "b")],
            [ticks],
        )
        callbacks = [
            SetWeights(script),
            *(c for i in order for c in (Kill(clock), three[i])),
            Kill(clock),
        ]
        model.fit(*blobs(), epochs=8, batch_size=120, callbacks=callbacks, verbose=0)
        report = callback.report()
        words = (
            stopper.best_epoch,
            stopper.reason,
            report.status,
            report.sentence,
            report.best_epoch,
        )
        return words, model.get_weights()[1].tolist(), -clock[0]

    *expected, n_ticks = outcome(0)
    for _ in range(4):
        for ticks in (*rng.integers(1, n_ticks + 1, 2), 0):
            with contextlib.suppress(SystemExit):
                assert list(outcome(ticks)[:2]) == expected
                break


@pytest.mark.slow
@pytest.mark.any_backend
def test_keras_tuner_ranks_trials_by_held_out_error_each_in_its_own_run(tmp_path):
    import keras_tuner

    tuner = keras_tuner.GridSearch(
        lambda hp: trainable(rate=hp.Choice("rate", [1e-6, 0.02])),
        keras_tuner.Objective("held_out_error", "min"),
        directory=tmp_path / "tuner",
    )
    callbacks = [DBCCallback(**SMALL, log_dir=tmp_path / "logs"), DBCEarlyStopping()]
    tuner.search(*blobs(), epochs=2, batch_size=8, callbacks=callbacks, verbose=0)
    assert tuner.get_best_hyperparameters()[0]["rate"] == 0.02
    assert len(tuner.oracle.trials) == 2
    for name, trial in tuner.oracle.trials.items():
        errors = read_events(tmp_path / f"logs/trial_{name}/train")["epoch_held_out_error"]
        assert min(errors.values()) == pytest.approx(trial.score)


@pytest.mark.any_backend
def test_a_late_epoch_writes_no_more_than_an_early_one_and_all_come_back(tmp_path):
    keras_backup = keras.callbacks.BackupAndRestore(tmp_path)
    backup = Backup(mock.Mock(of_type=lambda _: [keras_backup]), "run")
    confusions = Confusions(np.array([[0, 1]]), np.array([0.5]))
    history = MetricHistory()
    sizes = []
    for epoch in range(200):
        history = history.with_point(epoch, EpochMetrics(0.5, 0.25, False, 0.75), confusions)
        history = history.with_held_out("folds", epoch, HeldOutError((0.5,) * 20, 1.0))
        with mock.patch.object(np, "savez", wraps=np.savez) as savez:
            backup.save(history.with_logs(epoch, {"loss": 1.0}), {})
            history = history.with_logs(epoch, {"loss": 2.0})  # as when it is measured again
            backup.save(history, {})
        sizes.append(sum(len(call.kwargs["history"]) for call in savez.call_args_list))
    assert max(sizes[-50:]) < 1.1 * max(sizes[:50])
    assert backup.load().history == history
    assert list(backup.load().history.confusions) == list(range(200))
    changed = history.with_logs(3, {"loss": 9.0})
    backup.save(changed, {})
    assert backup.load().history == changed
