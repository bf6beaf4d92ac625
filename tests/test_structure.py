"""The package's layout, as CONTRIBUTING.md describes it."""

import ast
from pathlib import Path

import pytest

import keras_dbc

pytestmark = pytest.mark.any_backend

ORDER = [
    "utils",
    "tasks",
    "stopping",
    "backends",
    "data",
    "models",
    "boundary",
    "risk",
    "cross_validation",
    "analysis",
    "legacy",
    "tensorboard",
    "callbacks",
    "plots",
]
ROOT = Path(keras_dbc.__file__).parent
MODULES = {
    path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in ROOT.glob("*/**/*.py")
}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in ("_replace", "_asdict")


def test_a_place_imports_only_from_those_above_it():
    assert {path.parts[0] for path in MODULES} == set(ORDER)
    assert [path.name for path in ROOT.glob("*.py")] == ["__init__.py"]
    for path, tree in MODULES.items():
        places = {name.split(".")[1] for name in imported(tree) if name.startswith("keras_dbc.")}
        assert places <= set(ORDER[: 1 + ORDER.index(path.parts[0])]), path


def test_tests_lie_where_their_modules_do():
    tests = Path(__file__).parent
    assert {path.parent.name for path in tests.glob("*/test_*.py")} - set(ORDER) == {
        folder.name for folder in tests.glob("release_*")
    }
    for path in (path for place in ORDER for path in tests.glob(f"{place}/test_*.py")):
        subject = path.stem.removeprefix("test_").removesuffix("_live")
        assert subject == path.parent.name or any((ROOT / path.parent.name).rglob(f"{subject}*"))


def test_no_module_reads_the_private_names_of_another():
    for path, tree in MODULES.items():
        if path.name in ("keras_internals.py", "pipelines.py", "threads.py"):
            continue
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        foreign = [
            n.attr for n in attributes if getattr(n.value, "id", None) not in ("self", "cls")
        ]
        lookups = [
            n
            for n in nodes
            if getattr(getattr(n, "func", None), "id", "") in ("getattr", "hasattr")
        ]
        names = [getattr(call.args[1], "value", "") for call in lookups]
        parts = [part for name in imported(tree) for part in name.split(".")]
        assert not [
            n for n in (*foreign, *names, *parts) if isinstance(n, str) and is_private(n)
        ], path
        assert not [name for name in imported(tree) if name.startswith("keras.src")], path
