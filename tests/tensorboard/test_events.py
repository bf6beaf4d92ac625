"""Event files in a remote folder."""

import pytest

from keras_dbc.backends.keras_internals import files
from keras_dbc.tensorboard.writing.events import claim_new_run

pytestmark = pytest.mark.any_backend


def test_fits_that_begin_together_in_a_bucket_get_a_run_each(tmp_path, monkeypatch):
    remote = f"ram://bucket/{tmp_path.name}"
    monkeypatch.setattr(files, "exists", lambda _: False)  # each looked before the others wrote
    assert [claim_new_run(remote)[0] for _ in range(3)] == ["", "_2", "_3"]
