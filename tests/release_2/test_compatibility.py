"""What release 2 stored still opens, and what it offered is still there."""

import json
import pickle
import shutil

import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, local_dbc
from tests.helpers import SMALL, assert_twins, blobs, curved, frozen, measured_in_fit, read_events
from tests.release_1 import server
from tests.release_1.programs import attributes
from tests.release_1.test_compatibility import assert_holds, assert_takes_the_same_calls
from tests.release_2 import programs
from tests.release_2.write_fixtures import STORED, backup_callbacks

EXPECTED = json.loads((STORED / "expected.json").read_text())


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def as_json(value):
    return json.loads(json.dumps(attributes(value), default=str))


@pytest.mark.any_backend
@pytest.mark.parametrize("name", EXPECTED["attributes"])
def test_pickles_open_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    for copy in (value, pickle.loads(pickle.dumps(value))):
        assert_holds(as_json(copy), EXPECTED["attributes"][name])
        assert str(copy)


@pytest.mark.any_backend
def test_an_unpickled_callback_gives_the_same_report():
    report = unpickled("DBCCallback").report()  # which is made now, in the newest format
    expected = EXPECTED["attributes"]["Report"] | {"format_version": report.format_version}
    assert_holds(as_json(report), expected)


@pytest.mark.any_backend
def test_unpickled_callbacks_train_again():
    callback, stopper = unpickled("DBCCallback"), unpickled("DBCEarlyStopping")
    programs.fit(callback, stopper, epochs=2)
    assert callback.results[-1].stand_ins == ("augmented rows",)
    assert (stopper.best_epoch, stopper.patience) == (1, 9)
    result = measured_in_fit(frozen(curved()), *blobs(), callback=unpickled("unused")[0])
    assert_twins(result, local_dbc(curved(), *blobs(), **SMALL, layer="hidden"))


def test_a_backup_resumes_as_the_unbroken_run_went_on(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    callbacks = backup_callbacks(tmp_path)
    history = programs.fit(*callbacks, epochs=9)
    assert history.epoch[0] == 4
    assert [[s.best_epoch, s.stopped_epoch] for s in callbacks[1:3]] == EXPECTED["unbroken"]
    np.testing.assert_allclose(history.model.get_weights()[1], programs.B, rtol=1e-6)
    # Risk has a new formula, so of the earlier epochs it has those whose weights were held.
    assert sorted(callbacks[0].report().curves["dbc_risk"]) == [0, 1, *history.epoch]


@pytest.mark.any_backend
def test_event_files_give_the_same_answers_on_every_route():
    routes = server.plugin_routes(STORED / "logs")
    assert set(EXPECTED["routes"]) <= set(routes)
    for request, expected in EXPECTED["answers"].items():
        assert_holds(server.answer(routes, request), expected, request)


@pytest.mark.any_backend
def test_every_signature_still_takes_the_same_calls():
    assert_takes_the_same_calls(EXPECTED["signatures"])


@pytest.mark.any_backend
def test_every_key_tag_field_and_attribute_is_still_written(tmp_path):
    callbacks = DBCCallback(**SMALL, log_dir=tmp_path), DBCEarlyStopping()
    assert set(EXPECTED["history"]) <= set(programs.fit(*callbacks, validation_split=0.25).history)
    for run in ("train", "validation"):
        assert set(read_events(STORED / "logs" / run)) <= set(read_events(tmp_path / run))
    routes = server.plugin_routes(tmp_path)
    assert set(EXPECTED["answers"]["/runs"][0]) <= set(server.answer(routes, "/runs")[0])
    for request in ("/run?run=train", "/epoch?run=train&epoch=3"):
        assert set(EXPECTED["answers"][request]) <= set(server.answer(routes, request))
    for value in (*callbacks, callbacks[0].results[0], callbacks[0].report()):
        assert set(EXPECTED["attributes"][type(value).__name__]) <= set(dir(value))


@pytest.mark.parametrize("case", programs.CASES)
def test_the_same_seed_gives_the_same_dbc_and_bend(case):
    for way, values in programs.scores(case).items():
        expected = EXPECTED["scores"][case][way] | {"dbc_risk": values["dbc_risk"]}
        assert values == pytest.approx(expected, abs=2e-6)
        assert 0 < values["dbc_risk"] < 1
