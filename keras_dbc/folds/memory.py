"""What a model's folds found in a fit, for a second fit and for `assess`."""

import functools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends.arrays import Tensor
from keras_dbc.folds.batches import FirstEpoch
from keras_dbc.folds.rows import Rows
from keras_dbc.folds.sample import Sample
from keras_dbc.folds.splits import Splits
from keras_dbc.folds.starting_weights import still_has
from keras_dbc.held_out import RowFacts, Scores
from keras_dbc.models.held_out import Recorded
from keras_dbc.models.scoring import Predicted
from keras_dbc.models.signature import Signature, latest_match
from keras_dbc.stopping.curves import FOLDS
from keras_dbc.tasks import Task
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.sorting import inverse_permutation

# A record lives as long as its model, and holds no reference to it.
_RECORDS: weakref.WeakKeyDictionary[keras.Model, "FoldRecord"] = weakref.WeakKeyDictionary()


class FoldPredictions(NamedTuple):
    """By folds that did not train on the rows.

    Attributes:
        rows: The number of each that is `predicted`.
        share: Of all the held-out rows. Where their predictions would not fit, it is below 1.
        scores: The mean of `by_fold`, weighted by the folds' rows.
        by_fold: What `evaluate` gives for each.
        batches: For each prediction, the number of its batch among those of all the folds.
    """

    rows: np.ndarray
    predicted: Predicted
    share: float
    scores: Scores
    by_fold: tuple[Scores, ...] = ()
    batches: np.ndarray | None = None


@dataclass(frozen=True)
class FoldState:
    """Each value has an entry for each fold. While the folds train, it stays on their device.

    Attributes:
        weights: By index among the model's variables and buffers.
        optimizer: Empty if it was not asked for.
    """

    weights: dict[int, Tensor]
    optimizer: list[Tensor]

    def on_host(self) -> "FoldState":
        weights = {index: _stacked(values) for index, values in self.weights.items()}
        return FoldState(weights, [_stacked(values) for values in self.optimizer])


def _stacked(by_fold: Tensor) -> np.ndarray:
    if isinstance(by_fold, list):
        return np.stack([to_numpy(value) for value in by_fold])
    return to_numpy(by_fold)


@dataclass(frozen=True)
class Checkpoint:
    """The folds at the end of one epoch."""

    signature: Signature  # of the model's own weights then
    weights: FoldState
    held_out: FoldPredictions


@dataclass
class FoldRecord:
    """
    Attributes:
        identity, by_content, inputs, class_weight: Those of the `Rows`.
        indices: Likewise, or None if the fit's other measurements have only a sample of the rows.
        task: As the rows were read, and the model's output bore out.
        is_partial: Whether the rows are only the first of a stream's.
        first_epoch: Those of a stream whose next fit may begin with others.
        frozen: The `frozen_values` of the weights that the folds share with the model.
        curves: {key: {epoch: value}} of the scores.
        checkpoints: By epoch, those whose weights the model may end with.
        optimizer, iterations, optimizer_state: The model's, its steps, and the folds' at the end.
    """

    identity: str
    by_content: np.ndarray
    inputs: np.ndarray
    indices: np.ndarray | None
    splits: Splits
    task: Task | None = None
    class_weight: Mapping[int, float] | None = None
    is_partial: bool = False
    first_epoch: FirstEpoch | None = None
    frozen: dict[int, bytes] = field(default_factory=dict)
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    optimizer: "weakref.ref[keras.Optimizer] | None" = None
    iterations: int = 0
    optimizer_state: list[np.ndarray] = field(default_factory=list)
    sample: Sample | None = None

    def move_to_host(self) -> None:
        self.checkpoints = {
            epoch: replace(checkpoint, weights=checkpoint.weights.on_host())
            for epoch, checkpoint in self.checkpoints.items()
        }

    def epoch_of(self, model: keras.Model) -> int | None:
        """The latest whose weights the model has now."""
        if not still_has(model, self.frozen):
            return None
        return latest_match(model, {at: each.signature for at, each in self.checkpoints.items()})

    @functools.cached_property
    def _row_facts(self) -> RowFacts:
        """Rows that repeat by chance may differ in class. They are no duplicates."""
        groups = self.splits.groups
        _, duplicates = np.unique(self.inputs * (groups.max() + 1) + groups, return_inverse=True)
        return RowFacts(
            np.arange(len(groups)), inverse_permutation(self.by_content), groups, duplicates
        )

    def recorded(self, epoch: int) -> Recorded:
        found = self.checkpoints[epoch].held_out
        notes = [self.splits.sentence]
        if self.is_partial:
            notes.append(f"They hold out only the first epoch's {len(self.inputs):,} samples.")
        return Recorded(
            source=FOLDS,
            identity=self.identity,
            n_rows=len(self.inputs),
            share=found.share,
            rows=self._row_facts.take(found.rows),
            predicted=found.predicted,
            scores=found.scores,
            class_weight=self.class_weight,
            task=self.task,
            n_models=len(self.splits.folds),
            notes=tuple(notes),
            by_fold=found.by_fold,
            fold_of=self.splits.fold_of,
            batches=found.batches,
        )

    def numbers_in(self, rows: Rows) -> np.ndarray:
        """Each recorded row's number among the same rows in another order."""
        return rows.by_content[inverse_permutation(self.by_content)]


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
