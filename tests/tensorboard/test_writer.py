import errno
import fnmatch
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from keras_dbc.backends.keras_internals import files
from keras_dbc.tensorboard.writing.events import EventFile
from tests.helpers import KEYS, SMALL, blobs, curved, frozen, only_on, read_events, trainable
from tests.release_1.server import answer, plugin_routes


def curve(events, key):
    return [float(value) for value in events[f"epoch_{key}"].values()]


def test_events_hold_the_history(tmp_path):
    callback = DBCCallback(**SMALL, log_dir=tmp_path, every=2)
    options = {"epochs": 5, "batch_size": 8, "validation_split": 0.2, "verbose": 0}
    history = trainable().fit(*blobs(), callbacks=[callback], **options).history
    events = read_events(tmp_path / "train")
    for key in KEYS:
        assert list(events[f"epoch_{key}"]) == [0, 2, 4]
        np.testing.assert_allclose(curve(events, key), history[key][::2], rtol=1e-6)
    np.testing.assert_allclose(curve(events, "accuracy"), history["accuracy"])
    validation = read_events(tmp_path / "validation")
    np.testing.assert_allclose(curve(validation, "loss"), history["val_loss"])
    flat = [result.flat_reference for result in callback.results]
    np.testing.assert_allclose(curve(events, "dbc_flat"), flat, rtol=1e-6)
    errors = [result.risk_fit for result in callback.results]
    np.testing.assert_allclose(curve(events, "dbc_risk_fit"), errors, rtol=1e-6)
    for result in callback.results:
        buckets = events["dbc_scores"][result.epoch]
        assert buckets[:, 2].sum() == np.isfinite(result.scores).sum()
        assert buckets[0, 0] == pytest.approx(np.nanmin(result.scores))
    assert json.loads(events["dbc/run"][0].item())["version"] == 5


@pytest.mark.parametrize(("order", "names_the_folder"), [(1, False), (-1, False), (1, True)])
@pytest.mark.slow
def test_shares_the_run_of_keras_tensorboard(tmp_path, order, names_the_folder):
    ours = DBCCallback(**SMALL, log_dir=tmp_path if names_the_folder else None)
    callbacks = [ours, keras.callbacks.TensorBoard(tmp_path, write_graph=False)][::order]
    history = frozen(curved()).fit(*blobs(), epochs=2, callbacks=callbacks, verbose=0).history
    (file,) = tmp_path.rglob("*tfevents*")
    events = read_events(file.parent)  # which refuses duplicates
    np.testing.assert_allclose(curve(events, "dbc"), history["dbc"], rtol=1e-6)
    assert list(events["dbc_scores"]) == list(events["epoch_loss"]) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("with_keras", [False, True])
def test_the_folds_get_a_run_beside_the_training_run(tmp_path, with_keras):
    callbacks = [DBCCallback(n_pairs=0, folds=2, log_dir=tmp_path)]
    if with_keras:
        callbacks.append(keras.callbacks.TensorBoard(tmp_path, write_graph=False))
    history = trainable().fit(*blobs(), epochs=2, callbacks=callbacks, verbose=0).history
    events = read_events(tmp_path / "cross_validation")
    np.testing.assert_allclose(curve(events, "loss"), history["cv_loss"], rtol=1e-6)
    (run,) = answer(plugin_routes(tmp_path), "/runs")
    shown = [value for _, value in run["curves"]["cv_metric/accuracy"]]
    np.testing.assert_allclose(shown, history["cv_accuracy"], rtol=1e-6)


@only_on("tensorflow")
def test_a_remote_folder_through_keras_tensorboard(tmp_path):
    import tensorflow as tf

    remote = f"ram://bucket/{tmp_path.name}"  # TensorFlow's own file system in memory
    callbacks = [keras.callbacks.TensorBoard(remote, write_graph=False), DBCCallback(**SMALL)]
    history = frozen(curved()).fit(*blobs(), epochs=2, callbacks=callbacks, verbose=0).history
    (file,) = tf.io.gfile.glob(f"{remote}/train/*tfevents*")
    (tmp_path / "events.out.tfevents.1").write_bytes(tf.io.gfile.GFile(file, "rb").read())
    (run,) = answer(plugin_routes(tmp_path), "/runs")
    np.testing.assert_allclose(
        [v for _, v in run["curves"]["dbc_risk"]], history["dbc_risk"], rtol=1e-6
    )
    assert run["headline"] == "Levelled off"


@pytest.mark.slow
@pytest.mark.parametrize("update_freq", [4, 100])
def test_every_epoch_is_written_once_whatever_keras_update_freq(tmp_path, update_freq):
    board = keras.callbacks.TensorBoard(tmp_path, write_graph=False, update_freq=update_freq)
    options = {"epochs": 4, "validation_split": 0.2, "verbose": 0}
    frozen(curved()).fit(*blobs(), callbacks=[DBCCallback(**SMALL), board], **options)
    events = read_events(tmp_path / "train") | {
        "val": read_events(tmp_path / "validation")["epoch_loss"]
    }
    for tag in ("epoch_dbc_risk", "epoch_dbc_risk_fit", "epoch_loss", "val"):
        assert list(events[tag]) == [0, 1, 2, 3]
    assert {f"dbc/epoch/{epoch}" for epoch in range(4)} <= set(events)


