"""What a model's folds found in a fit, for a second fit and for `assess`."""

import functools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.folds.rows import Rows
from keras_dbc.folds.splits import Splits
from keras_dbc.held_out import RowFacts, Scores
from keras_dbc.models.held_out import Recorded
from keras_dbc.models.recipe import OutputLayout
from keras_dbc.models.scoring import Predicted
from keras_dbc.models.signature import Signature, latest_match
from keras_dbc.stopping.curves import FOLDS
from keras_dbc.tasks import Task
from keras_dbc.utils.aliases import Nested

# A record lives as long as its model, and holds no reference to it.
_RECORDS: weakref.WeakKeyDictionary[keras.Model, "FoldRecord"] = weakref.WeakKeyDictionary()


class FoldPredictions(NamedTuple):
    """By folds that did not train on the rows.

    Attributes:
        rows, leaves: The rows' numbers, and what `ModelRecipe.predict` gave for them.
        share: Of all the held-out rows. Where their predictions would not fit, it is below 1.
        scores: Of them all.
    """

    rows: np.ndarray
    leaves: list[np.ndarray]
    layout: OutputLayout
    share: float
    scores: Scores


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
    held_out: FoldPredictions


@dataclass
class FoldRecord:
    """
    Attributes:
        identity, by_content, is_used, inputs, places, class_weight: Those of the `Rows`.
        targets: As they are scored, and so without class weights.
        task: As the rows were read, and the model's output bore out.
        curves: {key: {epoch: value}} of the scores.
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
    class_weight: Mapping[int, float] | None = None
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    moments: dict[int, Moment] = field(default_factory=dict)
    optimizer: "weakref.ref[keras.Optimizer] | None" = None
    iterations: int = 0
    optimizer_state: list[np.ndarray] = field(default_factory=list)

    def epoch_of(self, model: keras.Model) -> int | None:
        """The latest whose weights the model has now."""
        return latest_match(model, {at: each.signature for at, each in self.moments.items()})

    @functools.cached_property
    def _row_facts(self) -> RowFacts:
        """Rows that repeat by chance may differ in class. They share no group, so are no copies."""
        groups = self.splits.groups
        _, copies = np.unique(self.inputs * (groups.max() + 1) + groups, return_inverse=True)
        return RowFacts(np.arange(len(groups)), np.argsort(self.by_content), groups, copies)

    def recorded(self, epoch: int) -> Recorded:
        found = self.moments[epoch].held_out
        targets = keras.tree.map_structure(lambda leaf: leaf[found.rows], self.targets)
        return Recorded(
            source=FOLDS,
            identity=self.identity,
            n_rows=len(self.is_used),
            share=found.share,
            rows=self._row_facts.take(found.rows),
            predicted=Predicted(targets, found.leaves, found.layout),
            scores=found.scores,
            class_weight=self.class_weight,
            task=self.task,
            n_models=len(self.splits.folds),
            notes=(f"The folds {self.splits.note}.",) if self.splits.note else (),
        )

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
