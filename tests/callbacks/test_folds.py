"""Folds through a fit's life: logs, monitors, second fits, backups and failures."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess
from keras_dbc.folds.fold_models import FoldModels
from keras_dbc.folds.memory import last_record
from keras_dbc.utils.budget import BUDGET, Pace, TrainingCost, TrainingPlan
from tests.helpers import NoEpoch, assert_identical, blobs, read_events, trainable

X, Y = blobs(90)
Y[::5] = 1 - Y[::5]


def fit(model, *callbacks, x=X, y=Y, ours=None, **options):
    callbacks = [*callbacks, ours or DBCCallback(n_pairs=0)]
    options = {"epochs": 2, "shuffle": False, "verbose": 0} | options
    return model.fit(x, y, callbacks=callbacks, **options).history


@pytest.mark.any_backend
@pytest.mark.parametrize("is_shared", [False, True])
def test_its_curves_lie_beside_trainings_in_tensorboard(tmp_path, is_shared):
    board = [keras.callbacks.TensorBoard(tmp_path, write_graph=False)] * is_shared
    logs = fit(trainable(), *board, ours=DBCCallback(n_pairs=0, log_dir=tmp_path))
    written = read_events(tmp_path / "cross_validation")
    for key in ("loss", "accuracy"):
        assert list(written[f"epoch_{key}"].values()) == pytest.approx(logs[f"cv_{key}"])


@pytest.mark.any_backend
def test_keras_monitors_read_its_keys_and_so_ask_for_folds(budget):
    budget(folds_are_cheap=lambda *_: False)
    model = trainable(rate=0.1)
    stopper = keras.callbacks.EarlyStopping("cv_loss", patience=2, restore_best_weights=True)
    logs = fit(model, stopper, epochs=40)
    assert len(logs["loss"]) == np.argmin(logs["cv_loss"]) + 3
    held_out = last_record(model).checkpoints[last_record(model).epoch_of(model)].held_out
    assert held_out.scores["loss"] == min(logs["cv_loss"])
    with pytest.raises(ValueError, match=r"monitors 'cv_loss'.*folds=0"):
        fit(trainable(), NoEpoch(), stopper, ours=DBCCallback(folds=0))
    with pytest.raises(ValueError, match="'cv_auc', which is not logged"):
        fit(trainable(), NoEpoch(), keras.callbacks.EarlyStopping("cv_auc"))


@pytest.mark.any_backend
def test_auto_goes_by_counted_work():
    small = TrainingCost(12_000, 250, 0, 12_000, 6, 120)
    convolutional = TrainingCost(700_000, 20_000, 0, 57_000, 8, 3136)
    assert BUDGET.folds_are_cheap(small, 5, TrainingPlan(500, 16, 1000))
    assert BUDGET.folds_are_cheap(small, 5, TrainingPlan(500, 16, 30), Pace.EAGER)
    assert not BUDGET.folds_are_cheap(small, 5, TrainingPlan(500, 16, 1000), Pace.EAGER)
    assert not BUDGET.folds_are_cheap(convolutional, 5, TrainingPlan(60_000, 469, 5))
    head = convolutional._replace(fixed_work_per_row=10**7, bytes_per_row=2048)
    assert BUDGET.folds_are_cheap(head, 5, TrainingPlan(60_000, 469, 5))


def test_a_second_fit_continues_the_folds():
    whole = fit(trainable(), epochs=4)
    model = trainable()
    fit(model)
    assert fit(model, initial_epoch=2, epochs=4)["cv_loss"] == pytest.approx(whole["cv_loss"][2:])


@pytest.mark.any_backend
def test_unfreezing_leaks_nothing():
    x = np.random.default_rng(0).normal(size=(90, 6)).astype("float32")
    model = trainable(extra=[lambda: layers.Dense(256, "relu")], rate=0.03)
    model.get_layer("hidden").trainable = False
    fit(model, x=x, epochs=40, ours=DBCCallback(n_pairs=0, every=40))
    model.get_layer("hidden").trainable = True
    model.compile(keras.optimizers.Adam(1e-4), model.loss, metrics=["accuracy"])
    logs = fit(model, x=x)
    assert logs["accuracy"][-1] > 0.9
    assert max(logs["cv_accuracy"]) < 0.65


@pytest.mark.any_backend
@pytest.mark.parametrize("is_recompiled", [False, True])
def test_weights_that_may_have_seen_the_rows_get_no_folds(is_recompiled, capsys):
    model = trainable()
    model.fit(X, Y, epochs=10, verbose=0)
    if is_recompiled:
        model.compile("adam", model.loss)
    callback = DBCCallback(n_pairs=0)
    assert "cv_loss" not in fit(model, ours=callback)
    assert "trained on these rows already" in capsys.readouterr().out
    assert "trained on these rows already" in callback.report().assessment.sentence
    model = trainable()
    model.fit(X, Y, epochs=10, verbose=0)
    with pytest.warns(DBCWarning, match="already fit these rows"):
        assert "cv_loss" in fit(model, ours=DBCCallback(n_pairs=0, folds=3))


class Interrupt(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        if epoch == 3:
            raise KeyboardInterrupt


@pytest.mark.parametrize("place", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_a_resumed_run_ends_as_the_unbroken_one(place, tmp_path):
    def run(folder, *interrupt):
        model = trainable(rate=0.1)
        ours = DBCCallback(n_pairs=0, folds=2)
        callbacks = [ours, DBCEarlyStopping(verbose=0), keras.callbacks.BackupAndRestore(folder)]
        callbacks[place:place] = interrupt
        model.fit(X, Y, epochs=7, shuffle=False, callbacks=callbacks, verbose=0)
        return model, ours.report()

    whole, expected = run(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", Interrupt())
    resumed, report = run(tmp_path / "broken")
    assert report.curves["cv_accuracy"] == expected.curves["cv_accuracy"]
    assert report.assessment.metrics == expected.assessment.metrics
    assert_identical(resumed.get_weights(), whole.get_weights())


@pytest.mark.any_backend
@pytest.mark.parametrize("changed_in", [0, 2])
def test_folds_that_had_ended_stay_so_and_the_resumed_run_keeps_its_history(changed_in, tmp_path):
    def run(folder, *interrupt):
        model = trainable(rate=0.1)

        def halve(epoch, _):
            if epoch == changed_in:
                model.set_weights([w / 2 for w in model.get_weights()])

        ours = DBCCallback(n_pairs=0)
        change = keras.callbacks.LambdaCallback(on_epoch_end=halve)
        backup = keras.callbacks.BackupAndRestore(folder)
        callbacks = [change, ours, backup, *interrupt]
        model.fit(X, Y, epochs=6, shuffle=False, callbacks=callbacks, verbose=0)
        return ours.report()

    whole = run(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", Interrupt())
    resumed = run(tmp_path / "broken")
    np.testing.assert_equal(resumed.curves, whole.curves)
    assert (resumed.sentence, resumed.best_epoch) == (whole.sentence, whole.best_epoch)
    assert resumed.assessment.metrics == whole.assessment.metrics


@pytest.mark.any_backend
def test_only_a_few_epochs_are_held(monkeypatch):
    model = trainable()
    sizes = []
    count = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: sizes.append(len(last_record(model).checkpoints))
    )
    fit(model, count, DBCEarlyStopping(patience=60, verbose=0), epochs=60)
    assert max(sizes) <= 7
    monkeypatch.delattr(FoldModels, "train_epoch")  # so they cannot be trained again
    assert np.isfinite(assess(model, X, Y).accuracy)


@pytest.mark.any_backend
def test_a_failure_warns_once_and_leaves_the_risk(monkeypatch):
    train = FoldModels.train_epoch
    monkeypatch.setattr(FoldModels, "train_epoch", lambda m, e, r: 1 / 0 if e else train(m, e, r))
    stopper = DBCEarlyStopping(verbose=0)
    with pytest.warns(DBCWarning, match="folds have ended") as caught:
        logs = fit(trainable(), stopper, epochs=3)
    assert sum(issubclass(each.category, DBCWarning) for each in caught) == 1
    assert np.isnan(logs["cv_loss"]).tolist() == [False, True, True]
    assert stopper.best_epoch is not None


@pytest.mark.any_backend
def test_they_end_when_a_callback_changes_the_weights(capsys):
    model = trainable()
    halve = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: model.set_weights([w / 2 for w in model.get_weights()])
    )
    assert np.isnan(fit(model, halve)["cv_loss"]).all()
    assert "cannot follow" in capsys.readouterr().out


@pytest.mark.any_backend
def test_a_stream_gets_the_folds_of_its_arrays():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices((X, Y)).batch(32)
    assert fit(trainable(), x=rows, y=None)["cv_loss"] == pytest.approx(fit(trainable())["cv_loss"])
