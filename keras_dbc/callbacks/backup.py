"""The stopper's state, kept beside `BackupAndRestore`'s files, which hold none of it.

Format 1 has one epoch with its value and weights. Format 2 adds the risk curve.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_dbc.callbacks.keepers import Candidate
from keras_dbc.risk.rule import Point
from keras_dbc.utils.formats import check_format

FORMAT_VERSION = 2


class Backup(NamedTuple):
    candidate: Candidate  # the epoch that the stopper may go back to
    is_kept: bool  # whether it would, if training ended now
    risk_id: str  # of the stand-ins and formula behind the points, or ""
    points: dict[int, Point]


def save(path: Path, backup: Backup) -> None:
    """Replace the file in one step, so that a kill leaves the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.npz")
    epoch, value, weights = backup.candidate
    weights = [w.astype("float32") if w.dtype.name == "bfloat16" else w for w in weights or []]
    points = np.array([(at, *point) for at, point in backup.points.items()], float)
    fields = {
        "epoch": epoch,
        "value": value,
        "is_kept": backup.is_kept,
        "risk_id": backup.risk_id,
        "points": points,
    }
    try:
        np.savez(partial, *weights, version=FORMAT_VERSION, **fields)  # type: ignore[arg-type]
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path, shapes: list[tuple[int, ...]] | None) -> Backup:
    """Read the file. `shapes` are those of the model's weights, or None to skip the weights."""
    with np.load(path) as stored:
        check_format("backup of the best epoch", int(stored["version"]), FORMAT_VERSION)
        weights = None if shapes is None else [stored[f"arr_{i}"] for i in range(len(shapes))]
        if weights is not None and [w.shape for w in weights] != shapes:
            raise ValueError("its weights belong to another model")
        candidate = Candidate(int(stored["epoch"]), float(stored["value"]), weights)
        points = {int(at): Point.of(values) for at, *values in stored.get("points", ())}
        return Backup(
            candidate, bool(stored.get("is_kept", True)), str(stored.get("risk_id", "")), points
        )
