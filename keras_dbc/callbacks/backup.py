"""What `BackupAndRestore` leaves out, in files beside its own.

In format 3, a file has a history and the weights of some epochs. The stopper's file in format 1
has one epoch with its value and weights, and format 2 adds the risk curve.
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

from keras_dbc.callbacks.run import Weights
from keras_dbc.callbacks.siblings import Siblings
from keras_dbc.stopping.history import RISK, Basis, Confusions, History, Point
from keras_dbc.utils.errors import describe, warn
from keras_dbc.utils.formats import check_format
from keras_dbc.utils.keras_internals import files

FORMAT_VERSION = 3


class Backup:
    """The file `name`.npz. Without a `BackupAndRestore`, it does nothing.

    Attributes:
        problem: Why it could not be read, if that was tried and failed.
    """

    def __init__(self, siblings: Siblings, name: str) -> None:
        keepers = siblings.of_type(keras.callbacks.BackupAndRestore)
        self._path = (
            files.join(os.fspath(keepers[0].backup_dir), f"{name}.npz") if keepers else None
        )
        self._saved: History | None = None
        self.problem: str | None = None

    def save(self, history: History, arrays: Mapping[Any, Weights]) -> None:
        if self._path is None or history == self._saved:
            return
        self._saved = history
        lists = {f"confusions/{at}": found for at, found in history.confusions.items() if found}
        fields = {
            f"{name}/{index}": x.astype("float32") if x.dtype.name == "bfloat16" else x
            for name, leaves in {**lists, **{f"arrays/{k}": v for k, v in arrays.items()}}.items()
            for index, x in enumerate(leaves)
        }
        plain = json.dumps(vars(history) | {"confusions": None, "rule": None})
        try:
            with _replacing(self._path) as file:
                np.savez(file, version=FORMAT_VERSION, history=plain, **fields)  # type: ignore[arg-type]
        except Exception as error:  # each remote file system has errors of its own
            path, self._path = self._path, None
            warn(
                f"Cannot back up {path} ({describe(error)}). Training goes on, but a resumed run "
                "would not know of the epochs so far."
            )

    def load(self, monitor: str = RISK) -> tuple[History, dict[str, Weights]] | None:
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


def _read(path: str, monitor: str) -> tuple[History, dict[str, Weights]]:
    with files.File(path, "rb") as source, np.load(io.BytesIO(source.read())) as file:
        check_format("backup", int(file["version"]), FORMAT_VERSION)
        stored = dict(file)
    if "history" not in stored:
        return _from_format_2(stored, monitor)
    lists: dict[str, dict[str, Weights]] = {"confusions": {}, "arrays": {}}
    for kind, name, index in (key.split("/") for key in stored if "/" in key):
        lists[kind].setdefault(name, []).append(stored[f"{kind}/{name}/{index}"])
    plain = json.loads(str(stored["history"]))
    plain["basis"] = Basis(*plain["basis"])
    plain["points"] = {int(at): Point.of(point) for at, point in plain["points"].items()}
    plain["logs"] = {k: {int(at): v for at, v in log.items()} for k, log in plain["logs"].items()}
    plain["confusions"] = {int(at): Confusions(*c) for at, c in lists["confusions"].items()}
    return History(**plain), lists["arrays"]


def _from_format_2(stored: dict[str, Any], monitor: str) -> tuple[History, dict[str, Weights]]:
    epoch, value = int(stored["epoch"]), float(stored["value"])
    history = History(Basis(str(stored.get("risk_id", "")))).with_logs(epoch, {monitor: value})
    for at, *point in stored.get("points", [(epoch, value, 0, 0, 0)] * (monitor == RISK)):
        history = history.with_point(int(at), Point.of(point))
    weights = [array for key, array in stored.items() if key.startswith("arr_")]
    return history, {str(epoch): weights} if weights else {}
