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

from keras_dbc import LocalDBC, backends, local_dbc

_ONLY_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}
_MAX_ROWS = 2000


class Differences(NamedTuple):
    """The largest of each kind. NaN if nothing could be compared."""

    validity: float  # the share of sets that only one of the two finds valid
    crossing: float
    score: float
    risk: float

    @classmethod
    def between(cls, one: LocalDBC, other: LocalDBC) -> "Differences":
        def largest(a: np.ndarray, b: np.ndarray) -> float:
            return float(np.fmax.reduce(np.abs(a - b), axis=None))

        return cls(
            np.mean(np.isnan(one.scores) != np.isnan(other.scores)),
            largest(one.crossings, other.crossings),
            largest(one.scores, other.scores),
            abs(one.risk - other.risk),
        )

    @property
    def are_small(self) -> bool:
        return bool(np.less_equal(self, LIMITS).all())

    def __str__(self) -> str:
        parts = zip(self._fields, self, LIMITS, strict=True)
        return ", ".join(f"{name} {value:.1g} (limit {limit:.1g})" for name, value, limit in parts)


# Rounding may tip a row or a probe that lies on the boundary. The latter moves a crossing by at
# most the width of a closed bracket.
LIMITS = Differences(validity=0.05, crossing=1 / 256, score=0.005, risk=0.001)


def _measure(path: Path, x: np.ndarray, y: np.ndarray, n_pairs: int) -> LocalDBC:
    return local_dbc(keras.saving.load_model(path), x, y, n_pairs=n_pairs, verbose=False)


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
