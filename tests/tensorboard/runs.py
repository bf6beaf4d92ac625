"""Runs in each state that the tab can show."""

import fnmatch
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import layers
from keras.callbacks import LambdaCallback
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, compare, suspect_labels
from keras_dbc.backends.keras_internals import files
from keras_dbc.data import load
from keras_dbc.tasks import Suspects
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.writing import diagnostics, summaries
from keras_dbc.tensorboard.writing.events import EventFile
from tests.helpers import SetWeights, blobs, frozen, linear, nearest_centre, untrained
from tests.release_1.write_fixtures import STORED
from tests.release_2.write_fixtures import STORED as STORED_2
from tests.release_3.write_fixtures import STORED as STORED_3

HOSTILE = '<img src=x onerror="console.error(1)">'
FORMULAS = ["=1+1", '@SUM(A1),"x"', " -2"]
LONG_RUN = "trial_99_" + "with_a_long_name_" * 8
MISPLACED = [f"green/{index}.png" for index in (0, 2, 4)]
SPARSE = "sparse_categorical_crossentropy"
GOOD = nearest_centre(64, 3)
POOR = [GOOD[0], GOOD[1] + np.array([95, 0, 0])]
ONE_CLASS = [GOOD[0], GOOD[1] + np.array([0, 0, -1e4])]  # is never predicted
NOTHING = [0 * GOOD[0], np.array([1.0, 0, 0])]


def fit(
    folder,
    epochs,
    script=(),
    stop=(),
    seed=0,
    split=0.0,
    relabel=None,
    metric="accuracy",
    others=(),
    penalty=None,
    validates=False,
    **options,
):
    """`stop` has the stopper's options, or is None for no stopper. `others` come after ours.

    A script's weights have seen no rows, so with `validates` the same rows serve for validation.
    """
    x, y = blobs(90, 64, 3, seed)
    y = relabel(y) if relabel else y
    keras.utils.set_random_seed(epochs)
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(3)])
    model.layers[-1].bias.regularizer = penalty
    model = untrained(model) if script else model
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=[metric])
    callback = DBCCallback(**{"n_pairs": 18, "folds": 0, **options}, n_neighbors=3, log_dir=folder)
    stopper = DBCEarlyStopping(patience=epochs, verbose=0, **dict(stop or ()))
    callbacks = [SetWeights(script), callback] if script else [callback]
    if stop is not None:
        callbacks.append(stopper)
    callbacks.extend(others)
    if validates:
        (weights,) = script
        callbacks.append(LambdaCallback(on_test_begin=lambda _: model.set_weights(weights)))
    options = {"batch_size": 30, "validation_split": split, "verbose": 0}
    x = x.reshape(-1, 8, 8, 1)
    options["validation_data"] = (x, y) if validates else None
    history = model.fit(x, y, epochs=epochs, callbacks=callbacks, **options)
    return SimpleNamespace(
        history=history.history, callback=callback, kept=stopper.best_epoch, model=model
    )


def six_wrong(y):
    return np.r_[(y[:6] + 1) % 3, y[6:]]


def noisy_digits():
    x, y = load_digits(n_class=6, return_X_y=True)
    x = x[:600].reshape(-1, 8, 8, 1).astype("float32") / 16
    y = y[:600]
    rng = np.random.default_rng(0)
    wrong = np.flatnonzero(rng.random(len(y)) < 0.3)
    y[wrong] = (y[wrong] + rng.integers(1, 6, len(wrong))) % 6
    return x, y, wrong


def fit_model(
    folder, stack, loss, metrics, data, epochs=4, rate=0.03, stop=True, named=(), **options
):
    """`data` has the arguments of `fit` that give it. `named` are further callbacks."""
    model = keras.Sequential(stack)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=metrics)
    callback = DBCCallback(log_dir=folder, **{"folds": 3, "n_pairs": 60, **options})
    stopper = DBCEarlyStopping(verbose=0)
    callbacks = [callback, stopper, *named] if stop else [callback, *named]
    history = model.fit(**data, epochs=epochs, callbacks=callbacks, verbose=0).history
    return SimpleNamespace(history=history, callback=callback, kept=stopper.best_epoch, model=model)


