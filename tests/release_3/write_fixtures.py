"""Writes `stored/`. Run it only with release 3 (commit d88beee) and the oldest supported Keras.

Copy this folder into a checkout of that commit, and run `python -m tests.release_3.write_fixtures`.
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
from tests.helpers import SMALL, blobs, curved, linear, mlp
from tests.release_1 import server
from tests.release_1.programs import attributes
from tests.release_2.programs import CASES, scores
from tests.release_3 import programs
from tests.release_3.programs import DIVERGED, FAIR, GOOD, IMAGES, PATIENTS, POOR, Y

STORED = Path(__file__).with_name("stored")
REQUESTS = [
    "/runs",
    "/run?run=kept/train",
    "/epoch?run=kept/train&epoch=1",
    "/epoch?run=kept/train&epoch=4",
    "/against?run=kept/train",
]


def fitted_callbacks():
    """{name: (callback, stopper or None)}, with a run in each state."""
    shuffled = np.random.default_rng(0).permutation(Y)
    runs = {
        "kept": ({"class_names": ["a", "b", "c"]}, {"patience": 9}, {}),
        "grouped": ({"x": IMAGES, "y": Y, "groups": PATIENTS, "every": 2}, None, {}),
        "validated": ({"layer": "flat"}, {"monitor": "val_loss"}, {"validation_split": 0.2}),
        "min_delta": ({"n_pairs": 0}, {"min_delta": 0.9}, {}),
        "on_dbc": ({}, {"monitor": "dbc"}, {}),
        "improving": ({"n_pairs": 0}, {}, {"script": [POOR, FAIR], "epochs": 2}),
        "level": ({"pictures": False}, {}, {"script": [GOOD]}),
        "diverged": ({}, {}, {"script": [GOOD, GOOD, DIVERGED], "epochs": 4}),
        "blind": ({"n_pairs": 0}, {}, {"y": shuffled, "epochs": 2}),
    }
    fitted = {}
    folder = STORED.relative_to(Path.cwd()) / "logs"
    for name, (options, stopping, fit_options) in runs.items():
        callback = DBCCallback(**SMALL | options, log_dir=folder / name)
        stopper = None if stopping is None else DBCEarlyStopping(**stopping)
        programs.fit(*filter(None, [callback, stopper]), **fit_options)
        fitted[name] = callback, stopper
    x, y = blobs(200, 10)
    y[:50] = 1 - y[:50]
    fitted["table"] = DBCCallback(n_pairs=0, every=10, log_dir=folder / "table"), None
    mlp(10, rate=0.01).fit(x, y, epochs=61, callbacks=[fitted["table"][0]], verbose=0)
    return fitted


def random_verdicts():
    """Curves of every shape, each with what release 3's rule made of it."""
    from keras_dbc.stopping.history import Basis, History, Point, Rule
    from keras_dbc.stopping.verdict import judge

    rng = np.random.default_rng(0)
    cases = []
    for _ in range(120):
        n_epochs = int(rng.integers(1, 14))
        steps = rng.normal(size=(n_epochs, 2)) * rng.choice([0.003, 0.015, 0.06], 2)
        curves = np.add([0.3, rng.uniform(0.1, 0.45)], steps.cumsum(axis=0)).round(3)
        points = [[*pair, 0.0, False] for pair in curves.tolist()]
        if rng.random() < 0.15:
            points[-1] = [np.nan, np.nan, 0.0, bool(rng.random() < 0.5)]
        name = str(rng.choice(["evidence", "best value"], p=[0.7, 0.3]))
        min_delta = 0.01 * (name != "evidence")
        rule = [name, "dbc_risk", "min", min_delta, None, int(rng.choice([0, 0, 2]))]
        basis = ["", None, 0.4, 0.01, bool(rng.random() < 0.95), 0.03, 0.002]
        history = History(Basis(*basis), Rule(*rule))
        for epoch, point in enumerate(points):
            history = history.with_point(epoch, Point(*point))
        verdict = judge(history)[:3]
        cases.append({"basis": basis, "rule": rule, "points": points, "verdict": verdict})
    return cases


def main():
    assert keras_dbc.__version__ == "0.3.0"
    STORED.mkdir()
    x, y = blobs()
    fitted = fitted_callbacks()
    objects = {
        "LocalDBC": keras_dbc.local_dbc(curved(), x, y, **SMALL),
        "GlobalDBC": keras_dbc.global_dbc(curved(), x, y, n_pairs=12),
        "Comparison": keras_dbc.compare({"a": linear(), "b": curved()}, x, y, **SMALL),
        "DecisionRule": keras_dbc.decision_rule(linear(), x=x),
        "SuspectLabels": keras_dbc.suspect_labels(linear(), x, y, n=5),
        "Assessment": keras_dbc.assess(linear(), x, y),
        "Report": fitted["kept"][0].report(),
        "DBCCallback": fitted["kept"][0],
        "DBCEarlyStopping": fitted["kept"][1],
    }
    unused = DBCCallback(**SMALL, layer=curved().get_layer("hidden")), DBCEarlyStopping()
    for name, value in {**objects, "fitted": fitted, "unused": unused}.items():
        (STORED / f"{name}.pickle").write_bytes(pickle.dumps(value))

    crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (4 - epoch))
    with contextlib.suppress(ZeroDivisionError):
        programs.fit(*programs.backup_callbacks(STORED / "backup"), crash)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(STORED / "backup", f"{folder}/backup")
        resumed = programs.backup_callbacks(f"{folder}/backup")
        programs.fit(*resumed, epochs=9)

    routes = server.plugin_routes(STORED / "logs")
    expected = {
        "attributes": {name: attributes(value) for name, value in objects.items()},
        "reports": {name: attributes(pair[0].report()) for name, pair in fitted.items()},
        "reasons": {name: pair[1] and pair[1].reason for name, pair in fitted.items()},
        "answers": {request: server.answer(routes, request) for request in REQUESTS},
        "resumed": {
            "report": attributes(resumed[0].report()),
            "stoppers": [[s.best_epoch, s.stopped_epoch] for s in resumed[1:3]],
        },
        "verdicts": random_verdicts(),
        "scores": {case: scores(case) for case in CASES},
    }
    (STORED / "expected.json").write_text(json.dumps(expected, default=attributes))


if __name__ == "__main__":
    main()
