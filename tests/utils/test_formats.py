"""Whatever is stored has a version, and a newer one is refused by name."""

import pickle
import shutil

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, Report, SuspectLabels
from keras_dbc.callbacks import base
from tests.release_1 import programs
from tests.release_1.test_compatibility import EXPECTED, OPTIONS, STORED, unpickled

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("name", [*EXPECTED["attributes"], "Report", "SuspectLabels"])
def test_a_newer_pickle_is_refused(name, monkeypatch):
    new = {
        "Report": Report("failed", "", None, [], [], None, (), {}),
        "SuspectLabels": SuspectLabels(*np.zeros((4, 1))),
    }
    value = new[name] if name in new else unpickled(name)
    with monkeypatch.context() as newer:
        newer.setattr(base, "_FORMAT_VERSION", 9)
        vars(value)["format_version"] = 9
        stored = pickle.dumps(value)
    with pytest.raises(ValueError, match=f"This {name} is in format 9.*Upgrade keras_dbc"):
        pickle.loads(stored)


def resume(folder):
    callback, stopper = DBCCallback(**OPTIONS), DBCEarlyStopping()
    programs.fit(callback, stopper, keras.callbacks.BackupAndRestore(folder), epochs=4)
    return callback.report().curves["dbc_risk"]


def test_a_newer_backup_is_refused(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    np.savez(tmp_path / "dbc_best_dbc_risk_min.npz", version=9)
    with pytest.warns(DBCWarning, match="in format 9"):
        assert list(resume(tmp_path)) == [3]


def test_an_older_backups_weights_are_measured_again(tmp_path):
    shutil.copytree(STORED / "backup", tmp_path, dirs_exist_ok=True)
    old = dict(np.load(tmp_path / "dbc_best_dbc_risk_min.npz"))
    risks = resume(tmp_path)
    assert risks[int(old["epoch"])] == pytest.approx(risks[3], abs=0.003)
    assert abs(old["value"] - risks[3]) > 0.006  # so the old value would not have compared