def fit_digits(folder):
    x, y, wrong = noisy_digits()
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(128, "relu"), layers.Dense(128, "relu")]
    stack = [keras.Input((8, 8, 1)), layers.Flatten(), *hidden, layers.Dense(6, "softmax")]
    data = {"x": x[:500], "y": y[:500], "validation_data": (x[500:], y[500:]), "batch_size": 100}
    run = fit_model(folder, stack, SPARSE, ["accuracy"], data, 40, 0.01, log_rows=True)
    run.wrong = wrong
    run.suspects = suspect_labels(run.model, x[:500], y[:500], verbose=False)
    return run


def fit_validated(folder):
    """It has no folds, and overfits."""
    x, y, _ = noisy_digits()
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(256, "relu", name="hidden")
    stack = [keras.Input((8, 8, 1)), layers.Flatten(), hidden, layers.Dense(6, "softmax")]
    held_out = x[300:], y[300:]
    data = {"x": x[:300], "y": y[:300], "validation_data": held_out, "batch_size": 50}
    options = {"n_pairs": 90, "n_neighbors": 2}
    named = [
        DBCCallback(name="val", **options),
        DBCCallback(name="deep", layer="hidden", **options),
    ]
    run = fit_model(folder, stack, SPARSE, ["accuracy"], data, 14, folds=0, named=named, **options)
    run.suspects = suspect_labels(run.model, validation_data=held_out, verbose=False)
    return run


def fit_blobs(folder, x, y, held_out=None, hidden=(), **options):
    keras.utils.set_random_seed(0)
    stack = [keras.Input(x.shape[1:]), *hidden, layers.Dense(y.max() + 1, "softmax")]
    data = {"x": x, "y": y, "validation_data": held_out, "batch_size": 100}
    return fit_model(folder, stack, SPARSE, ["accuracy"], data, **{"n_pairs": 0, **options})


def write_photos(folder):
    """The red photos of `MISPLACED` also lie among the green ones."""
    rng = np.random.default_rng(0)
    for name in ("green", "red"):
        (folder / name).mkdir(parents=True)
    for index in range(60):
        image = rng.integers(60, size=(8, 8, 3)) + 190 * np.eye(3)[index % 2]
        names = ["green" if index % 2 else "red"]
        if f"green/{index}.png" in MISPLACED:
            names.append("green")
        for name in names:
            keras.utils.save_img(folder / name / f"{index}.png", image, scale=False)
    return keras.utils.image_dataset_from_directory(
        folder, image_size=(8, 8), seed=0, verbose=False
    )


def fit_photos(folder, **options):
    keras.utils.set_random_seed(0)
    data = {"x": write_photos(folder / "photos"), "shuffle": False}
    if not options["folds"]:
        data["validation_data"] = write_photos(folder / "more photos")
    stack = [keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.GlobalAveragePooling2D()]
    stack.append(layers.Dense(2, "softmax", kernel_initializer="zeros"))
    return fit_model(folder, stack, SPARSE, ["accuracy"], data, rate=0.3, n_pairs=0, **options)


def fit_named_alone(folder):
    callback = DBCCallback(name="val", n_pairs=18, n_neighbors=3, log_dir=folder)
    options = {"epochs": 2, "validation_split": 0.5, "callbacks": [callback], "verbose": 0}
    return SimpleNamespace(history=frozen(linear()).fit(*blobs(), **options).history)


def write_runs_to_explain(root):
    x, y = blobs(300, 6, 3)
    rng = np.random.default_rng(0)
    random_labels = rng.normal(size=(500, 20)).astype("float32"), rng.integers(10, size=500)
    repeated = np.eye(3, dtype="float32")[y], y
    return {
        "validated": fit_validated(root / "validated"),
        "random": fit_blobs(root / "random", *random_labels, hidden=[layers.Dense(128, "relu")]),
        "shifted": fit_blobs(root / "shifted", x, y, (x / 8 + blobs(300, 6, 2)[0], y), rate=0.2),
        "repeated": fit_blobs(root / "repeated", *repeated, (x[:, :3], y), n_pairs=9, folds=0),
        "photos": fit_photos(root / "photos", folds=0, log_rows=True),
        "named": fit_named_alone(root / "named"),
    }


