"""Writes `stored/`. Run it only with release 1 (commit c402c75) and the oldest supported Keras.

Copy this folder into a checkout of that commit, and run `python -m tests.release_1.write_fixtures`.
"""

import contextlib
import json
import pickle
import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np

import keras_dbc
from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import SMALL, blobs, curved, linear
from tests.release_1 import programs, server

STORED = Path(__file__).with_name("stored")
REQUESTS = [
    "/runs",
    "/run?run=train",
    "/epoch?run=train&epoch=3",
    "/compare?run=train&epoch=5&run=train&epoch=2",
]


def main():
    assert keras_dbc.__version__ == "0.1.0"
    STORED.mkdir()
    x, y = blobs()
    options = {"n_pairs": 9, "n_neighbors": 3, "class_names": ["a", "b", "c"]}
    stopper, theirs = DBCEarlyStopping(patience=9), keras.callbacks.EarlyStopping("dbc", patience=9)
    history = programs.fit(DBCCallback(**options, log_dir=STORED / "logs"), stopper, theirs)
    images, labels = blobs(90, 64, 3)
    callback = DBCCallback(images.reshape(-1, 8, 8, 1), labels, **options, layer="flat", every=2)
    programs.fit(callback)
    objects = {
        "LocalDBC": keras_dbc.local_dbc(curved(), x, y, **SMALL),
        "GlobalDBC": keras_dbc.global_dbc(curved(), x, y, n_pairs=12),
        "Comparison": keras_dbc.compare({"a": linear(), "b": curved()}, x, y, **SMALL),
        "DecisionRule": keras_dbc.decision_rule(linear(), x=x),
        "DBCCallback": callback,
        "DBCEarlyStopping": stopper,
    }
    for name, value in {**objects, "EarlyStopping": theirs}.items():
        (STORED / f"{name}.pickle").write_bytes(pickle.dumps(value))

    crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (3 - epoch))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(ZeroDivisionError):
        stoppers = DBCEarlyStopping(), DBCEarlyStopping("loss")
        backup = keras.callbacks.BackupAndRestore(folder)
        try:
            programs.fit(DBCCallback(**options), *stoppers, backup, crash)
        finally:
            shutil.copytree(folder, STORED / "backup")

    routes = server.plugin_routes(STORED / "logs")
    expected = {
        "attributes": {name: programs.attributes(value) for name, value in objects.items()},
        "history": history.history,
        "routes": sorted(routes),
        "answers": {request: server.answer(routes, request) for request in REQUESTS},
    }
    (STORED / "expected.json").write_text(json.dumps(expected))
    np.savez_compressed(STORED / "sets_and_scores.npz", **programs.sets_and_scores())


if __name__ == "__main__":
    main()
