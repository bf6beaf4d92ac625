"""Time and memory. Memory is the process's resident size."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

from keras_dbc.backends.programs import PROGRAMS
from keras_dbc.data.profile import findings_for


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    findings_for.cache_clear()  # so that each call pays for its own referee
    PROGRAMS.clear()  # and for its own compilation
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def steady(work: Callable[[], Any], repeats: int = 5) -> float:
    """The median time of `work`, after one call to warm up."""
    work()
    return float(np.median([timed(work)[0] for _ in range(repeats)]))


def megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


class PeakMemory:
    """How far memory has risen since this object was made. It is sampled until `rise` is read."""

    def __init__(self) -> None:
        self._start = megabytes()
        self._peak = self._start
        self._is_done = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._is_done.wait(0.02):
            self._peak = max(self._peak, megabytes())

    def rise(self) -> float:
        self._is_done.set()
        return max(self._peak, megabytes()) - self._start
