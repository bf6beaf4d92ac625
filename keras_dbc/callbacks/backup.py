"""What `BackupAndRestore` leaves out, in files beside its own.

A file has a history as JSON, the arrays of its confusions, and lists of arrays by name.
"""

import contextlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np

from keras_dbc.backends.keras_internals import files
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.state import Weights
from keras_dbc.legacy.backups import backup_in_format_4
from keras_dbc.stopping.curves import (
    RISK,
    MetricHistory,
)
from keras_dbc.utils.errors import describe, warn
from keras_dbc.utils.formats import check_format

FORMAT_VERSION = 4


class Backup:
    """The file `name`.npz. Without a `BackupAndRestore`, it does nothing.

    Attributes:
        problem: Why it could not be read, if that was tried and failed.
    """

    def __init__(self, callback_list: CallbackListAdapter, name: str) -> None:
        keepers = callback_list.of_type(keras.callbacks.BackupAndRestore)
        self._path = (
            files.join(os.fspath(keepers[0].backup_dir), f"{name}.npz") if keepers else None
        )
        self._saved: MetricHistory | None = None
        self.problem: str | None = None

    def lacks(self, history: MetricHistory) -> bool:
        return self._path is not None and history != self._saved

    def save(self, history: MetricHistory, arrays: Mapping[Any, Weights]) -> None:
        if self._path is None or not self.lacks(history):
            return
        self._saved = history
        try:
            with _replacing(self._path) as file:
                np.savez(file, **_fields(history, arrays))
        except Exception as error:  # each remote file system has errors of its own
            path, self._path = self._path, None
            warn(
                f"Cannot back up {path} ({describe(error)}). Training goes on, but a resumed run "
                "would not know of the epochs so far."
            )

    def load(self, monitor: str = RISK) -> tuple[MetricHistory, dict[str, Weights]] | None:
        try:
            return None if self._path is None else _read(self._path, monitor)
        except Exception as error:  # which matters only if this fit turns out to resume
            self.problem = describe(error)
            return None


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` in one step, so that a kill leaves one or the other."""
    with contextlib.suppress(FileExistsError):
        files.makedirs(os.path.dirname(path))
    if files.is_remote_path(path):  # where a file appears once it is closed
        yield (content := io.BytesIO())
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


def _fields(history: MetricHistory, arrays: Mapping[Any, Weights]) -> dict[str, Any]:
    plain = history.as_dict()
    fields: dict[str, Any] = {}
    for epoch, parts in plain.pop("confusions").items():
        fields |= {f"confusions/{epoch}/{part}": array for part, array in parts.items()}
    for name, leaves in arrays.items():
        for index, array in enumerate(leaves):
            is_storable = array.dtype.name != "bfloat16"
            fields[f"arrays/{name}/{index}"] = array if is_storable else array.astype("float32")
    return {"version": FORMAT_VERSION, "history": json.dumps(plain), **fields}


def _read(path: str, monitor: str) -> tuple[MetricHistory, dict[str, Weights]]:
    with files.File(path, "rb") as source, np.load(io.BytesIO(source.read())) as file:
        check_format("backup", int(file["version"]), FORMAT_VERSION)
        stored = dict(file)
    if stored["version"] < FORMAT_VERSION:
        plain, arrays = backup_in_format_4(stored, monitor)
        return MetricHistory.from_dict(plain), arrays
    nested: dict[str, dict[str, dict[str, np.ndarray]]] = {"confusions": {}, "arrays": {}}
    for key, array in stored.items():
        if "/" in key:
            kind, name, part = key.split("/")
            nested[kind].setdefault(name, {})[part] = array
    plain = json.loads(str(stored["history"])) | {"confusions": nested["confusions"]}
    arrays = {name: list(leaves.values()) for name, leaves in nested["arrays"].items()}
    return MetricHistory.from_dict(plain), arrays
