"""The right weights in the end, and no harm to other callbacks or threads."""

import errno
import pickle

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, local_dbc
from tests.callbacks.test_early_stopping import CONSTANT, FAIR, GOOD, POOR, assert_has, run
from tests.helpers import (
    KEYS,
    NO_SCORE,
    SMALL,
    NoEpoch,
    SetWeights,
    assert_identical,
    blobs,
    dbc_and_risk,
    frozen,
    linear,
    read_events,
    trainable,
)

pytestmark = pytest.mark.filterwarnings(NO_SCORE)
X, Y = blobs()


class Tracker(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.sent = dict(logs)


def test_a_logger_sees_our_keys_wherever_it_stands_and_keeps_nothing_of_ours():
    first, last, monitor = Tracker(), Tracker(), keras.callbacks.EarlyStopping("dbc")
    callback = DBCCallback(**SMALL)
    _, history = run([FAIR, GOOD], first, monitor, callback, last)
    assert first.sent == last.sent == {key: values[-1] for key, values in history.items()}
    assert set(KEYS) <= set(first.sent)
    assert len(callback.results) == 2
    assert b"keras_dbc" not in pickle.dumps(monitor)


@pytest.mark.parametrize("monitor", ["dbc_risk", "dbc_valid"])
@pytest.mark.parametrize("ended_by", ["its epochs", "an earlier callback", "a later callback"])
@pytest.mark.slow
def test_the_last_epoch_is_always_a_candidate(ended_by, monitor):
    def stop(epoch, logs):
        ender.model.stop_training = epoch == 2 and ended_by != "its epochs"

    ender, stopper = keras.callbacks.LambdaCallback(on_epoch_end=stop), DBCEarlyStopping(monitor)
    callbacks = [ender, DBCCallback(**SMALL, every=10), stopper]
    callbacks = [*callbacks[1:], ender] if "later" in ended_by else callbacks
    model, history = run([POOR, FAIR, GOOD], *callbacks, epochs=3 if "epochs" in ended_by else 9)
    assert np.isfinite(history["dbc_risk"]).tolist() == [True, False, True]
    assert stopper.best_epoch == 2
    assert_has(model, GOOD)


@pytest.mark.parametrize("swap", [None, "first", "last"])
@pytest.mark.slow
@pytest.mark.no_folds
def test_averaged_weights_are_measured_and_kept(swap):
    def fit(ours):
        model = trainable()
        model.compile(keras.optimizers.Adam(0.02, use_ema=True, ema_momentum=0.8), model.loss)
        swapper = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] if swap else []
        callbacks = [*swapper, *ours] if swap == "first" else [*ours, *swapper]
        model.fit(X, Y, epochs=3, shuffle=False, callbacks=callbacks, verbose=0)
        return model

    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping(verbose=0)
    model, plain = fit([callback, stopper]), fit([])
    assert stopper.best_epoch == 2
    np.testing.assert_allclose(model.get_weights()[0], plain.get_weights()[0], atol=1e-6)
    assert callback.results[-1].risk == pytest.approx(
        dbc_and_risk(plain, X, Y, **SMALL).risk, abs=1e-5
    )


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("key", "mode"),
    [
        ("jaccard_distance", "min"),
        ("val_gloss_accuracy", "max"),
        ("error_type_accuracy", "max"),
        ("val_auc_1", "max"),
        ("top5Acc", "max"),
        ("val_f1_score", "max"),
        ("sauce", "auto"),
    ],
)
def test_auto_mode_reads_whole_words(key, mode):
    assert DBCEarlyStopping(key).mode == mode


@pytest.mark.any_backend
def test_auto_mode_asks_the_metric_and_otherwise_refuses_early():
    metrics = ["kl_divergence", keras.metrics.AUC(name="error_roc"), keras.metrics.MeanIoU(2)]
    model = frozen(linear(single=True, activation="sigmoid"), "bce", metrics=metrics)
    stoppers = [DBCEarlyStopping(key) for key in ("kl_divergence", "error_roc", metrics[2].name)]
    model.fit(X, Y, callbacks=stoppers, verbose=0)
    assert [stopper.mode for stopper in stoppers] == ["min", "max", "max"]
    with pytest.raises(ValueError, match="whether 'sauce' should fall or rise"):
        model.fit(X, Y, callbacks=[DBCEarlyStopping("sauce"), NoEpoch()], verbose=0)


@pytest.mark.any_backend
def test_a_key_that_comes_late_is_no_cause_for_a_warning():
    stopper = DBCEarlyStopping("val_loss")
    options = {"epochs": 3, "validation_split": 0.3, "validation_freq": 2, "verbose": 0}
    frozen(linear()).fit(X, Y, callbacks=[stopper], **options)
    assert stopper.best_epoch == 1


@pytest.mark.any_backend
def test_a_value_that_is_not_one_number_is_refused():
    model = frozen(
        linear(activation="softmax"), "categorical_crossentropy", metrics=[keras.metrics.F1Score()]
    )
    with pytest.raises(ValueError, match=r"not one number.*macro"):
        model.fit(X, np.eye(2)[Y], callbacks=[DBCEarlyStopping("f1_score")], verbose=0)


@pytest.mark.slow
def test_orbax_passes_over_nan(tmp_path):
    pytest.importorskip("orbax.checkpoint")
    orbax = keras.callbacks.OrbaxCheckpoint(tmp_path, "dbc", save_best_only=True)
    _, history = run([CONSTANT, GOOD, CONSTANT], orbax, DBCCallback(**SMALL))
    assert orbax.best == history["dbc"][1]
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


@pytest.mark.slow
@pytest.mark.any_backend
def test_keras_tuner_passes_over_a_first_nan(tmp_path):
    keras_tuner = pytest.importorskip("keras_tuner")
    objective = keras_tuner.Objective("dbc", "min")
    tuner = keras_tuner.GridSearch(lambda hp: frozen(linear()), objective, 1, directory=tmp_path)
    tuner.search(
        X, Y, epochs=2, callbacks=[SetWeights([CONSTANT, GOOD]), DBCCallback(**SMALL)], verbose=0
    )
    (trial,) = tuner.oracle.trials.values()
    assert trial.score == pytest.approx(local_dbc(linear(), X, Y, **SMALL).mean)


@pytest.mark.any_backend
@pytest.mark.slow
def test_a_resumed_fit_finds_its_own_run(tmp_path):
    model = frozen(linear())
    for seed, start, stop in [(0, 0, 1), (1, 0, 3), (0, 0, 3), (0, 1, 2), (2, 3, 4)]:
        callbacks = [DBCCallback(**SMALL, log_dir=tmp_path, pictures=False)]
        model.fit(
            *blobs(seed=seed), initial_epoch=start, epochs=stop, callbacks=callbacks, verbose=0
        )
    steps = {run.name: list(read_events(run)["epoch_dbc"]) for run in tmp_path.iterdir()}
    assert steps == {"train": [0, 1], "train_2": [0, 1, 2], "train_3": [0, 1, 2], "train_4": [3]}


@pytest.mark.any_backend
def test_a_failed_backup_leaves_no_partial_file(tmp_path, monkeypatch):
    def half_written(path, *_, **__):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", half_written)
    backup = keras.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
    with pytest.warns(DBCWarning, match="Cannot back up"):
        model, _ = run([GOOD, FAIR], DBCCallback(**SMALL), DBCEarlyStopping(), backup)
    assert not list(tmp_path.glob("*.npz"))
    assert_identical(model.get_weights(), [w.astype("float32") for w in GOOD])
