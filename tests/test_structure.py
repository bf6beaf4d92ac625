"""The package's layout, as CONTRIBUTING.md describes it. `lint-imports` checks the imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import keras_dbc

pytestmark = pytest.mark.any_backend

ROOT = Path(keras_dbc.__file__).parent
FOLDERS = [path.parent.name for path in ROOT.glob("*/__init__.py")]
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


def test_the_tensorboard_plugin_loads_without_keras():
    """The linter does not follow what `keras_dbc/__init__.py` imports on the way."""
    code = "import sys, keras_dbc.tensorboard.plugin; assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tests_lie_where_their_modules_do():
    tests = Path(__file__).parent
    assert {path.parent.name for path in tests.glob("*/test_*.py")} - set(FOLDERS) == {
        "programs",
        *(folder.name for folder in tests.glob("release_*")),
    }
    for path in (path for folder in FOLDERS for path in tests.glob(f"{folder}/test_*.py")):
        subject = path.stem.removeprefix("test_").removesuffix("_live")
        assert subject == path.parent.name or any((ROOT / path.parent.name).rglob(f"{subject}*"))


def test_no_module_reads_the_private_names_of_another():
    for path, tree in MODULES.items():
        if path.name in ("keras_internals.py", "pipelines.py", "torch_recording.py", "threads.py"):
            continue
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own_fields = {getattr(n.target, "id", "") for n in nodes if isinstance(n, ast.AnnAssign)}
        foreign = [
            n.attr
            for n in attributes
            if getattr(n.value, "id", None) not in ("self", "cls") and n.attr not in own_fields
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
