"""Backs up what `BackupAndRestore` leaves out, in files beside its own.

A file has a history as JSON, the arrays of its confusions, and lists of arrays by name. Each batch
of older epochs is written once, to a part of its own that the file names.
"""

import contextlib
import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import keras
import numpy as np

from keras_dbc.backends.keras_internals import files
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.state import Weights
from keras_dbc.legacy.backups import backup_in_format_4
from keras_dbc.stopping.curves import RISK, MetricHistory
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure
from keras_dbc.utils.formats import check_format

FORMAT_VERSION = 5
_EPOCHS_PER_PART = 16

NamedArrays = Mapping[str, Weights] | Mapping[int, Weights]
"""Lists of arrays by name or by epoch. An epoch comes back from the file as text."""


class Contents(NamedTuple):
    history: MetricHistory
    arrays: dict[str, Weights]


class Backup:
    """The file `name`.npz, after any name of the callback. It needs a `BackupAndRestore`.

    Attributes:
        problem: Why it could not be read, if that was tried and failed.
    """

    def __init__(self, callback_list: CallbackListAdapter, name: str) -> None:
        self._path: str | None = None
        keras_backups = callback_list.of_type(keras.callbacks.BackupAndRestore)
        if keras_backups:
            folder = os.fspath(keras_backups[0].backup_dir)
            self._path = files.join(folder, f"{callback_list.prefix}{name}.npz")
        self._saved: MetricHistory | None = None
        self._parts: list[str] = []
        self._in_parts = MetricHistory()
        self.problem: str | None = None

    def lacks(self, history: MetricHistory) -> bool:
        """Whether `save` would write anything for this history."""
        return self._path is not None and history != self._saved

    def save(self, history: MetricHistory, arrays: NamedArrays) -> None:
        """If that fails, it warns and tries no more."""
        if self._path is None or not self.lacks(history):
            return
        self._saved = history
        path = self._path
        # Each remote file system has errors of its own, so any error is caught.
        with Failure() as failure:
            rest = self._save_older_epochs(path, history)
            _write(path, _fields(rest, arrays) | {"parts": np.array(self._parts, str)})
        if failure:
            self._path = None
            warn(
                f"Cannot back up {path} ({failure.description}). Training goes on, but a resumed "
                "run would not know of the epochs so far."
            )

    def _save_older_epochs(self, path: str, history: MetricHistory) -> MetricHistory:
        """Returns what no part holds. A part is named by its content, so none is overwritten."""
        if not history.has_entries_of(self._in_parts):
            self._parts = []
            self._in_parts = MetricHistory()
        rest = history.without_entries_of(self._in_parts)
        epochs = set[int]().union(*rest.logs.values())
        if len(epochs) <= _EPOCHS_PER_PART:
            return rest
        older = rest.before(max(epochs))
        fields = _fields(older, {})
        part = hashlib.sha256(fields["history"].encode()).hexdigest()[:16]
        _write(_path_of_part(path, part), fields)
        self._parts.append(part)
        self._in_parts = older.with_entries_of(self._in_parts)
        return rest.without_entries_of(older)

    def load(self, monitor: str = RISK) -> Contents | None:
        """None if it cannot be read. That is no error, unless this fit turns out to resume."""
        if self._path is None:
            return None
        with Failure() as failure:
            return _read(self._path, monitor)
        self.problem = failure.description
        return None


def _path_of_part(path: str, part: str) -> str:
    return f"{path.removesuffix('.npz')}-{part}.npz"


def _write(path: str, fields: dict[str, Any]) -> None:
    with _replacing(path) as file:
        np.savez(file, **fields)


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` in one step, so that a kill leaves one or the other."""
    with contextlib.suppress(FileExistsError):
        files.makedirs(os.path.dirname(path))
    if files.is_remote_path(path):
        # A remote file appears only once it is closed, so it needs no temporary name.
        content = io.BytesIO()
        yield content
        with files.File(path, "wb") as file:
            file.write(content.getvalue())
        return
    partial = Path(path).with_suffix(f".{os.getpid()}.npz")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _fields(history: MetricHistory, arrays: NamedArrays) -> dict[str, Any]:
    """The file's entries, as keyword arguments of `np.savez`."""
    plain = history.as_dict()
    fields = {}
    for epoch, parts in plain.pop("confusions").items():
        for part, array in parts.items():
            fields[f"confusions/{epoch}/{part}"] = array
    for name, leaves in arrays.items():
        for index, array in enumerate(leaves):
            is_storable = array.dtype.name != "bfloat16"
            fields[f"arrays/{name}/{index}"] = array if is_storable else array.astype("float32")
    return {"version": FORMAT_VERSION, "history": json.dumps(plain), **fields}


def _read(path: str, monitor: str) -> Contents:
    with files.File(path, "rb") as source, np.load(io.BytesIO(source.read())) as file:
        check_format("backup", int(file["version"]), FORMAT_VERSION)
        stored = dict(file)
    if stored["version"] < 4:  # Format 4 lacks only the held-out errors.
        plain, arrays = backup_in_format_4(stored, monitor)
        return Contents(MetricHistory.from_dict(plain), arrays)
    nested: dict[str, dict[str, dict[str, np.ndarray]]] = {"confusions": {}, "arrays": {}}
    for key, array in stored.items():
        if "/" in key:
            kind, name, part = key.split("/")
            nested[kind].setdefault(name, {})[part] = array
    plain = json.loads(str(stored["history"]))
    plain["confusions"] = nested["confusions"]
    arrays = {name: list(leaves.values()) for name, leaves in nested["arrays"].items()}
    history = MetricHistory.from_dict(plain)
    for part in reversed(stored.get("parts", [])):
        history = history.with_entries_of(_read(_path_of_part(path, part), monitor).history)
    return Contents(history, arrays)
