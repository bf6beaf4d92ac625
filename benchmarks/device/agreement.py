"""A result on the default device, against that of a process which sees only the CPU."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import keras
import numpy as np

from benchmarks.device import fits
from keras_dbc import LocalDBC, backends, local_dbc

_ONLY_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}
_MAX_ROWS = 2000


class Measured(NamedTuple):
    boundary: LocalDBC
    figures: dict[str, float]


class Differences(NamedTuple):
    """The largest of each kind. NaN if nothing could be compared."""

    validity: float  # the share of sets that only one of the two finds valid
    crossing: float
    score: float
    dbc_risk: float
    cv_loss: float  # as a share of it, where it is over 1
    val_loss: float  # likewise, from the predictions that the callback kept
    held_out_error: float

    @classmethod
    def between(cls, one: Measured, other: Measured) -> "Differences":
        def largest(a: np.ndarray, b: np.ndarray) -> float:
            return float(np.fmax.reduce(np.abs(a - b), axis=None))

        first = one.boundary
        second = other.boundary
        return cls(
            np.mean(np.isnan(first.scores) != np.isnan(second.scores)),
            largest(first.crossings, second.crossings),
            largest(first.scores, second.scores),
            **{
                key: abs(one.figures[key] - value) / max(1, abs(value))
                for key, value in other.figures.items()
            },
        )

    @property
    def are_small(self) -> bool:
        return bool(np.less_equal(self, LIMITS).all())

    def __str__(self) -> str:
        parts = zip(self._fields, self, LIMITS, strict=True)
        return ", ".join(f"{name} {value:.1g} (limit {limit:.1g})" for name, value, limit in parts)


# Rounding may tip a row or a probe that lies on the boundary. The latter moves a crossing by at
# most the width of a closed bracket. The last four follow training steps, which may use TF32.
LIMITS = Differences(
    validity=0.05,
    crossing=1 / 256,
    score=0.005,
    dbc_risk=0.01,
    cv_loss=0.01,
    val_loss=0.01,
    held_out_error=0.01,
)


def _measure(path: Path, x: np.ndarray, y: np.ndarray, n_pairs: int) -> Measured:
    boundary = local_dbc(keras.saving.load_model(path), x, y, n_pairs=n_pairs, verbose=False)
    return Measured(boundary, fits.figures(path, x, y))


def differences(model: keras.Model, x: np.ndarray, y: np.ndarray, n_pairs: int) -> Differences:
    """This process takes the accelerator's loop even on a CPU, so two loops are always compared."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.keras")
        job = (path, x[:_MAX_ROWS], y[:_MAX_ROWS], n_pairs)
        with mock.patch.object(type(backends.runtime_for(model)), "on_accelerator", True):
            here = _measure(*job)
        spawn = multiprocessing.get_context("spawn")
        with mock.patch.dict(os.environ, _ONLY_CPU), ProcessPoolExecutor(1, spawn) as cpu:
            return Differences.between(here, cpu.submit(_measure, *job).result())
