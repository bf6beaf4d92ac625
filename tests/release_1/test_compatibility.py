"""What release 1 stored still opens, and what it offered is still there."""

import json
import pickle
import shutil

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import read_events
from tests.release_1 import programs, server
from tests.release_1.write_fixtures import STORED

EXPECTED = json.loads((STORED / "expected.json").read_text())
OPTIONS = {"n_pairs": 9, "n_neighbors": 3}
CHANGED_DEFAULTS = {("DBCCallback", "layer")}  # "auto" is None for a model with no backbone


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def assert_holds(found, expected, where=""):
    """`found` has all of `expected`, and perhaps more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        for item, value in zip(found, expected, strict=True):
            assert_holds(item, value, where)
    else:
        assert found == pytest.approx(expected, nan_ok=True), where


@pytest.mark.parametrize("name", EXPECTED["attributes"])
def test_pickles_open_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    for copy in (value, pickle.loads(pickle.dumps(value))):
        assert_holds(programs.attributes(copy), EXPECTED["attributes"][name])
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
    stored = [dict(np.load(tmp_path / f"dbc_best_{s.monitor}_min.npz")) for s in stoppers]
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    programs.fit(DBCCallback(**OPTIONS), *stoppers, backup, epochs=3)
    for stopper, best in zip(stoppers, stored, strict=True):
        assert (stopper.best_epoch, stopper.best) == (best["epoch"], best["value"])
        np.testing.assert_array_equal(stopper.best_weights[0], best["arr_0"])


def test_event_files_give_the_same_answers_on_every_route():
    routes = server.plugin_routes(STORED / "logs")
    assert set(EXPECTED["routes"]) <= set(routes)
    for request, expected in EXPECTED["answers"].items():
        found = server.answer(routes, request)
        if request == "/runs":  # the verdict's wording may improve
            assert found[0]["sentence"]
            expected = [{k: v for k, v in run.items() if k != "sentence"} for run in expected]
        assert_holds(found, expected, request)


def assert_takes_the_same_calls(signatures, changed_defaults=()):
    current = programs.signatures()
    for name, old in signatures.items():
        new = {parameter: (kind, default) for parameter, kind, default in current[name]}
        positional = [parameter for parameter, kind, _ in old if kind != "KEYWORD_ONLY"]
        assert list(new)[: len(positional)] == positional, name
        for parameter, kind, default in old:
            new_kind, new_default = new.pop(parameter)
            assert new_kind == kind, (name, parameter)
            assert new_default == default or (name, parameter) in changed_defaults
        assert all("empty" not in default for _, default in new.values()), name


def test_every_signature_still_takes_the_same_calls():
    assert_takes_the_same_calls(EXPECTED["signatures"], CHANGED_DEFAULTS)


def test_every_key_tag_and_attribute_is_still_written(tmp_path):
    callbacks = DBCCallback(**OPTIONS, log_dir=tmp_path), DBCEarlyStopping()
    assert set(EXPECTED["history"]) <= set(programs.fit(*callbacks).history)
    assert set(read_events(STORED / "logs/train")) <= set(read_events(tmp_path / "train"))
    for value in (*callbacks, callbacks[0].results[0]):
        assert set(EXPECTED["attributes"][type(value).__name__]) <= set(dir(value))


def test_the_same_seed_gives_the_same_sets_and_scores():
    found = programs.sets_and_scores()
    with np.load(STORED / "sets_and_scores.npz") as stored:
        assert np.isfinite(stored["three classes scores"]).mean() > 0.5
        for name, expected in stored.items():
            np.testing.assert_allclose(found[name], expected, atol=1e-4, err_msg=name)
