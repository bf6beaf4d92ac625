"""Each fold's pass over its held-out rows, and what all the passes give together."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Batch
from keras_dbc.folds.memory import FoldPredictions
from keras_dbc.held_out import Scores
from keras_dbc.models import showing
from keras_dbc.models.scoring import OutputLayout, Predicted
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import DivergedError, NoFoldsError


class Tested(NamedTuple):
    """How to read a test step's tensors: its logs, the targets' leaves, and then the outputs'.

    Attributes:
        targets: Their nesting.
        layout: None if the step has not shown its loss any.
    """

    keys: list[str]
    targets: Nested
    layout: OutputLayout | None


class Passes:
    """Where the predictions of `n_rows` would not fit in memory, it keeps an even sample."""

    def __init__(self, n_rows: int, tested: Callable[[], Tested]) -> None:
        self._n_rows = n_rows
        self._tested = tested  # It is known only once a step has been traced.
        self._stride = 0
        self._n_seen = 0
        self._parts: list[Predicted] = []
        self._indices: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []  # of each fold's batches
        self._losses: list[list[Tensor]] = []  # so far, after each of those
        self._by_fold: list[Scores] = []

    def add(self, batches: Sequence[Batch], steps: Iterable[Tensors]) -> None:
        """The next fold's."""
        losses = []
        for tensors, batch in zip(steps, batches, strict=True):
            logs = dict(zip(self._tested().keys, tensors, strict=False))
            if "loss" not in logs:
                raise NoFoldsError("the model's own test_step logs no loss")
            losses.append(logs["loss"])
            self._keep(self._predicted(tensors[len(logs) :], len(batch.rows)))
        self._losses.append(losses)
        self._sizes.append(np.array([len(batch.rows) for batch in batches]))
        self._by_fold.append({key: _as_score(value) for key, value in logs.items()})

    def _predicted(self, shown: Tensors, n_rows: int) -> Predicted:
        """Its targets stay flat until all are joined."""
        layout = self._tested().layout
        arrays = [showing.as_array(tensor) for tensor in shown]
        if layout is None or any(array.shape[:1] != (n_rows,) for array in arrays):
            return showing.without_outputs(n_rows)
        n_targets = len(arrays) - layout.n_outputs - sum(layout.is_attached)
        leaves = [*arrays[n_targets:], np.zeros(n_rows, "float32")]
        return Predicted(tuple(arrays[:n_targets]), leaves, layout)

    def _keep(self, predicted: Predicted) -> None:
        n_rows = len(predicted.leaves[-1])
        if not all(np.isfinite(o).all() for o in predicted.leaves[: predicted.layout.n_outputs]):
            raise DivergedError
        if not self._stride:
            n_bytes = self._n_rows * sum(leaf[0].nbytes for leaf in predicted.leaves)
            self._stride = math.ceil(n_bytes / BUDGET.predictions)
        kept = np.arange(-self._n_seen % self._stride, n_rows, self._stride)
        if len(kept):
            self._parts.append(predicted if len(kept) == n_rows else predicted.take(kept))
            self._indices.append(self._n_seen + kept)
        self._n_seen += n_rows

    @property
    def tell_padding(self) -> bool:
        """Whether the loss has been shown a mask, or a weight for each position."""
        targets, _, layout = self._parts[0]
        n_weights = len(keras.tree.flatten(self._tested().targets[1:]))
        has_weights = any(leaf.ndim > 1 for leaf in targets[len(targets) - n_weights :])
        return has_weights or any(layout.is_attached[::2])

    def together(self, ids: np.ndarray, ranks: np.ndarray, has_loss: bool) -> FoldPredictions:
        """
        Args:
            ids: The rows, in the order in which they were scored.
            ranks: Each one's index in the order in which the predictions are wanted.
            has_loss: Whether the model has a compiled loss.
        """
        weights = [sizes.sum() for sizes in self._sizes]
        scores: Scores = {
            key: _as_score(np.average([own[key] for own in self._by_fold], 0, weights))
            for key in self._by_fold[0]
        }
        predicted = showing.joined(self._parts)
        if predicted.targets:
            targets = keras.tree.pack_sequence_as(self._tested().targets, predicted.targets)
            predicted = predicted._replace(targets=targets)
        indices = np.concatenate(self._indices)
        sizes = np.concatenate(self._sizes)
        batches = np.arange(len(sizes), dtype="int32").repeat(sizes)[indices]
        if not (has_loss and predicted.layout.n_outputs):
            if not math.isfinite(scores["loss"]):
                raise DivergedError
            predicted.leaves[-1] = self._row_losses(batches, scores["loss"])
        order = np.argsort(ranks[indices])
        share = len(indices) / self._n_rows
        by_fold = tuple(self._by_fold)
        rows = ids[indices[order]]
        return FoldPredictions(rows, predicted.take(order), share, scores, by_fold, batches[order])

    def _row_losses(self, batches: np.ndarray, mean: float) -> np.ndarray:
        losses = [
            showing.batch_losses(np.array([to_numpy(loss).mean() for loss in running]), sizes)
            for running, sizes in zip(self._losses, self._sizes, strict=True)
        ]
        sizes = np.concatenate(self._sizes)
        return showing.row_losses(np.concatenate(losses), sizes, batches, mean)


def _as_score(value: Tensor) -> float | np.ndarray:
    array = showing.as_array(value)
    return array if array.ndim else float(array)
