"""The examples in docstrings, the README and the docs run as written."""

import doctest
import importlib
import re
from pathlib import Path

import keras
import pytest

import keras_dbc
from tests.helpers import blobs, curved, frozen, linear, trainable

pytestmark = pytest.mark.any_backend
ROOT = Path(__file__).parents[1]
X, Y = blobs()
HAS_EXAMPLE = [name for name in keras_dbc.__all__ if ">>>" in getattr(keras_dbc, name).__doc__]


@pytest.mark.parametrize("name", HAS_EXAMPLE)
def test_docstrings(name):
    value = getattr(keras_dbc, name)
    model = trainable() if "DBC" in name else frozen(curved())
    names = {"x": X, "y": Y, "model": model, "other_model": linear(), "linear_model": linear()}
    names |= vars(importlib.import_module(value.__module__)) | {
        "DBCCallback": keras_dbc.DBCCallback
    }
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


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
def test_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    exec("\n".join(snippets("README.md")), {})
    assert "Overfitting. Risk rose" in capsys.readouterr().out


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = (
                re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            )
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page.name, anchor)
