"""The models and data of the speed benchmark."""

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


def weights_path(name: str, cache: Path) -> Path:
    cache.mkdir(parents=True, exist_ok=True)
    return cache / f"{name}.npz"


def trained(name: str, x: np.ndarray, y: np.ndarray, cache: Path) -> keras.Model:
    """The case's model, trained once and then shared by all backends."""
    model, path, case = build(name), weights_path(name, cache), CASES[name]
    if not path.exists():
        model.fit(x, y, epochs=case.epochs, batch_size=case.batch_size, verbose=0)
        np.savez(path, *model.get_weights())
    model.set_weights(list(np.load(path).values()))
    return model
