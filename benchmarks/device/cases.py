"""The models of the device benchmark, and made-up images for them."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

from benchmarks import resnet
from benchmarks.speed.networks import classifier, small_cnn


class Case(NamedTuple):
    build: Callable[[], keras.Model]
    n_rows: int
    epochs: int
    batch_size: int
    n_pairs: int  # timed
    n_checked: int  # sets that the CPU measures too


def _resnet(side: int) -> Callable[[], keras.Model]:
    return lambda: classifier((side, side, 3), resnet.untrained(side))


ON_ACCELERATOR = {
    "cnn": Case(small_cnn, 60_000, 10, 128, 2500, 200),
    "resnet": Case(_resnet(64), 10_000, 10, 128, 1000, 20),
}
ON_CPU = {
    "cnn": Case(small_cnn, 10_000, 4, 128, 250, 50),
    "resnet": Case(_resnet(32), 1000, 3, 32, 20, 10),
}


def images(n_rows: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Ten classes, each a pattern of squares under noise, in about [0, 1]."""
    rng, y = np.random.default_rng(0), np.arange(n_rows) % 10
    patterns = rng.random((10, 4, 4, shape[2]), "float32")
    patterns = patterns.repeat(shape[0] // 4, axis=1).repeat(shape[1] // 4, axis=2)
    return (patterns[y] + rng.random((n_rows, *shape), "float32")) / 2, y
