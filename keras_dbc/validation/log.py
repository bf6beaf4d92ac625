"""What one pass over validation data showed, within a bounded memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends.base import Runtime
from keras_dbc.data.columns import Column, split_inputs
from keras_dbc.data.hashing import Identity, scan, with_labels
from keras_dbc.data.streams import replica_shares
from keras_dbc.held_out import RowFacts, Scores
from keras_dbc.models import showing
from keras_dbc.models.held_out import Recorded
from keras_dbc.models.scoring import Predicted
from keras_dbc.stopping.curves import VALIDATION
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import DivergedError, LeftOutError
from keras_dbc.utils.failures import attempt

_HASHED_VALUES = 2048  # of each input's row
_MOST_LEFT_OUT = 0.1  # of the rows, whose predictions are NaN
_NAMED_ROWS = 5


class RowHashes(NamedTuple):
    """A batch's, by which a row is known again in another order."""

    inputs: np.ndarray
    with_targets: np.ndarray


class _Part(NamedTuple):
    batch: int
    ids: np.ndarray
    hashes: RowHashes
    predicted: Predicted

    def thinned(self, stride: int) -> "_Part":
        """The same rows stay in every pass, whatever their order."""
        kept = self.hashes.with_targets % np.uint64(stride) == 0
        hashes = RowHashes(*(values[kept] for values in self.hashes))
        return _Part(self.batch, self.ids[kept], hashes, self.predicted.take(kept))

    @property
    def n_bytes(self) -> int:
        leaves = keras.tree.flatten((self.predicted.targets, self.predicted.leaves))
        return sum(leaf.nbytes for leaf in leaves) + 3 * self.ids.nbytes


class ValidationLog:
    """
    Args:
        runtime: The model's.
        known: The hashes of an earlier pass, if this one has the same batches.

    Attributes:
        hashes: Of each batch.
    """

    def __init__(self, runtime: Runtime, known: Sequence[RowHashes] = ()) -> None:
        self._runtime = runtime
        self._known = known
        self._parts: list[_Part] = []
        self._losses: list[Nested] = []  # so far, after each batch
        self._stride = 1
        self._n_bytes = 0
        self._n_rows = 0
        self.hashes: list[RowHashes] = []

    def add(self, batch: Nested, logs: dict[str, Nested], shown: Nested) -> None:
        number = len(self.hashes)
        predicted = None if shown is None else showing.on_host(self._runtime.gathered(shown))
        hashes = self._known[number] if number < len(self._known) else self._hashes_of(batch)
        n_rows = len(hashes.inputs) if predicted is None else len(predicted.leaves[-1])
        ids = np.arange(self._n_rows, self._n_rows + n_rows)
        if len(hashes.inputs) != n_rows:  # The predictions are also those of other workers.
            hashes = RowHashes(*[with_labels(ids.astype(np.uint64), 1)] * 2)
        self.hashes.append(hashes)
        self._losses.append(logs.get("loss", math.nan))
        self._n_rows += n_rows
        if not n_rows:
            return
        predicted = predicted or showing.without_outputs(n_rows)
        part = _Part(number, ids, hashes, predicted)
        self._parts.append(part if self._stride == 1 else part.thinned(self._stride))
        self._n_bytes += self._parts[-1].n_bytes
        if self._n_bytes > BUDGET.predictions and sum(len(p.ids) for p in self._parts) > 64:
            self._stride *= 2
            self._parts = [part.thinned(self._stride) for part in self._parts]
            self._n_bytes = sum(part.n_bytes for part in self._parts)

    def _hashes_of(self, batch: Nested) -> RowHashes:
        inputs = []
        with_targets = []
        for share in replica_shares(self._runtime.gathered(batch)):
            x, y, _ = keras.utils.unpack_x_y_sample_weight(share)
            inputs.append(row_hashes(x))
            of_targets = None if y is None else attempt(lambda y=y: row_hashes(y))  # type: ignore[misc]
            with_targets.append(with_labels(inputs[-1], 0 if of_targets is None else of_targets))
        return RowHashes(np.concatenate(inputs), np.concatenate(with_targets))

    def recorded(self, scores: Scores, has_loss: bool, groups: np.ndarray | None) -> Recorded:
        """
        Args:
            scores: What Keras logged of the pass.
            has_loss: Whether the model has a compiled loss.
            groups: The user's, by row.
        """
        parts = [part for part in self._parts if len(part.ids)]
        if not parts:
            raise LeftOutError("the validation data gave no rows")
        predicted = showing.joined([part.predicted for part in parts])
        ids = np.concatenate([part.ids for part in parts])
        duplicates, ranks = map(np.concatenate, zip(*(part.hashes for part in parts), strict=True))
        batches = np.repeat([part.batch for part in parts], [len(part.ids) for part in parts])
        if not (has_loss and predicted.layout.n_outputs):
            if "loss" not in scores:
                raise LeftOutError("the model's own test_step logs no loss")
            predicted.leaves[-1] = self._row_losses(batches, scores["loss"])
        rows = RowFacts(ids, ranks, ids if groups is None else groups[ids], duplicates)

        is_known = np.ones(len(ids), bool)
        for outputs in (*predicted.leaves[: predicted.layout.n_outputs], predicted.leaves[-1]):
            is_known &= np.isfinite(outputs).reshape(len(ids), -1).all(axis=1)
        n_unknown = len(ids) - is_known.sum()
        if n_unknown > max(_MOST_LEFT_OUT * len(ids), min(2, len(ids) // 4)):
            raise DivergedError
        all_hashes = np.concatenate([hashes.with_targets for hashes in self.hashes])
        return Recorded(
            source=VALIDATION,
            identity=f"{VALIDATION}-{Identity.of(all_hashes).fingerprint}-{self._n_rows}",
            n_rows=self._n_rows,
            share=len(ids) / self._n_rows,
            rows=rows.take(is_known) if n_unknown else rows,
            predicted=predicted.take(is_known) if n_unknown else predicted,
            scores={} if n_unknown else scores,
            notes=(_on_left_out(ids[~is_known]),) if n_unknown else (),
            batches=batches[is_known],
        )

    def _row_losses(self, batches: np.ndarray, mean: float) -> np.ndarray:
        sizes = np.array([len(hashes.inputs) for hashes in self.hashes])
        running = np.array([to_numpy(self._runtime.gathered(loss)).mean() for loss in self._losses])
        losses = showing.batch_losses(running, sizes)
        return showing.row_losses(losses, sizes, batches, mean)


def row_hashes(values: Nested) -> np.ndarray:
    columns = []
    for column in split_inputs([leaf for leaf in keras.tree.flatten(values) if leaf is not None])[
        1
    ]:
        if column.matrix is None and column.width > _HASHED_VALUES:
            flat = column.take(slice(None)).reshape(len(column), -1)
            column = Column(flat[:, :: math.ceil(column.width / _HASHED_VALUES)])
        columns.append(column)
    return scan(columns, as_fed=True)[0]


def _on_left_out(ids: np.ndarray) -> str:
    named = ", ".join(map(str, ids[:_NAMED_ROWS].tolist()))
    more = f" and {len(ids) - _NAMED_ROWS} more" if len(ids) > _NAMED_ROWS else ""
    rows = "row" if len(ids) == 1 else "rows"
    return (
        f"The prediction is NaN for validation {rows} {named}{more}, which the figures leave out."
    )
