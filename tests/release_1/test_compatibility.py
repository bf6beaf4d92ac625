"""What release 1 stored still opens whole, with its verdicts."""

import json
import pickle
import shutil

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.release_1 import programs, server
from tests.release_1.write_fixtures import STORED

pytestmark = pytest.mark.any_backend
EXPECTED = json.loads((STORED / "expected.json").read_text())
OPTIONS = {"n_pairs": 9, "n_neighbors": 3}
# Now private options, which show when a callback trains again, and a counter of no use to users.
GONE_ATTRIBUTES = {"n_pairs", "n_neighbors", "seed", "wait"}
# What the server sent, and the page never read.
GONE_FIELDS = {"status", "kept_by", "clear_rise", "dbc_valid", "dbc_risk_disputed"}
# Advice is of today's options, and no file holds it.
REWORDED = {
    "Pass both models to compare(), or give both DBCCallback(shared=True).": (
        "Pass both models to compare()."
    ),
    "Only held-out rows can rank runs. Train with DBCCallback(folds=5).": (
        "Only held-out rows rank runs. Train with DBCCallback(folds=5) or validation data."
    ),
}


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def assert_holds(found, expected, where=""):
    """`found` has all of `expected`, and perhaps more keys."""
    if isinstance(expected, dict):
        for key, value in without(["newest_format"], expected).items():  # which no file holds
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        for item, value in zip(found, expected, strict=True):
            assert_holds(item, value, where)
    elif isinstance(expected, str) and where.endswith("/remedy"):
        for old, new in REWORDED.items():
            expected = expected.replace(old, new)
        assert found == expected, where
    else:
        assert found == pytest.approx(expected, nan_ok=True), where


def without(names, values):
    return {name: value for name, value in values.items() if name not in names}


def assert_same_answers(folder, answers, skipped=()):
    routes = server.plugin_routes(folder)
    for request, expected in answers.items():
        if request == "/runs":
            expected = [
                {"headline": run["status"]}
                | without({*GONE_FIELDS, *skipped}, run)
                | {"curves": without(GONE_FIELDS, run["curves"])}
                for run in expected
            ]
        if not request.startswith("/compare"):
            assert_holds(server.answer(routes, request), expected, request)


@pytest.mark.parametrize("name", EXPECTED["attributes"])
def test_pickles_open_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    for copy in (value, pickle.loads(pickle.dumps(value))):
        assert_holds(
            programs.attributes(copy), without(GONE_ATTRIBUTES, EXPECTED["attributes"][name])
        )
        assert str(copy)


def test_unpickled_callbacks_train_again():
    callback, stopper, theirs = map(unpickled, ("DBCCallback", "DBCEarlyStopping", "EarlyStopping"))
    assert theirs.best == pytest.approx(np.nanmin(EXPECTED["history"]["dbc"]))
    old = callback.results[-1]
    programs.fit(theirs, callback, stopper, epochs=5)
    assert [result.epoch for result in callback.results] == [0, 2, 4]
    np.testing.assert_array_equal(callback.results[-1].neighbors, old.neighbors)
    assert stopper.best_epoch is not None


def test_a_backup_resumes_with_its_best_epoch(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    stoppers = DBCEarlyStopping(), DBCEarlyStopping("loss")
    stored = [dict(np.load(tmp_path / f"dbc_best_{key}_min.npz")) for key in ("dbc_risk", "loss")]
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    programs.fit(DBCCallback(**OPTIONS), *stoppers, backup, epochs=3)
    for stopper, best in zip(stoppers, stored, strict=True):
        assert (stopper.best_epoch, stopper.best) == (best["epoch"], best["value"])
        np.testing.assert_array_equal(stopper.best_weights[0], best["arr_0"])


def test_event_files_give_the_same_answers():
    # Release 1 worded its verdicts in another way.
    assert_same_answers(STORED / "logs", EXPECTED["answers"], skipped=["sentence"])
