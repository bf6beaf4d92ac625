"""What each backend provides in order to train and score k copies of a model.

A copy is only a set of values for the variables that training changes. The model's own steps run
on those values, so the model's variables keep theirs.
"""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import keras
import numpy as np

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import Pace

_T = TypeVar("_T")

Widths = tuple[int, ...]
"""For each array of the table, the length to which a batch's rows are cut, or 0 for all of it."""


class Batch(NamedTuple):
    rows: np.ndarray
    widths: Widths


class Steps(NamedTuple):
    """Consecutive batches of one width, as each copy takes them.

    Attributes:
        rows: (k, steps, size) rows of the table. A copy's own come first, and the rest only fill.
        counts: (k, steps) how many are its own. A copy skips a step in which it has none.
    """

    rows: np.ndarray
    counts: np.ndarray
    widths: Widths

    def of_copy(self, index: int) -> list[Batch]:
        pairs = zip(self.rows[index], self.counts[index], strict=True)
        return [Batch(rows[:count], self.widths) for rows, count in pairs if count]


class Way(NamedTuple):
    """One way to run the model's own `train_step`."""

    train: Callable[[Steps], None]
    pace: Pace


class Recipe(Protocol):
    """Hands a batch, which has some rows of each array of the table, to the model's own steps.

    Attributes:
        variables: Those that a step may change. Each copy has its own.
        as_ended: For each of `variables`, the index of the one whose value it has once `fit` ends.
        has_own_step: Whether the model overrides `train_step`.
    """

    model: keras.Model
    variables: list[keras.Variable]
    as_ended: list[int]
    has_own_step: bool

    def attributes(self) -> contextlib.AbstractContextManager[None]:
        """A context in which the model's Python attributes are as `fit`'s step saw them."""

    def train(self, step: Callable[[Nested], _T], batch: Tensors, count: Tensor | None) -> _T:
        """Call `step` on the batch. With a `count`, the rows after so many are masked."""

    def test(self, step: Callable[[Nested], dict[str, Nested]], batch: Tensors) -> Tensors:
        """Call `step` on the batch. Gives its logs, and then what its loss was shown."""

    def final_logs(self, logs: dict[str, Nested]) -> dict[str, Nested]:
        """What `evaluate` would give if the step with these logs were its last."""


class Copies(abc.ABC):
    """k copies, which start with the model's present values.

    Args:
        recipe: How to run them.
        n_copies: k.

    Attributes:
        ways: Fastest first. The last runs the plain step. Any other must be seen to reproduce it.
    """

    ways: list[Way]

    def __init__(self, recipe: Recipe, n_copies: int) -> None:
        self._recipe = recipe
        self._n_copies = n_copies

    @abc.abstractmethod
    def set_table(self, table: Sequence[np.ndarray]) -> None:
        """All the rows, as one batch."""

    @abc.abstractmethod
    def read(self, index: int) -> Tensors:
        """Each copy's value of one of `recipe.variables`. Later steps do not change them."""

    @abc.abstractmethod
    def write(self, index: int, values: Tensors | np.ndarray) -> None: ...

    @abc.abstractmethod
    def test(self, copy: int, batches: Sequence[Batch]) -> Iterator[Tensors]:
        """What `recipe.test` gives for each batch in turn, had `fit` ended now."""

    def prepare(self, steps: Steps, tests: Iterable[Batch]) -> None:  # noqa: B027 (it is optional)
        """Look at a step of the last copy, and at the tests. Raise if they cannot be copied."""

    def prove_tests(self, batches: Sequence[Batch]) -> None:  # noqa: B027 (it is optional)
        """From now on, test in the plain way unless a faster one agrees on the first copy's."""

    def forget(self) -> None:  # noqa: B027 (it is optional)
        """Drop what the faster ways have traced."""

    def seeded(self, seed: int) -> contextlib.AbstractContextManager[None]:
        """A context for all training and testing, which leaves the user's generators alone."""
        return contextlib.nullcontext()

    def same_noise(self) -> contextlib.AbstractContextManager[object]:
        """A context in which every way draws the same random numbers for a batch's first rows."""
        return contextlib.nullcontext()


def cut(batch: Tensors, widths: Sequence[Tensor | None]) -> Tensors:
    """A width of None or 0 leaves its array whole."""
    return [
        leaf if isinstance(width, int | None) and not width else leaf[:, :width]
        for leaf, width in zip(batch, widths, strict=True)
    ]
