"""Each example runs, at a small size."""

import runpy
import sys

import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.helpers import only_on, read_events

pytestmark = [only_on("torch"), pytest.mark.filterwarnings("ignore::keras_dbc.DBCWarning")]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_module(f"examples.{name}", run_name="__main__")
        plt.close("all")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for part in ("train", "validation"):
        for label, name in enumerate(("cats", "dogs")):
            (folder := tmp_path / part / name).mkdir(parents=True)
            for index in range(32):
                image = rng.integers(60, size=(24, 24, 3)) + 190 * np.eye(3)[label]
                keras.utils.save_img(folder / f"{index}.png", image, scale=False)
    return tmp_path


def test_quickstart(run, tmp_path):
    assert "--logdir output/quickstart/logs" in run("quickstart")
    assert (tmp_path / "output/quickstart/curves.png").exists()
    assert len(read_events(tmp_path / "output/quickstart/logs/train")["epoch_dbc"]) > 10


def test_tables_and_text(run):
    assert "Test accuracy: kept epoch" in run("noisy_labels", "--epochs", 2)
    assert "After pooling:    LocalDBC(mean=0." in run("text_classifier", "--epochs", 4)
    assert "927 parameters: global DBC 0." in run("paper_blobs", "--epochs", 3)
    assert "32,001" in run("paper_breast_cancer", "--seeds", 1, "--epochs", 3)


def test_photos(run, photos):
    assert "gallery.png" in run("photo_folder", photos / "train", "--size", 16, "--epochs", 15)
    small = ("--size", 24, "--width", 0.25, "--pairs", 4, "--epochs", 20)
    assert "A smaller run than the paper's" in run("paper_cats_dogs", photos, *small)
