"""Which epochs get pictures, and what is in them."""

import json

import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.results.findings import Findings
from tests.helpers import NO_SCORE, blobs, frozen, linear, only_on, read_events, trainable
from tests.tensorboard.runs import GOOD, MISPLACED, POOR, fit, fit_photos, six_wrong

pytestmark = [pytest.mark.no_folds, pytest.mark.filterwarnings(NO_SCORE)]


def details(folder):
    found = read_events(folder / "train")
    records = (steps for tag, steps in found.items() if tag.startswith("dbc/epoch/"))
    return {step: json.loads(value.item()) for steps in records for step, value in steps.items()}


@pytest.mark.any_backend
@pytest.mark.parametrize("stop", [(), None])
def test_pictures_are_for_a_few_epochs_and_the_best_has_its_own_weights(tmp_path, stop):
    run = fit(tmp_path, 11, [POOR] * 5 + [GOOD, POOR], stop)
    found = details(tmp_path)
    drawn = {epoch: detail["drawn_at"] for epoch, detail in found.items() if "drawn_at" in detail}
    assert run.callback.report().best_epoch == 5
    assert drawn == {epoch: epoch for epoch in (0, 1, 3, 5, 7, 10)}
    assert all(found[epoch]["exhibits_at"] in drawn for epoch in range(11))
    assert found[5]["suspects"] == []
    final = POOR if stop is None else GOOD
    np.testing.assert_allclose(run.model.get_weights()[1], final[1], rtol=1e-6)


@pytest.mark.any_backend
@pytest.mark.parametrize("seed", range(3))
def test_a_pair_is_pictured_by_prediction_whatever_the_labels(tmp_path, seed):
    x, y = blobs(300, 8, 5, seed)
    y[::3] = np.random.default_rng(seed).permutation(y[::3])
    callbacks = [DBCCallback(log_dir=tmp_path, n_neighbors=3), DBCEarlyStopping(verbose=0)]
    trainable(8, 5, seed=seed).fit(x, y, epochs=4, callbacks=callbacks, verbose=0)
    for detail in details(tmp_path).values():
        plane = detail.get("plane")
        if plane and "set" in plane:
            assert plane["at_rows"] == plane["labels"]
    confusions = [c for detail in details(tmp_path).values() for c in detail.get("confusions", [])]
    assert len(confusions) >= 9
    for confusion in confusions:
        first, second = confusion["pair"]
        plane = confusion["plane"]
        if plane:
            assert plane["at_rows"][:2] == [first, second]
            assert {first, second} <= set(np.ravel(plane["classes"]))
        else:
            assert confusion["unpredicted"] in (first, second)


@pytest.mark.any_backend
@pytest.mark.parametrize("log_rows", [False, True])
def test_the_folds_suspects_from_a_folder_have_file_names_only_with_log_rows(tmp_path, log_rows):
    run = fit_photos(tmp_path, folds=3, log_rows=log_rows)
    assert run.callback.report().class_names == ["green", "red"]
    suspects = details(tmp_path)[run.kept]["suspects"]
    expected = set(MISPLACED) if log_rows else {None}
    assert {suspect.get("file") for suspect in suspects} == expected


@only_on("torch")
def test_a_shuffled_loader_of_a_folder_gives_class_and_file_names(tmp_path):
    import torch

    x, y = blobs(90, 6, 3)
    y = six_wrong(y)
    folder = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    folder.classes = ["ant", "bee", "cat"]
    folder.samples = [
        (f"/data/{folder.classes[label]}/{i}.png", label) for i, label in enumerate(y)
    ]
    loader = torch.utils.data.DataLoader(folder, batch_size=30, shuffle=True)
    callback = DBCCallback(n_pairs=0, log_dir=tmp_path, log_rows=True)
    options = {"validation_data": loader, "shuffle": False, "verbose": 0}
    frozen(linear(6, 3)).fit(loader, callbacks=[callback], **options)
    assert callback.report().class_names == folder.classes
    files = {suspect["file"] for suspect in details(tmp_path)[0]["suspects"]}
    assert files == {path.removeprefix("/data/") for path, _ in folder.samples[:6]}


@pytest.mark.any_backend
def test_suspects_that_would_hold_up_the_end_of_a_fit_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(Findings, "suspects", lambda *_: pytest.fail("They were judged."))
    callback = DBCCallback(n_pairs=0, log_dir=tmp_path)
    trainable().fit(*blobs(5000), batch_size=500, epochs=2, verbose=0, callbacks=[callback])
    record = details(tmp_path)[callback.report().best_epoch]
    assert record["suspects"] == []
    assert "Call suspect_labels()" in record["no_suspects"]
