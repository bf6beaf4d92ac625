"""What release 4 stored still opens whole, with its verdicts."""

import json
import pickle
import re
import shutil

import pytest

from tests.release_1 import server
from tests.release_1.test_compatibility import assert_holds
from tests.release_3.test_compatibility import as_json
from tests.release_4 import programs
from tests.release_4.write_fixtures import STORED

pytestmark = pytest.mark.any_backend
EXPECTED = json.loads((STORED / "expected.json").read_text())


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def figures_in(text):
    """Stored sentences are among the attributes. The words around them are today's."""
    found = re.findall(r"(\d[\d.]*\d|\d)(%?)", text)
    return [round(float(digits) / (100 if percent else 1), 8) for digits, percent in found]


@pytest.mark.parametrize("name", EXPECTED["attributes"])
def test_pickles_open_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    for copy in (value, pickle.loads(pickle.dumps(value))):
        assert_holds(as_json(copy), EXPECTED["attributes"][name])
        if name in EXPECTED["printed"]:
            assert figures_in(str(copy)) == figures_in(EXPECTED["printed"][name])


def test_an_assessment_gives_the_same_threshold():
    assert unpickled("Assessment").best_threshold() == EXPECTED["threshold"]


@pytest.mark.parametrize("name", EXPECTED["reports"])
def test_a_fitted_callback_gives_the_same_report(name):
    pair = unpickled("fitted")[name]
    for callback, stopper in (pair, pickle.loads(pickle.dumps(pair))):
        assert_holds(as_json(callback.report()), EXPECTED["reports"][name])
        assert stopper.reason == EXPECTED["reasons"][name]


def test_unpickled_callbacks_train_with_their_options():
    callback, stopper = unpickled("unused")
    programs.fit(programs.classifier(), callback, stopper, epochs=2)
    assert callback.report().assessment.sentence.startswith("By 3 folds")
    assert callback.results[-1].neighbors.shape == (12, 5)
    assert stopper.best_epoch == callback.report().best_epoch is not None


def test_a_backup_resumes_with_its_folds_and_its_earlier_epochs(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    callback, stopper, backup = programs.backup_callbacks(tmp_path)
    history = programs.fit(programs.classifier(), callback, stopper, backup)
    expected = EXPECTED["resumed"]
    assert history.epoch[0] == 6
    for key in ("cv_loss", "cv_accuracy", "dbc_risk"):
        # Release 4 cut the folds' rows into batches of its own.
        tolerance = 0.03 if key.startswith("cv_") else 0.01
        assert history.history[key] == pytest.approx(expected["history"][key], rel=tolerance)
    report = callback.report()
    assert list(report.curves["cv_accuracy"]) == list(range(12))
    assert report.status == expected["report"]["status"]
    assert stopper.best_epoch == expected["best"] < 6


def test_event_files_give_the_same_answers():
    routes = server.plugin_routes(STORED / "logs")
    for request, expected in EXPECTED["answers"].items():
        assert_holds(server.answer(routes, request), expected, request)
