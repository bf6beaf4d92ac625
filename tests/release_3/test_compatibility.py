"""What release 3 stored still opens whole, with its verdicts."""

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
from tests.release_3 import programs
from tests.release_3.write_fixtures import STORED

pytestmark = pytest.mark.any_backend
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def away_from_the_stored_logs(tmp_path_factory, monkeypatch):
    """The pickled callbacks write to a relative `log_dir`."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def as_json(value):
    return json.loads(json.dumps(attributes(value), default=attributes))


@pytest.mark.parametrize("name", EXPECTED["attributes"])
def test_pickles_open_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    for copy in (value, pickle.loads(pickle.dumps(value))):
        assert_holds(as_json(copy), without(GONE_ATTRIBUTES, EXPECTED["attributes"][name]))
        assert str(copy)


@pytest.mark.parametrize("name", EXPECTED["reports"])
def test_a_fitted_callback_gives_the_same_report(name):
    pair = unpickled("fitted")[name]
    for callback, stopper in (pair, pickle.loads(pickle.dumps(pair))):
        report = callback.report()  # It is made on loading, and so in today's format.
        expected = EXPECTED["reports"][name] | {"format_version": report.format_version}
        assert_holds(as_json(report), expected)
        assert (stopper and stopper.reason) == EXPECTED["reasons"][name]


def test_unpickled_callbacks_train_again_with_their_options_rows_and_groups():
    callback, _ = unpickled("fitted")["grouped"]
    old = callback.results
    programs.fit(callback, y=programs.Y[::-1])  # it measures its own rows, not these
    assert [result.epoch for result in callback.results] == [0, 2, 4, 5]
    assert [r.risk for r in callback.results] == pytest.approx([r.risk for r in old], abs=1e-5)
    result = measured_in_fit(frozen(curved()), *blobs(), callback=unpickled("unused")[0])
    assert_twins(result, dbc_and_risk(curved(), *blobs(), **SMALL, layer="hidden"))


def test_an_unpickled_callback_continues_its_history():
    callback, _ = unpickled("fitted")["level"]
    model = programs.fit(script=[programs.GOOD], epochs=1).model
    model.fit(programs.IMAGES, programs.Y, initial_epoch=6, epochs=7, callbacks=[callback])
    assert list(callback.report().curves["dbc_risk"]) == list(range(7))


def test_a_backup_resumes_as_it_did_in_release_3(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    callbacks = programs.backup_callbacks(tmp_path)
    history = programs.fit(*callbacks, epochs=9)
    expected, report = EXPECTED["resumed"]["report"], as_json(callbacks[0].report())
    assert history.epoch[0] == 4
    assert [[s.best_epoch, s.stopped_epoch] for s in callbacks[1:3]] == EXPECTED["resumed"][
        "stoppers"
    ]
    np.testing.assert_allclose(history.model.get_weights()[1], programs.B, rtol=1e-6)
    for field in ("status", "sentence", "best_epoch", "confusions"):
        assert report[field] == expected[field]
    # The later risks are the same only on the backup's own draw of augmented rows.
    assert report["curves"]["dbc_risk"] == pytest.approx(expected["curves"]["dbc_risk"], abs=1e-5)


def test_event_files_give_the_same_answers():
    assert_same_answers(STORED / "logs", EXPECTED["answers"])
