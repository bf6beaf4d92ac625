"""What each backend provides in order to train k copies of a model.

A copy is only a set of values for the variables that training changes. One traced step serves them
all, so k copies cost far less than k fits, and the model's own variables keep their values.
"""

import abc
from collections.abc import Sequence
from typing import Protocol

import keras
import numpy as np

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.utils.aliases import Nested


class Recipe(Protocol):
    """How a model trains and predicts. A batch is a flat list of inputs, labels and weights.

    Attributes:
        variables: Those that training changes, the optimizer's included. Each copy has its own.
        rate: The learning rate, unless a schedule sets it.
        as_ended: For each of `variables`, the place of the one whose value it has once `fit` ends.
        has_own_step: Whether the model overrides `train_step`.
    """

    model: keras.Model
    variables: list[keras.Variable]
    rate: keras.Variable | None
    as_ended: list[int]
    has_own_step: bool

    def data(self, batch: Tensors) -> tuple[Nested, ...]:
        """The batch as `train_step` takes it."""

    def loss(self, batch: Tensors) -> Tensor:
        """The batch's loss in training mode, scaled as the optimizer asks."""

    def predict(self, batch: Tensors) -> Tensors:
        """The batch's predictions in inference mode. Each tensor has an entry for each row."""


class Copies(abc.ABC):
    """k copies, which start with the model's present values. An array's first axis is the copy.

    Args:
        recipe: How to train them.
        n_copies: k.
        table: All the rows, as one batch.
    """

    def __init__(self, recipe: Recipe, n_copies: int, table: Sequence[np.ndarray]) -> None:
        self._recipe = recipe
        self._n_copies = n_copies

    @abc.abstractmethod
    def read(self, place: int) -> np.ndarray:
        """The values of one of `recipe.variables`."""

    @abc.abstractmethod
    def write(self, place: int, values: np.ndarray) -> None: ...

    @abc.abstractmethod
    def prepare(self, batches: np.ndarray) -> None:
        """Trace `train` for batches of this shape, and so raise if the model cannot be copied."""

    @abc.abstractmethod
    def train(self, batches: np.ndarray, rates: np.ndarray, seed: int) -> None:
        """Train on (k, steps, batch size) row numbers, with a learning rate for each step."""

    @abc.abstractmethod
    def predict(self, rows: np.ndarray) -> list[np.ndarray]:
        """What `recipe.predict` gives for each copy's (k, n) rows, had `fit` ended now."""
