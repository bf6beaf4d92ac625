"""What release 2 stored still opens whole, with its verdicts."""

import json
import pickle
import shutil

import numpy as np
import pytest

from tests.helpers import SMALL, assert_twins, blobs, curved, dbc_and_risk, frozen, measured_in_fit
from tests.release_1.programs import attributes
from tests.release_1.test_compatibility import (
    GONE_ATTRIBUTES,
    assert_holds,
    assert_same_answers,
    without,
)
from tests.release_2 import programs
from tests.release_2.write_fixtures import STORED, backup_callbacks

pytestmark = pytest.mark.any_backend
EXPECTED = json.loads((STORED / "expected.json").read_text())


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def as_json(value):
    return json.loads(json.dumps(attributes(value), default=str))


@pytest.mark.parametrize("name", EXPECTED["attributes"])
def test_pickles_open_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    for copy in (value, pickle.loads(pickle.dumps(value))):
        assert_holds(as_json(copy), without(GONE_ATTRIBUTES, EXPECTED["attributes"][name]))
        assert str(copy)


def test_an_unpickled_callback_gives_the_same_report():
    report = unpickled("DBCCallback").report()  # which is made now, in the newest format
    expected = EXPECTED["attributes"]["Report"] | {"format_version": report.format_version}
    assert_holds(as_json(report), expected)


def test_unpickled_callbacks_train_again():
    callback, stopper = unpickled("DBCCallback"), unpickled("DBCEarlyStopping")
    programs.fit(callback, stopper, epochs=2)
    assert callback.results[-1].stand_ins == ("augmented rows",)
    assert (stopper.best_epoch, stopper.patience) == (1, 9)
    result = measured_in_fit(frozen(curved()), *blobs(), callback=unpickled("unused")[0])
    assert_twins(result, dbc_and_risk(curved(), *blobs(), **SMALL, layer="hidden"))


def test_a_backup_resumes_as_the_unbroken_run_went_on(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    callbacks = backup_callbacks(tmp_path)
    history = programs.fit(*callbacks, epochs=9)
    assert history.epoch[0] == 4
    assert [[s.best_epoch, s.stopped_epoch] for s in callbacks[1:3]] == EXPECTED["unbroken"]
    np.testing.assert_allclose(history.model.get_weights()[1], programs.B, rtol=1e-6)
    # Risk has a new formula, so of the earlier epochs it has those whose weights were held.
    assert sorted(callbacks[0].report().curves["dbc_risk"]) == [0, 1, *history.epoch]


def test_event_files_give_the_same_answers():
    assert_same_answers(STORED / "logs", EXPECTED["answers"])
