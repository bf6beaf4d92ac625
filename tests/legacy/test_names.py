"""Old pickles find their classes, and new ones name no private one."""

import io
import pickle
import pkgutil
from pathlib import Path

import pytest

import keras_dbc
from keras_dbc.legacy.names import OLD_NAMES

pytestmark = pytest.mark.any_backend
STORED = sorted(Path(__file__).parents[1].glob("release_*/stored/*.pickle"))


def our_classes_in(stored):
    """{name in the pickle: what it is today}"""
    found = {}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            found[f"{module}.{name}"] = super().find_class(module, name)
            return found[f"{module}.{name}"]

    Unpickler(io.BytesIO(stored)).load()
    return {name: cls for name, cls in found.items() if name.startswith("keras_dbc")}


def test_no_old_path_hides_a_module_and_each_name_leads_somewhere():
    root = Path(keras_dbc.__file__).parent
    for module, names in OLD_NAMES.items():
        assert not (root / f"{module.replace('.', '/')}.py").exists()
        assert all(isinstance(pkgutil.resolve_name(target), type) for target in names.values())


def test_no_old_pickle_depends_on_a_private_class_of_today():
    for path in STORED:
        for name, cls in our_classes_in(path.read_bytes()).items():
            assert cls.__module__ in ("keras_dbc", "keras_dbc.legacy.classes", "types"), name


def test_what_is_stored_today_names_only_public_classes():
    public = {f"keras_dbc.{name}" for name in keras_dbc.__all__}
    for path in STORED:
        if path.stem != "EarlyStopping":  # Keras's own, on which release 1 left an attribute
            stored_again = pickle.dumps(pickle.loads(path.read_bytes()))
            assert set() < set(our_classes_in(stored_again)) <= public, path
