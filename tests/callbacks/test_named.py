"""Callbacks with a name, which measure the boundary on other rows or in other layers."""

import copy
import csv
import pickle
import re

import keras
import numpy as np
import pandas as pd
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, local_dbc
from tests.helpers import (
    BACKEND,
    KEYS,
    NO_SCORE,
    SMALL,
    NoEpoch,
    NoStep,
    assert_identical,
    blobs,
    curved,
    frozen,
    read_events,
    trainable,
)

pytestmark = [pytest.mark.no_folds, pytest.mark.filterwarnings(NO_SCORE)]
any_backend = pytest.mark.any_backend

X, Y = blobs(n_classes=3)
HELD_OUT = blobs(90, n_classes=3, seed=1)
BOUNDARY_KEYS = KEYS[:-1]


def fit(*callbacks, model=None, **options):
    options = {"epochs": 2, "validation_data": HELD_OUT, "verbose": 0} | options
    model = model or trainable(n_classes=3, rate=0.05)
    return model, model.fit(X, Y, callbacks=list(callbacks), **options).history


def dbc_of(model, *data, **options):
    return pytest.approx(local_dbc(model, *data, **SMALL, **options).mean, abs=3e-3)


@any_backend
@pytest.mark.parametrize("order", [1, -1])
def test_each_measures_its_own_rows_and_layer_and_changes_no_other(order):
    other = blobs(60, n_classes=3, seed=2)
    callbacks = [
        DBCCallback(**SMALL),
        DBCEarlyStopping(verbose=0),
        DBCCallback(name="val", **SMALL),
        DBCCallback(name="hidden", layer="hidden", **SMALL),
        DBCCallback(name="val_hidden", layer="hidden", **SMALL),
        DBCCallback(*other, name="test", **SMALL),
    ]
    model, logs = fit(*callbacks[::order], shuffle=False)
    assert logs["val_dbc"][-1] == dbc_of(model, *HELD_OUT)
    assert logs["hidden_dbc"][-1] == dbc_of(model, X, Y, layer="hidden")
    assert logs["val_hidden_dbc"][-1] == dbc_of(model, *HELD_OUT, layer="hidden")
    assert logs["test_dbc"][-1] == dbc_of(model, *other)
    _, alone = fit(DBCCallback(**SMALL), shuffle=False)
    np.testing.assert_equal({key: logs[key] for key in alone}, alone)
    names = "val", "hidden", "val_hidden", "test"
    assert logs.keys() - alone == {f"{name}_{key}" for name in names for key in BOUNDARY_KEYS}


@any_backend
def test_val_measures_the_rows_that_validation_split_cuts_off_and_needs_no_other_callback():
    callback = DBCCallback(name="val", **SMALL)
    model, logs = fit(callback, validation_data=None, validation_split=0.5)
    assert logs["val_dbc"][-1] == callback.results[-1].mean == dbc_of(model, X[60:], Y[60:])
    assert not {*KEYS, "held_out_error"} & set(logs)
    assert re.search("only the boundary.*DBC", str(callback.report()), re.DOTALL)


