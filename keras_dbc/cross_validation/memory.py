"""What each model's folds found in its latest fit, for a second fit and for `assess`.

A record lives as long as its model, and holds no reference to it.
"""

import weakref
from dataclasses import dataclass, field

import keras
import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.cross_validation.rows import Rows
from keras_dbc.cross_validation.scoring import HeldOut
from keras_dbc.cross_validation.splits import Splits
from keras_dbc.tasks import Task
from keras_dbc.utils.aliases import Nested

_RECORDS: weakref.WeakKeyDictionary[keras.Model, "FoldRecord"] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Signature:
    """Tells whether a model has the weights that it had. Frozen ones are not read."""

    places: list[int]  # in `model.weights`
    checksum: int

    @classmethod
    def of(cls, model: keras.Model) -> "Signature":
        places = [place for place, weight in enumerate(model.weights) if weight.trainable]
        return cls(places, _checksum(model, places))

    def matches(self, model: keras.Model) -> bool:
        return _checksum(model, self.places) == self.checksum


def _checksum(model: keras.Model, places: list[int]) -> int:
    weights = model.weights
    return checksum(weights[place] for place in places)


@dataclass(frozen=True)
class FoldState:
    """Each array has the fold as its first axis.

    Attributes:
        weights: By place among the model's variables and buffers.
        optimizer: Empty if it was not asked for.
    """

    weights: dict[int, np.ndarray]
    optimizer: list[np.ndarray]


@dataclass(frozen=True)
class Moment:
    """The folds at the end of one epoch."""

    signature: Signature  # of the model's own weights then
    weights: FoldState
    held_out: HeldOut


@dataclass
class FoldRecord:
    """
    Attributes:
        identity, by_content, targets, is_used, inputs, places: Those of the `Rows`.
        task: As the rows were read, and the model's output bore out.
        curves: {key: {epoch: value}} of the scores.
        own: The model's own predictions, if the folds were trained after it.
        why_unlike: If such folds did not repeat the model's training, the sign of that. They can
            judge labels all the same, but say nothing about the model.
        moments: By epoch, those whose weights the model may end with.
        optimizer, iterations, optimizer_state: The model's, its steps, and the folds' at the end.
    """

    identity: str
    by_content: np.ndarray
    targets: tuple[Nested, ...]
    is_used: np.ndarray
    inputs: np.ndarray
    places: np.ndarray
    splits: Splits
    task: Task | None = None
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    own: HeldOut | None = None
    why_unlike: str | None = None
    moments: dict[int, Moment] = field(default_factory=dict)
    optimizer: "weakref.ref[keras.Optimizer] | None" = None
    iterations: int = 0
    optimizer_state: list[np.ndarray] = field(default_factory=list)

    def epoch_of(self, model: keras.Model) -> int | None:
        """The latest whose weights the model has now."""
        epochs = sorted(self.moments, reverse=True)
        return next((at for at in epochs if self.moments[at].signature.matches(model)), None)

    def numbers_in(self, rows: Rows) -> np.ndarray:
        """Each recorded row's number among the same rows in another order."""
        return rows.by_content[np.argsort(self.by_content)]


def remember(model: keras.Model, record: FoldRecord) -> None:
    _RECORDS[model] = record


def last_record(model: keras.Model) -> FoldRecord | None:
    return _RECORDS.get(model)


def recall(model: keras.Model, rows: Rows) -> FoldRecord | None:
    """None unless it is of these rows, and of the weights that the model has now."""
    record = last_record(model)
    if record is None or record.identity != rows.identity or record.epoch_of(model) is None:
        return None
    return record
