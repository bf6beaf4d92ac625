"""The stopper's best epoch, kept beside `BackupAndRestore`'s files, which hold no such state."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

FORMAT_VERSION = 1


class Best(NamedTuple):
    epoch: int
    value: float
    weights: list[np.ndarray] | None


def save(path: Path, best: Best) -> None:
    """Replace the file in one step, so that a kill leaves the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.npz")
    weights = [w.astype("float32") if w.dtype.name == "bfloat16" else w for w in best.weights or []]
    np.savez(partial, *weights, version=FORMAT_VERSION, epoch=best.epoch, value=best.value)
    partial.replace(path)


def load(path: Path, shapes: list[tuple[int, ...]] | None) -> Best:
    """Read the file. `shapes` are those of the model's weights, or None to skip the weights."""
    with np.load(path) as stored:
        if stored["version"] > FORMAT_VERSION:
            raise ValueError("a newer keras_dbc wrote it")
        weights = None if shapes is None else [stored[f"arr_{i}"] for i in range(len(shapes))]
        if weights is not None and [w.shape for w in weights] != shapes:
            raise ValueError("its weights belong to another model")
        return Best(int(stored["epoch"]), float(stored["value"]), weights)