def shuffled_stream():
    """Reading it would change the order of its later passes."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices(HELD_OUT).shuffle(90, seed=0).batch(30)

    def batches(rng):
        while True:
            for rows in rng.permutation(90).reshape(3, 30):
                yield HELD_OUT[0][rows], HELD_OUT[1][rows]

    return batches(np.random.default_rng(0))


@pytest.mark.parametrize("has_unnamed", [False, True])
def test_a_validation_stream_is_measured_from_its_first_pass_and_not_disturbed(has_unnamed):
    def run(*callbacks):
        keras.utils.set_random_seed(0)
        losses = []
        note = keras.callbacks.LambdaCallback(
            on_test_batch_end=lambda _, logs: losses.append(float(logs["loss"]))
        )
        options = {"validation_data": shuffled_stream(), "validation_steps": 3, "shuffle": False}
        return *fit(note, *callbacks, epochs=4, validation_freq=2, **options), losses

    plain, _, plain_losses = run()
    unnamed = [DBCCallback(**SMALL)] if has_unnamed else []
    originals = [DBCCallback(name=name, **SMALL) for name in ("val", "val_too")]
    model, logs, losses = run(*originals, *unnamed)
    assert_identical(model.get_weights(), plain.get_weights())
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-5)
    assert np.isfinite(logs["val_dbc"]).tolist() == [False, True, True, True]
    assert logs["val_dbc"][-1] == logs["val_too_dbc"][-1] == dbc_of(model, *HELD_OUT)


@any_backend
def test_keras_monitors_and_csv_logs_read_a_named_key_from_anywhere_in_the_list(tmp_path):
    path = tmp_path / "best.weights.h5"
    checkpoint = keras.callbacks.ModelCheckpoint(path, "val_dbc", 0, True, save_weights_only=True)
    valid = keras.callbacks.EarlyStopping("val_dbc_valid", patience=9)
    logger = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    named = DBCCallback(name="val", every=2, **SMALL)
    model, logs = fit(checkpoint, valid, logger, DBCCallback(**SMALL), named, epochs=4)
    assert (checkpoint.mode, valid.mode) == ("min", "max")
    assert checkpoint.best == np.nanmin(logs["val_dbc"])
    model.load_weights(path)
    assert checkpoint.best == dbc_of(model, *HELD_OUT)
    with (tmp_path / "log.csv").open() as file:
        np.testing.assert_equal(
            [float(row["val_dbc"]) for row in csv.DictReader(file)], logs["val_dbc"]
        )


@any_backend
@pytest.mark.parametrize("who_has_the_folder", ["unnamed", "named", "both", "keras"])
def test_the_curves_go_into_one_run(who_has_the_folder, tmp_path):
    def folder(*owners):
        return tmp_path if who_has_the_folder in owners else None

    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: setattr(stop.model, "stop_training", epoch == 2)
    )
    callbacks = [
        DBCCallback(name="hidden", layer="hidden", log_dir=folder("named", "both"), **SMALL),
        DBCCallback(log_dir=folder("unnamed", "both"), **SMALL),
        DBCCallback(name="val", every=5, log_dir=folder("named", "both"), **SMALL),
        stop,
    ]
    if who_has_the_folder == "keras":
        callbacks.append(keras.callbacks.TensorBoard(tmp_path))
    _, logs = fit(*callbacks, epochs=9)
    assert {path.name for path in tmp_path.iterdir()} == {"train", "validation"}
    train = read_events(tmp_path / "train")
    np.testing.assert_allclose(list(train["epoch_hidden_dbc"].values()), logs["hidden_dbc"], 1e-6)
    assert "dbc/run" in train
    validation = read_events(tmp_path / "validation")["epoch_dbc"]
    assert np.isfinite(logs["val_dbc"][2])
    assert validation[2] == pytest.approx(logs["val_dbc"][2])


@any_backend
def test_each_resumes_from_a_backup_of_its_own(tmp_path):
    def crash(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def callbacks():
        ours = DBCCallback(**SMALL), DBCCallback(name="val", **SMALL)
        return *ours, keras.callbacks.BackupAndRestore(tmp_path)

    with pytest.raises(KeyboardInterrupt):
        fit(*callbacks(), keras.callbacks.LambdaCallback(crash), epochs=4, shuffle=False)
    resumed = callbacks()
    fit(*resumed, epochs=4, shuffle=False)
    _, logs = fit(*callbacks(), epochs=4, shuffle=False)
    for callback, key in zip(resumed, ("dbc", "val_dbc"), strict=False):
        assert list(callback.report().curves["dbc"].values()) == pytest.approx(logs[key], abs=3e-3)


@any_backend
def test_records_and_the_name_outlast_a_pickle_and_a_copy():
    callback = DBCCallback(name="val", class_names=["a", "b", "c"], **SMALL)
    _, logs = fit(callback, model=frozen(curved(n_classes=3)))
    table = pd.DataFrame(callback.to_records())
    assert len(table) == 2 * 6
    assert set(table["name"]) == {"val"}
    assert set(table["from_name"]) == {"a", "b", "c"}
    for epoch, rows in table.dropna().groupby("epoch"):
        assert np.average(rows["dbc"], weights=rows["n_valid"]) == pytest.approx(
            logs["val_dbc"][epoch]
        )
    for twin in (pickle.loads(pickle.dumps(callback)), copy.deepcopy(callback)):
        pd.testing.assert_frame_equal(pd.DataFrame(twin.to_records()), table)
        assert str(twin.report()) == str(callback.report())
        assert fit(twin, model=frozen(curved(n_classes=3)))[1]["val_dbc"] == pytest.approx(
            logs["val_dbc"]
        )


@any_backend
def test_a_dozen_layers_add_few_hooks():
    counts = []

    class Counter(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            counts.append(len(callback_list.callbacks))

    ours = [DBCCallback(X, Y, name=f"layer{i}", **SMALL) for i in range(12)]
    model = frozen(curved(n_classes=3))
    callback_list = keras.callbacks.CallbackList([*ours, Counter()], model=model)
    callback_list.on_train_begin({})
    callback_list.on_epoch_begin(0)
    callback_list.on_epoch_end(0, {})
    assert counts[0] < 5 * len(ours)
    assert len({callback.results[0].mean for callback in ours}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my rows"}, "must be a letter and then"),
        ({"name": 1}, "must be a letter and then"),
        ({"name": "cv"}, "reads as a key of the unnamed"),
        ({"name": "val_dbc"}, "reads as a key of the unnamed"),
        ({"name": "val", "folds": 3}, "no use for `folds`"),
        ({"name": "val", "n_pairs": 0}, "no use for `n_pairs=0`"),
    ],
)
@any_backend
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DBCCallback(**options)


@any_backend
def test_a_fit_that_cannot_log_a_key_is_refused_before_it_trains():
    with pytest.raises(ValueError, match="validation data, and there is none"):
        fit(DBCCallback(name="val"), NoEpoch(), validation_data=None)
    with pytest.raises(ValueError, match="more than one DBCCallback with name='val'"):
        fit(DBCCallback(name="val"), DBCCallback(name="val"), NoEpoch())
    with pytest.raises(ValueError, match="only a DBCCallback without a name logs"):
        fit(DBCEarlyStopping(), DBCCallback(name="val"), NoEpoch())
    with pytest.raises(ValueError, match="absent"):
        fit(DBCCallback(name="val", layer="absent"), NoStep(), validation_data=shuffled_stream())