def fit_numbers(folder, n_targets):
    """The first target of row 5 is far off."""
    x, _ = blobs(120, 4)
    y = x[:, :n_targets] + np.random.default_rng(0).normal(0, 0.3, (120, n_targets))
    y[5, 0] += 50
    keras.utils.set_random_seed(0)
    stack = [keras.Input((4,)), layers.Dense(n_targets)]
    options = {"n_neighbors": 3, "log_rows": True}
    run = fit_model(folder, stack, "huber", ["mae"], {"x": x, "y": y}, 6, 0.1, **options)
    run.suspects = suspect_labels(run.model, x, y, verbose=False)
    return run


def fit_positions(folder):
    """Position 2 of row 7 has a wrong label."""
    x, y = blobs(480, 6, 3)
    y = y.reshape(120, 4)
    y[7, 2] = (y[7, 2] + 1) % 3
    keras.utils.set_random_seed(0)
    stack = [keras.Input((4, 6)), layers.Dense(3, "softmax")]
    data = {"x": x.reshape(120, 4, 6), "y": y}
    return fit_model(folder, stack, SPARSE, ["accuracy"], data, rate=0.1, log_rows=True)


def fit_stream(folder):
    x, y = blobs(90, 6, 3)
    y = six_wrong(y)

    def batches():
        while True:
            for start in range(0, 90, 30):
                yield x[start : start + 30], y[start : start + 30]

    stack = linear(6, 3, activation="softmax").layers
    data = {"x": batches(), "steps_per_epoch": 3, "shuffle": False}
    data |= {"validation_data": batches(), "validation_steps": 3}
    options = {"rate": 0.0, "stop": False, "folds": 0, "n_neighbors": 3, "log_rows": True}
    return fit_model(folder, [keras.Input((6,)), *stack], SPARSE, [], data, 2, **options)


def write_text_suspect(folder, source):
    """Only TensorFlow feeds a model text, so this run's suspect is made from the rows alone."""
    shutil.copytree(source, folder)
    data = load(np.array([HOSTILE, "plain words"] * 3), np.arange(6) % 2)
    found = Suspects(np.arange(2), np.array([2.0, -1.0]), np.arange(2), np.ones(2, int), (1, 1, 1))
    record = {"scores": [], "image_crossings": [], "exhibits_at": 1}
    record |= diagnostics.suspects(found, data, None, is_numbered=True)
    write_record(folder / "train", f"{schema.DETAIL_PREFIX}1", record, step=1)


def write_record(folder, tag, record, step=0):
    events = EventFile(str(folder))
    events.write(summaries.serialize([summaries.record(tag, record)]), step)
    events.flush()


def fit_remote(folder):
    """A bucket gets a new file in each epoch. They are copied to where the server can see them."""
    remote = f"ram://bucket/{folder.parent.name}"
    run = fit(remote, 3, [POOR, GOOD, POOR])
    (folder / "train").mkdir(parents=True)
    for name in fnmatch.filter(files.listdir(f"{remote}/train"), "events*"):
        files.copy(f"{remote}/train/{name}", str(folder / "train" / name))
    return run


def nan_penalty(weight):
    return np.nan * keras.ops.stop_gradient(keras.ops.sum(weight))


def keras_stopper(**options):
    """The loss of an epoch is that of the weights which the one before ended with."""
    return [keras.callbacks.EarlyStopping("loss", mode="min", patience=1, **options)]