@pytest.mark.any_backend
def test_a_remote_log_dir_is_continued_and_uploaded_once_an_epoch(tmp_path, monkeypatch):
    opened, open_file, remote = [], files.File, f"ram://bucket/{tmp_path.name}"
    monkeypatch.setattr(
        files, "File", lambda path, mode: opened.append(mode) or open_file(path, mode)
    )
    model, callbacks = frozen(curved()), [DBCCallback(**SMALL, log_dir=remote), DBCEarlyStopping()]
    for start, stop in [(0, 5), (5, 6), (0, 1)]:
        model.fit(*blobs(), initial_epoch=start, epochs=stop, callbacks=callbacks, verbose=0)
    # Some remote file systems overwrite a file that is opened for appending.
    assert set(opened) == {"wb"}
    assert len(opened) == 7 + 3 + 2  # and once as each fit begins, and to claim each new run
    assert sorted(name.strip("/") for name in files.listdir(remote)) == ["train", "train_2"]
    for name in fnmatch.filter(files.listdir(f"{remote}/train"), "events*"):
        files.copy(f"{remote}/train/{name}", str(tmp_path / name))
    assert list(read_events(tmp_path)["epoch_dbc_risk"]) == list(range(6))


@pytest.mark.any_backend
def test_nothing_is_written_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frozen(curved()).fit(*blobs(), callbacks=[DBCCallback(**SMALL)], verbose=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.any_backend
def test_a_new_fit_gets_a_new_run_and_a_continued_one_does_not(tmp_path):
    model, callbacks = frozen(curved()), [DBCCallback(**SMALL, log_dir=tmp_path)]
    for start, stop in [(0, 1), (0, 2), (2, 3)]:
        model.fit(*blobs(), initial_epoch=start, epochs=stop, callbacks=callbacks, verbose=0)
    steps = {run.name: list(read_events(run)["epoch_dbc"]) for run in tmp_path.iterdir()}
    assert steps == {"train": [0], "train_2": [0, 1, 2]}


@pytest.mark.any_backend
def test_an_unwritable_folder_costs_only_the_logs(tmp_path):
    (tmp_path / "file").touch()
    callbacks = [DBCCallback(**SMALL, log_dir=tmp_path / "file"), DBCEarlyStopping()]
    with pytest.warns(DBCWarning, match="Cannot write") as caught:
        history = frozen(curved()).fit(*blobs(), epochs=2, callbacks=callbacks, verbose=0)
    assert sum(w.category is DBCWarning for w in caught) == 1
    assert np.isfinite(history.history["dbc"]).all()


@pytest.mark.any_backend
@pytest.mark.slow
def test_a_full_disk_keeps_the_earlier_events(tmp_path, monkeypatch):
    def half_written(self):
        with Path(self.path).open("ab") as file:
            file.write(b"\x40\0\0")
        raise OSError(errno.ENOSPC, "No space left on device")

    fill = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda e, _: e == 1 and monkeypatch.setattr(EventFile, "flush", half_written)
    )
    callbacks = [DBCCallback(**SMALL, log_dir=tmp_path), fill]
    with pytest.warns(DBCWarning, match="No space left"):
        history = frozen(curved()).fit(*blobs(), epochs=4, callbacks=callbacks, verbose=0)
    assert np.isfinite(history.history["dbc"]).sum() == 4
    assert list(read_events(tmp_path / "train")["epoch_dbc"]) == [0, 1]


@pytest.mark.slow
def test_ctrl_c_in_a_measurement_keeps_the_events_and_the_model(tmp_path, monkeypatch):
    from keras_dbc.boundary.loops import Solver

    def interrupt(*_):
        raise KeyboardInterrupt

    arm = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda e, _: e == 1 and monkeypatch.setattr(Solver, "solve", interrupt)
    )
    x, y = blobs()
    model = frozen(curved(activation="softmax"), "sparse_categorical_crossentropy")
    before, stopper = model.predict(x, verbose=0), DBCEarlyStopping()
    callbacks = [DBCCallback(**SMALL, log_dir=tmp_path), stopper, arm]
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, epochs=5, callbacks=callbacks, verbose=0)
    assert list(read_events(tmp_path / "train")["epoch_dbc"]) == [0, 1]
    np.testing.assert_allclose(keras.ops.convert_to_numpy(model(x)), before, atol=1e-6)
    assert stopper.best_weights is not None


@pytest.mark.slow
@pytest.mark.any_backend
def test_importing_the_package_does_not_import_keras():
    code = "import sys, keras_dbc; keras_dbc.dbc_score; assert 'keras' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
