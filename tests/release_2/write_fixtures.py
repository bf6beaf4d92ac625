"""Writes `stored/`. Run it only with release 2 (commit 3bbc726) and the oldest supported Keras.

Copy this folder into a checkout of that commit, and run `python -m tests.release_2.write_fixtures`.
"""

import contextlib
import json
import pickle
import tempfile
from pathlib import Path

import keras

import keras_dbc
from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import SMALL, blobs, curved, linear
from tests.release_1 import server
from tests.release_1.programs import attributes
from tests.release_2 import programs

STORED = Path(__file__).with_name("stored")
REQUESTS = [
    "/runs",
    "/run?run=train",
    "/epoch?run=train&epoch=3",
    "/compare?run=train&epoch=1&run=train_2&epoch=2",
]


def backup_callbacks(folder):
    stoppers = [DBCEarlyStopping("loss", patience=5), DBCEarlyStopping()]
    return [DBCCallback(**SMALL), *stoppers, keras.callbacks.BackupAndRestore(folder)]


def main():
    assert keras_dbc.__version__ == "0.2.0"
    STORED.mkdir()
    x, y = blobs()
    options = {**SMALL, "class_names": ["a", "b", "c"]}
    stopper = DBCEarlyStopping(patience=9)
    history = programs.fit(
        DBCCallback(**options, log_dir=STORED / "logs"), stopper, validation_split=0.25
    )
    programs.fit(DBCCallback(**options, log_dir=STORED / "logs", every=2), validation_split=0.25)
    callback = DBCCallback(*blobs(n_classes=3), **options, augment=programs.halved, every=2)
    programs.fit(callback)
    objects = {
        "LocalDBC": keras_dbc.local_dbc(curved(), x, y, **SMALL),
        "GlobalDBC": keras_dbc.global_dbc(curved(), x, y, n_pairs=12),
        "Comparison": keras_dbc.compare({"a": linear(), "b": curved()}, x, y, **SMALL),
        "DecisionRule": keras_dbc.decision_rule(linear(), x=x),
        "SuspectLabels": keras_dbc.suspect_labels(linear(), x, y, n=5),
        "Report": callback.report(),
        "DBCCallback": callback,
        "DBCEarlyStopping": stopper,
    }
    unused = DBCCallback(**SMALL, layer=curved().get_layer("hidden")), DBCEarlyStopping()
    for name, value in {**objects, "unused": unused}.items():
        (STORED / f"{name}.pickle").write_bytes(pickle.dumps(value))

    crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (4 - epoch))
    with contextlib.suppress(ZeroDivisionError):
        programs.fit(*backup_callbacks(STORED / "backup"), crash)
    with tempfile.TemporaryDirectory() as folder:
        programs.fit(*(unbroken := backup_callbacks(f"{folder}/backup")), epochs=9)

    routes = server.plugin_routes(STORED / "logs")
    expected = {
        "attributes": {name: attributes(value) for name, value in objects.items()},
        "history": history.history,
        "routes": sorted(routes),
        "answers": {request: server.answer(routes, request) for request in REQUESTS},
        "unbroken": [[s.best_epoch, s.stopped_epoch] for s in unbroken[1:3]],
        "scores": {case: programs.scores(case) for case in programs.CASES},
    }
    (STORED / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
