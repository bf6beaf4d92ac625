"""The examples in docstrings, the README and the docs run as written."""

import doctest
import os
import re
import sys
from pathlib import Path

import keras
import nbclient
import nbformat
import numpy as np
import pytest

import keras_dbc
from tests.helpers import BACKEND, blobs, linear, trainable
from tests.models.test_features import TEXTS

pytestmark = pytest.mark.any_backend
ROOT = Path(__file__).parents[1]
X, Y = blobs()
X_TEST, Y_TEST = blobs(seed=1)
HAS_EXAMPLE = [name for name in keras_dbc.__all__ if ">>>" in getattr(keras_dbc, name).__doc__]
CHECK_THE_TUTORIAL = """
import json, urllib.request
from tensorboard import manager

assert report.status == "overfitting" and kept > last + 0.05
assert is_wrong[suspects.rows].mean() > 0.8
assert abs(found.accuracy - measured) < 0.05
(server,) = manager.get_all()
runs = json.load(urllib.request.urlopen(f"http://localhost:{server.port}/data/plugin/dbc/runs"))
assert "Overfitting" in [run["headline"] for run in runs]
"""


@pytest.mark.parametrize("name", HAS_EXAMPLE)
def test_docstrings(name):
    value = getattr(keras_dbc, name)
    model = trainable()
    other = trainable(seed=1)
    for each in () if "DBC" in name else (model, other):
        each.fit(X, Y, epochs=5, verbose=0)
    names = {"x": X, "y": Y, "model": model, "other_model": other, "linear_model": linear()}
    names |= {"x_test": X_TEST, "y_test": Y_TEST}
    names |= {public: getattr(keras_dbc, public) for public in keras_dbc.__all__}
    test = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))


def test_every_entry_point_has_an_example():
    assert {
        "DBCCallback",
        "DBCEarlyStopping",
        "assess",
        "compare",
        "local_dbc",
        "suspect_labels",
    } <= set(HAS_EXAMPLE)


def code_in(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.slow
def test_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    exec("\n".join(code_in((ROOT / "README.md").read_text("utf-8"))), {})
    assert "Overfitting. held_out_error rose" in capsys.readouterr().out


def write_photos(folder):
    """Every tenth of the red ones lies among the green."""
    rng = np.random.default_rng(0)
    for index in range(300):
        is_red = index % 2 == 0
        name = "red" if is_red and index % 20 else "green"
        image = rng.integers(60, size=(8, 8, 3)) + 190 * np.eye(3)[0 if is_red else 1]
        (folder / name).mkdir(parents=True, exist_ok=True)
        keras.utils.save_img(folder / name / f"{index}.png", image, scale=False)


RECIPES = re.split("\n## ", (ROOT / "docs/recipes.md").read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES[1:], ids=lambda recipe: recipe.partition("\n")[0])
def test_the_recipes(recipe, tmp_path, monkeypatch):
    if "TextVectorization" in recipe and BACKEND != "tensorflow":
        pytest.skip("Keras takes raw text on TensorFlow only")
    monkeypatch.chdir(tmp_path)
    model = trainable()
    names = {"x": X, "y": Y, "model": model, "backbone": model.get_layer("hidden")}
    names["patient_ids"] = np.arange(len(Y)) // 3
    names["texts"] = np.array(TEXTS, "O")
    names["prices"] = 100 * X[:, 0]
    names["x_val"], names["y_val"] = blobs(seed=2)
    names |= {"x_test": X_TEST, "y_test": Y_TEST}
    if '"photos"' in recipe:
        write_photos(tmp_path / "photos")
    if "backbone.trainable" in recipe:  # Six slow epochs teach nothing behind a random backbone.
        model.fit(*blobs(seed=3), epochs=5, verbose=0)
    code = "\n".join(code_in(RECIPES[0] + recipe))
    exec(re.sub(r"epochs=\d+", "epochs=6", code), names)
    logs = names.get("candidate", names["model"]).history.history
    assert np.isfinite(logs["held_out_error"][-1])
    if '"model.keras"' in recipe:
        inputs = next(iter(names["validation"]))[0].numpy() if "validation" in names else X_TEST
        found, expected = (
            each.predict_on_batch(inputs).argmax(axis=1)
            for each in (keras.saving.load_model("model.keras"), names["model"])
        )
        np.testing.assert_array_equal(found, expected)
    if '"photos"' in recipe:
        assert names["callback"].report().class_names == ["green", "red"]
        assert int(Path(names["suspects"].paths[0]).stem) % 20 == 0


@pytest.mark.slow
def test_the_tutorial_runs_and_serves_the_tab(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # where TensorBoard lists its servers
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECK_THE_TUTORIAL))
    # The kernel's process group, and so its TensorBoard, ends with the kernel.
    nbclient.execute(notebook, cwd=tmp_path, shutdown_kernel="immediate")
    (inline,) = (cell for cell in notebook.cells if "%tensorboard" in cell.source)
    assert "<iframe" in str(inline.outputs)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"::: keras_dbc\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(listed) == {*keras_dbc.__all__, "plots"}


def test_the_readmes_figures_are_those_of_the_pages_that_it_names():
    section = (ROOT / "README.md").read_text("utf-8").partition("## How well it works")[2]
    rows = re.findall(r"^\| \[.*?\]\((docs/[^)#]*).*?\)(.*)", section.partition("\n## ")[0], re.M)
    assert len(rows) >= 5
    for page, cells in rows:
        figures = set(re.findall(r"\d+\.\d+", cells))
        assert figures, page
        assert figures <= set(re.findall(r"\d+\.\d+", (ROOT / page).read_text("utf-8"))), page


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = (
                re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            )
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page.name, anchor)
