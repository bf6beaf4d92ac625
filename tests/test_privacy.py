"""Nothing that we write holds a row's content or a group's id, unless `log_rows` is on."""

import base64
import copy
import json
import pickle
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from tests.helpers import (
    SMALL,
    blobs,
    curved,
    frozen,
    measured_in_fit,
    only_on,
    read_events,
    trainable,
)
from tests.models.test_features import TEXTS
from tests.release_3 import programs
from tests.release_3.programs import GOOD, IMAGES, PATIENTS, Y

pytestmark = pytest.mark.any_backend


def everything_in(folder):
    """The bytes of all files, of the arrays in them, and of what they hold in base64."""
    parts = []
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        parts.append(path.read_bytes())
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                parts += [array.tobytes() for array in arrays.values()]
    stored = b"".join(parts)
    encoded = re.findall(rb'"((?:[A-Za-z0-9+/]{4}){8,}[A-Za-z0-9+/=]*)"', stored)
    return stored + b"".join(base64.b64decode(text + b"==") for text in encoded)


def n_rows_in(stored, images):
    """As floats or as thumbnails, whose brightness may be scaled in any way."""
    flat = images.reshape(len(images), -1)
    as_floats = sum(any(r.astype(t).tobytes() in stored for t in ("f4", "f8")) for r in flat)
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(stored, "u1"), flat.shape[1])
    likeness = np.zeros(len(flat))
    for part in np.array_split(windows, 1 + len(windows) // 2**14):
        likeness = np.maximum(likeness, (_standard(part) @ _standard(flat).T).max(axis=0))
    return as_floats + int((likeness > 0.999).sum())


def _standard(rows):
    centred = rows.astype("float32") - rows.mean(axis=1, keepdims=True, dtype="float32")
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)


def store_all(folder, callback, fit):
    stopper = DBCEarlyStopping(verbose=0)
    backup = keras.callbacks.BackupAndRestore(folder / "backup", delete_checkpoint=False)
    fit(callback, stopper, backup)
    everything = callback, stopper, callback.results, callback.report()
    (folder / "all.pickle").write_bytes(pickle.dumps(everything))
    return everything_in(folder)


def mirrored(batch):
    return batch[:, ::-1]


@pytest.mark.parametrize("log_rows", [False, True])
def test_photos_their_variants_and_ids(log_rows, tmp_path):
    options = {"groups": PATIENTS, "augment": mirrored, "log_dir": tmp_path, "log_rows": log_rows}
    callback = DBCCallback(IMAGES, Y, **SMALL, **options)
    stored = store_all(tmp_path, callback, lambda *c: programs.fit(*c, script=[GOOD], epochs=2))
    assert (tmp_path / "backup/dbc_stand_ins.npz").exists()
    assert (n_rows_in(stored, IMAGES) > 0) == log_rows
    assert (n_rows_in(everything_in(tmp_path / "train"), IMAGES) > 0) == log_rows
    assert n_rows_in(stored, mirrored(IMAGES)) == 0
    assert not any("patient".encode(code) in stored for code in ("utf-8", "utf-32-le"))


@only_on("tensorflow")
@pytest.mark.parametrize("log_rows", [False, True])
def test_texts(log_rows, tmp_path):
    texts = np.array([f"secret{row} {text}" for row, text in enumerate(TEXTS)], object)
    y = np.arange(len(texts)) % 2
    y[:4] = 1 - y[:4]
    words = layers.TextVectorization(output_mode="multi_hot")
    words.adapt(TEXTS)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((), dtype="string"), words, layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    callback = DBCCallback(n_pairs=0, log_dir=tmp_path, log_rows=log_rows)
    stored = store_all(tmp_path, callback, lambda *c: model.fit(texts, y, epochs=2, callbacks=c))
    assert (b"secret" in stored) == log_rows
    assert b'"row":0,' in stored


@pytest.mark.parametrize("folds", [0, 5])
@pytest.mark.parametrize("log_rows", [False, True])
def test_hashes_of_rows_and_the_labels_of_suspects(log_rows, folds, tmp_path):
    x, y = blobs()
    y[:4] = 1 - y[:4]
    validation = None if folds else (blobs(seed=1)[0], y)
    for name, rows in {"a": slice(None), "reversed": slice(None, None, -1)}.items():
        callback = DBCCallback(n_pairs=0, folds=folds, log_dir=tmp_path / name, log_rows=log_rows)
        options = {"validation_data": validation, "callbacks": [callback], "verbose": 0}
        trainable().fit(x[rows], y[rows], epochs=3, **options)

    def record(name, tag):
        by_step = read_events(tmp_path / name / "train")[tag]
        return json.loads(by_step[max(by_step)].item())

    run = record("a", "dbc/run")
    assert run["data"] == record("reversed", "dbc/run")["data"]
    assert (len(run["sketch"]), len(run["input_sketch"])) == (32 * log_rows,) * 2
    suspects = record("a", f"dbc/epoch/{record('a', 'dbc/kept')['epoch']}")["suspects"]
    assert {suspect["row"] for suspect in suspects} >= {0, 1, 2}
    for suspect in suspects:
        label = y[suspect["row"]]
        expected = (label, 1 - label) if log_rows else (None, None)
        assert (suspect["given"], suspect["suggested"]) == expected


def test_a_copy_keeps_its_rows_and_a_pickle_says_that_it_did_not():
    own, others = blobs(seed=1), blobs()
    model = frozen(curved())

    def risk(callback):
        return measured_in_fit(model, *others, callback=callback).risk

    callback = DBCCallback(*own, n_pairs=0)
    with_rows = pickle.loads(pickle.dumps(DBCCallback(*own, n_pairs=0, log_rows=True)))
    assert risk(copy.deepcopy(callback)) == risk(copy.copy(callback)) == risk(with_rows)
    with pytest.warns(DBCWarning, match="only with log_rows=True"):
        assert risk(pickle.loads(pickle.dumps(callback))) == risk(DBCCallback(n_pairs=0))
    with pytest.raises(ValueError, match="its `groups` are for those samples"):
        risk(pickle.loads(pickle.dumps(DBCCallback(*own, groups=np.arange(120) // 3))))
