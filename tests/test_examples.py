"""Each example runs, at a small size."""

import re
import runpy
import sys

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from tests.helpers import only_on, read_events
from tests.models.test_features import TEXTS, X, Y
from tests.test_privacy import everything_in, n_rows_in

# The runs are too small and too short to fit well. Any other warning of ours fails the test.
UNDERTRAINED = "ignore:.*(DBC is NaN|Cannot tell which model|n_neighbors=\\d+ needs)"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.any_backend,
    pytest.mark.filterwarnings(UNDERTRAINED),
]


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
    output = run("quickstart")
    kept, last = map(float, re.search(r"([\d.]+)% at the kept epoch, ([\d.]+)%", output).groups())
    assert "Overfitting." in output and kept > last + 10
    assert len(output.splitlines()) < 40
    assert (tmp_path / "output/quickstart/curves.png").exists()
    assert len(read_events(tmp_path / "output/quickstart/logs/train")["epoch_dbc"]) == 40
    assert n_rows_in(everything_in(tmp_path / "output/quickstart/logs"), load_digits().images) == 0


@only_on("tensorflow")
def test_raw_text(run):
    pd.DataFrame({"text": TEXTS, "label": np.array(["a", "b"])[Y]}).to_csv("rows.csv")
    assert "Improving. held_out_error is" in run("raw_text", "rows.csv", "--epochs", 4)


@only_on("tensorflow")
def test_mixed_table(run):
    town = np.array(["Oslo", "Lima", None])[Y + np.arange(120) % 3 // 2]
    pd.DataFrame({"town": town, "age": 9 * X[:, 0] + 40, "label": Y}).to_csv(
        "rows.csv", index=False
    )
    assert "Keep epoch" in run("mixed_table", "rows.csv", "--epochs", 12)


def test_transfer_learning(run, photos):
    keras.utils.set_random_seed(0)
    stack = [keras.layers.Rescaling(1 / 32), keras.layers.Conv2D(16, 3, activation="relu")]
    keras.Sequential([keras.Input((16, 16, 3)), *stack], name="base").save("base.keras")
    output = run(
        "transfer_learning",
        photos / "train",
        "--backbone",
        "base.keras",
        "--size",
        16,
        "--epochs",
        4,
    )
    assert output.count("measuring after the frozen layer 'base'") == 1
    assert "Head: " in output and "Fine-tuning: " in output


@pytest.mark.parametrize("name", ["tune_keras_tuner", "tune_optuna"])
def test_tuning(run, tmp_path, name):
    output = run(name, "--trials", 3, "--epochs", 6)
    assert re.search(r"expect an accuracy of about [\d.]+%", output)
    assert len(list(tmp_path.glob("output/*/logs/trial_*/train"))) == 3


def test_regression(run):
    output = run("regression", "--epochs", 40)
    estimate, test = (
        float(re.search(rf"{start} ([\d.]+\d)", output)[1]) for start in ("mae of about", "mae is")
    )
    assert estimate == pytest.approx(test, rel=0.25)


def test_tagging(run):
    lines = [(f"Ada {verb} to {town}", "PER O O LOC") for verb in "abcdefgh" for town in "PQRSTUVW"]
    lines[5] = lines[5][0], "PER O O PER"
    pd.DataFrame(lines, columns=["text", "label"]).to_csv("rows.csv")
    assert "Row 5: 'U' is tagged PER, and looks like LOC" in run("tagging", "rows.csv")


def test_the_papers_tables(run):
    assert "927 parameters: global DBC 0." in run("paper_blobs", "--epochs", 3)
    assert "32,001" in run("paper_breast_cancer", "--seeds", 1, "--epochs", 3)


def test_photos(run, photos):
    assert "gallery.png" in run("photo_folder", photos / "train", "--size", 16, "--epochs", 15)
    small = ("--size", 24, "--width", 0.25, "--pairs", 4, "--epochs", 20)
    assert "A smaller run than the paper's" in run("paper_cats_dogs", photos, *small)
