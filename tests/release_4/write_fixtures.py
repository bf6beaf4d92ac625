"""Writes `stored/`. Run it only with release 4 (commit a9b837a) and the oldest supported Keras.

Copy this folder into a checkout of that commit, and run `python -m tests.release_4.write_fixtures`.
"""

import contextlib
import json
import pickle
import shutil
import tempfile
from pathlib import Path

import keras

import keras_dbc
from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import SMALL
from tests.release_1 import server
from tests.release_1.programs import attributes
from tests.release_4 import programs
from tests.release_4.programs import NUMBERS, X, Y, classifier, regressor

STORED = Path(__file__).with_name("stored")
REQUESTS = ["/runs", "/run?run=folds/train", "/against?run=folds/train"]


def fitted_callbacks():
    """{name: (callback, stopper)}, and the models."""
    runs = {
        "folds": (classifier(), {"class_names": ["no", "yes"]}, {}, {}),
        "slow": (classifier(0.002), {"log_rows": True}, {}, {}),
        "no_folds": (classifier(), {"folds": 0}, {}, {}),
        "validated": (classifier(), {}, {}, {"validation_split": 0.2}),
        "on_dbc": (classifier(), {"every": 2}, {"monitor": "dbc"}, {}),
        "on_cv_loss": (classifier(), {"n_pairs": 0}, {"monitor": "cv_loss"}, {}),
        "numbers": (regressor(), {}, {}, {"y": NUMBERS}),
    }
    fitted = {}
    folder = STORED.relative_to(Path.cwd()) / "logs"
    for name, (model, options, stopping, fit_options) in runs.items():
        callback = DBCCallback(**SMALL | options, log_dir=folder / name)
        fitted[name] = callback, DBCEarlyStopping(**stopping)
        programs.fit(model, *fitted[name], **fit_options)
    return fitted, {name: run[0] for name, run in runs.items()}


def write_backup():
    """What a fit that resumes from it gives."""
    crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (6 - epoch))
    with contextlib.suppress(ZeroDivisionError):
        programs.fit(classifier(), *programs.backup_callbacks(STORED / "backup"), crash)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(STORED / "backup", f"{folder}/backup")
        callback, stopper, backup = programs.backup_callbacks(f"{folder}/backup")
        history = programs.fit(classifier(), callback, stopper, backup)
    return {"history": history.history, "report": callback.report(), "best": stopper.best_epoch}


def main():
    assert keras_dbc.__version__ == "0.4.0"
    STORED.mkdir()
    fitted, models = fitted_callbacks()
    model = models["folds"]
    linear = keras.Sequential([keras.Input((12,)), keras.layers.Dense(2)])
    objects = {
        "LocalDBC": keras_dbc.local_dbc(model, X, Y, **SMALL),
        "GlobalDBC": keras_dbc.global_dbc(model, X, Y, n_pairs=12),
        "Comparison": keras_dbc.compare({"a": model, "b": models["slow"]}, X, Y, **SMALL),
        "DecisionRule": keras_dbc.decision_rule(linear, x=X),
        "SuspectLabels": keras_dbc.suspect_labels(model, X, Y, n=5),
        "Assessment": keras_dbc.assess(model, X, Y),
        "Report": fitted["folds"][0].report(),
        "DBCCallback": fitted["folds"][0],
        "DBCEarlyStopping": fitted["folds"][1],
    }
    unused = DBCCallback(**SMALL, folds=3), DBCEarlyStopping()
    for name, value in {**objects, "fitted": fitted, "unused": unused}.items():
        (STORED / f"{name}.pickle").write_bytes(pickle.dumps(value))

    kept = fitted["folds"][1].best_epoch
    requests = [*REQUESTS, f"/epoch?run=folds/train&epoch={kept}"]
    routes = server.plugin_routes(STORED / "logs")
    reopened = pickle.loads(pickle.dumps(fitted))
    expected = {
        "attributes": {name: attributes(value) for name, value in objects.items()},
        "printed": {name: str(objects[name]) for name in ("Comparison", "Assessment", "Report")},
        "threshold": objects["Assessment"].best_threshold(),
        "reports": {name: attributes(pair[0].report()) for name, pair in reopened.items()},
        "reasons": {name: stopper.reason for name, (_, stopper) in fitted.items()},
        "answers": {request: server.answer(routes, request) for request in requests},
        "resumed": write_backup(),
    }
    (STORED / "expected.json").write_text(json.dumps(expected, default=attributes))


if __name__ == "__main__":
    main()
