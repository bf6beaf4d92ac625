"""Time and memory. Memory is the process's resident size, read on Linux only."""

import importlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_dbc.risk.stand_ins.survey import findings_for


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    findings_for.cache_clear()  # so that each call pays for its own referee
    if keras.backend.backend() == "jax":  # and for its own compilation
        importlib.import_module("keras_dbc.backends.jax_programs").PROGRAMS.clear()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def steady(work: Callable[[], Any], repeats: int = 5) -> float:
    """The median time of `work`, after one call to warm up."""
    work()
    return float(np.median([timed(work)[0] for _ in range(repeats)]))


def megabytes(field: str = "VmRSS") -> float:
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(re.search(rf"{field}:\s+(\d+)", status.read_text())[1]) * 1024 / 1e6


class PeakMemory:
    """How far memory has risen since this object was made."""

    def __init__(self) -> None:
        if (reset := Path("/proc/self/clear_refs")).exists():
            reset.write_text("5")
        self._start = megabytes()

    def rise(self) -> float:
        return megabytes("VmHWM") - self._start