def write_runs(root):
    hits = keras.metrics.SparseCategoricalAccuracy(name="hits")
    long_names = [letter * 300 for letter in "abc"]
    restoring = keras_stopper(restore_best_weights=True)
    with_labels = {"relabel": six_wrong, "log_rows": True, "validates": True}
    runs = {
        "a": fit(root / "a", 110, class_names=[HOSTILE, "two", "three"], log_rows=True),
        "poor": fit(root / "poor", 2, [POOR]),
        "split": fit(root / "split", 2, [GOOD], split=0.1, log_rows=True),
        "sparse": fit(root / "sparse", 20, [GOOD], stop=None, seed=1, pictures=False, every=3),
        "alone": fit(root / "alone", 3, [GOOD], n_pairs=0, metric=hits),
        "digits": fit_digits(root / "digits"),
        "private": fit(root / "private", 2, [GOOD], relabel=six_wrong, validates=True),
        "clean": fit(root / "clean", 2, [GOOD], n_pairs=0, validates=True),
        "relabelled": fit(root / "relabelled", 2, [GOOD], class_names=FORMULAS, **with_labels),
        "long": fit(root / "long", 2, [GOOD], class_names=long_names, **with_labels),
        "unrestored": fit(root / "unrestored", 5, [GOOD, POOR], {"restore_best_weights": False}),
        "unstopped": fit(root / "unstopped", 6, [POOR, POOR, GOOD, POOR], stop=None),
        "keras": fit(root / "keras", 9, [GOOD, POOR], stop=None, others=restoring),
        "nan_loss": fit(root / "nan_loss", 3, [GOOD], stop=None, penalty=nan_penalty),
        "absent": fit(root / "absent", 2, [ONE_CLASS]),
        "nothing": fit(root / "nothing", 3, [NOTHING], validates=True),
        "number": fit_numbers(root / "number", 1),
        "numbers": fit_numbers(root / "numbers", 2),
        "positions": fit_positions(root / "positions"),
        "stream": fit_stream(root / "stream"),
        "remote": fit_remote(root / "remote"),
    }
    with pytest.warns(DBCWarning, match="diverged"):
        runs["<b>"] = fit(root / "<b>", 7, [GOOD] * 5 + [[np.nan * w for w in GOOD]])
    with pytest.warns(DBCWarning, match="diverged"):
        fit(root / "lost", 2, [[np.nan * w for w in GOOD]], validates=True)
    with pytest.warns(DBCWarning, match="cannot tell"):
        fit(root / "weak", 8, relabel=np.random.default_rng(0).permutation)
    runs |= write_runs_to_explain(root)
    write_text_suspect(root / "text", root / "split")
    (file,) = (root / "a/train").iterdir()
    (root / "cut/train").mkdir(parents=True)
    (root / "cut/train" / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 5])
    write_record(root / "newer", schema.RUN_TAG, {"version": schema.FORMAT_VERSION + 1})
    shutil.copytree(STORED / "logs", root / "old")
    shutil.copytree(STORED_2 / "logs", root / "release_2")
    for name in ("kept", "level", "improving", "table"):
        shutil.copytree(STORED_3 / "logs" / name, root / f"release_3_{name}")
    return runs


def write_sweep(root, reports):
    """Returns what `compare` says, by metric, of the trials that have folds. Fills `reports`."""
    x, y = blobs(150, 6, 3)
    x = x + np.random.default_rng(0).normal(0, 2, x.shape).astype("float32")
    models = {}
    for trial, rate in {1: 1e-5, 2: 0.1, 3: 0.12, 10: 0.08}.items():
        keras.utils.set_random_seed(trial)
        stack = [keras.Input((6,)), layers.Dense(3, "softmax")]
        options = {"rate": rate, "stop": trial != 3, "n_pairs": 0}
        data = {"x": x, "y": y}
        run = fit_model(root / f"trial_{trial}", stack, SPARSE, ["accuracy"], data, **options)
        models[f"trial_{trial}/train"] = run.model
        reports[f"trial_{trial}/train"] = run.callback.report()
    fit(root / "trial_0", 2, [GOOD], n_pairs=0)
    shutil.copytree(root / "trial_0", root / LONG_RUN)
    options = {"n_pairs": 0, "verbose": False}
    return {metric: compare(models, x, y, metric=metric, **options) for metric in (None, "loss")}


def write_validated_sweep(root, reports):
    """Returns what `compare` says of trials with no folds. The first is short, and the worst."""
    x, y = blobs(300, 6, 3, seed=1)
    x = x + np.random.default_rng(1).normal(0, 2, x.shape).astype("float32")
    held_out = x[200:], y[200:]
    models = {}
    for name, (rate, epochs) in {"a": (1e-5, 2), "b": (0.3, 6), "c": (0.2, 9)}.items():
        options = {"rate": rate, "epochs": epochs, "folds": 0}
        run = fit_blobs(root / f"validated_{name}", x[:200], y[:200], held_out, **options)
        models[f"validated_{name}/train"] = run.model
        reports[f"validated_{name}/train"] = run.callback.report()
    return compare(models, validation_data=held_out, n_pairs=0, verbose=False)
