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

pytestmark = [pytest.mark.any_backend, pytest.mark.folds]
ROOT = Path(__file__).parents[1]
X, Y = blobs()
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
    assert "Overfitting. Risk rose" in capsys.readouterr().out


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
    exec("\n".join(code_in(RECIPES[0] + recipe)), names)
    trained = names.get("candidate", names["model"])
    assert np.isfinite(trained.history.history["dbc_risk"]).all()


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
    listed = re.findall(r"::: keras_dbc\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert set(listed) == {*keras_dbc.__all__, "plots"}


def figure(page, row, column):
    """The first number in a cell, which is found by how its row and its column begin."""
    text = (ROOT / page).read_text("utf-8")
    tables = [
        [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in block.splitlines()]
        for block in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE)
    ]
    head, *rows = next(t for t in tables if any(name.startswith(column) for name in t[0]))
    place = next(i for i, name in enumerate(head) if name.startswith(column))
    cells = [cells[place] for cells in rows if cells[0].startswith(row)]
    assert cells, (page, row)
    return np.mean([float(re.search(r"\d+\.\d+", cell)[0]) for cell in cells if "." in cell])


STOPPING, SELECTION, LABELS = (f"docs/results/{p}.md" for p in ("stopping", "selection", "labels"))


def test_the_readmes_figures_are_those_of_the_results():
    def stopping(row):
        folds = [figure(STOPPING, row, f"5 folds, by {by}") for by in ("loss", "accuracy")]
        return figure(STOPPING, row, "Ours"), min(folds)

    def choosing(row):
        folds = [
            figure(SELECTION, row, column) for column in ("5 folds, by loss", "5 folds, by acc")
        ]
        return figure(SELECTION, row, "`recommended`"), min(folds)

    def cleanlab(row):
        return max(figure(LABELS, row, column) for column in ("cleanlab", "cleanlab, stopped"))

    data_sets = "NoisyAG-News", "Hausa", "CIFAR-10N", "SST-2", "Satellite"
    estimate = (ROOT / SELECTION).read_text("utf-8").partition("## The accuracy estimate")[2]
    expected = [
        stopping("All"),
        stopping("Tables of up to 1,000 rows"),
        stopping("Series"),
        choosing("All"),
        choosing("Frozen features"),
        choosing("Series"),
        (figure(LABELS, "", "Ours"), np.mean([cleanlab(name) for name in data_sets])),
        re.search(r"error was (\S+) points.*?against (\S+) for", estimate, re.DOTALL).groups(),
    ]
    section = (ROOT / "README.md").read_text("utf-8").partition("## How well it works")[2]
    rows = re.findall(r"\| \**(\d+\.\d+)\** \| \**(\d+\.\d+)\** \|$", section, re.MULTILINE)
    np.testing.assert_allclose(np.array(rows, float), np.array(expected, float), atol=5e-4)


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
