"""The models and data of the speed benchmark."""

import itertools
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from benchmarks.datasets import images, tables
from benchmarks.speed.networks import small_cnn
from examples import paper_breast_cancer, paper_cats_dogs


class Case(NamedTuple):
    n_pairs: int
    n_neighbors: int
    epochs: int
    batch_size: int


CASES = {
    "cancer": Case(2500, 30, 100, 32),
    "fashion": Case(2500, 15, 20, 128),
    "photos": Case(200, 15, 10, 32),
}

LOADERS = {"cancer": tables.cancer, "fashion": images.fashion}


def load(name: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    split = images.photos(folder / "cats_dogs", 0) if name == "photos" else LOADERS[name](0)
    return split.x, split.y


def build(name: str) -> keras.Model:
    keras.utils.set_random_seed(0)
    if name == "cancer":
        model = paper_breast_cancer.build("bC1")
        model.compile("adam", model.loss)  # `steps_per_execution` breaks `predict_on_batch` on jax
        return model
    return paper_cats_dogs.build("cC1", 150) if name == "photos" else small_cnn()


class Weights(NamedTuple):
    halfway: list[np.ndarray]
    an_epoch_later: list[np.ndarray]
    final: list[np.ndarray]


def weights(name: str, x: np.ndarray, y: np.ndarray, cache: Path) -> Weights:
    """Those of the case's model, which is trained once and then shared by all backends."""
    case = CASES[name]
    epochs = case.epochs // 2, case.epochs // 2 + 1, case.epochs
    paths = {epoch: cache / f"{name}-{epoch}.npz" for epoch in epochs}
    if not paths[case.epochs].exists():
        cache.mkdir(parents=True, exist_ok=True)
        model = build(name)
        for start, stop in itertools.pairwise((0, *epochs)):
            model.fit(x, y, case.batch_size, epochs=stop, initial_epoch=start, verbose=0)
            np.savez(paths[stop], *model.get_weights())
    return Weights(*(list(np.load(path).values()) for path in paths.values()))


def trained(name: str, x: np.ndarray, y: np.ndarray, cache: Path) -> keras.Model:
    model = build(name)
    model.set_weights(weights(name, x, y, cache).final)
    return model
