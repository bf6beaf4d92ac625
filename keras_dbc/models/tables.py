"""Rows for the engine: kept between epochs when they fit, and read in blocks when they do not.

Unless they are few, they are kept in the host's memory, and leave an accelerator's to training.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from keras_dbc.models.engine import Engine
from keras_dbc.models.inputs import as_fed
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.convert import to_numpy

_T = TypeVar("_T")
Read = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Block:
    """Groups of rows that share one table, in which a row that they repeat appears once."""

    groups: slice
    rows: np.ndarray  # the distinct rows
    local: np.ndarray  # the groups, as places in `rows`


class Tables:
    """The points of (n, g) groups of rows, block by block.

    Args:
        engine: Places and encodes them.
        groups: Row numbers. The rows of one group are always in one table.
        read: Gives the model's inputs for some rows.
        is_sparse: Whether it makes them from a sparse matrix.
    """

    def __init__(
        self, engine: Engine, groups: np.ndarray, read: Read, is_sparse: bool = False
    ) -> None:
        self._engine, self._groups, self._read = engine, groups, read
        row_bytes = 4 * (engine.classifier.values_per_point + engine.classifier.head.n_classes)
        self._chunks = Chunks(BUDGET.groups_per_table(groups, row_bytes, is_sparse))
        self._kept: tuple[Block, list[np.ndarray]] | None = None

    def _inputs(self, part: slice) -> tuple[Block, list[np.ndarray]]:
        groups = self._groups[part]
        rows, local = np.unique(groups, return_inverse=True)
        size = len(rows)
        if (
            len(groups) < len(self._groups)
            and self._engine.classifier.caller.runtime.on_accelerator
        ):
            size = self._chunks.size * groups.shape[1]  # each new length would cause a new trace
        return Block(part, rows, local.reshape(groups.shape)), self._read(np.resize(rows, size))

    def _whole_table(self, part: slice) -> tuple[Block, Sequence[Any]]:
        """Keeps the inputs or, if frozen layers encode them, the points."""
        engine, space = self._engine, self._engine.classifier.space
        keeps_points = space.steps and space.fixed_weights is not None
        if self._kept is None:
            block, inputs = self._inputs(part)
            inputs = as_fed(inputs, engine.classifier.inputs)
            leaves = [to_numpy(leaf) for leaf in engine.points(inputs)] if keeps_points else inputs
            if sum(leaf.nbytes for leaf in leaves) <= BUDGET.resident:
                leaves = engine.place(leaves)
            self._kept = block, leaves
        block, leaves = self._kept
        table = engine.place(leaves)
        return block, table if keeps_points else engine.encode(table)

    def map(self, work: Callable[[Block, Sequence[Any]], _T]) -> list[_T]:
        """`work` on each block and its table, with the model set up for measuring."""
        n, reading = len(self._groups), dict[tuple[int, int], Future[Any]]()

        def on_block(part: slice) -> _T:
            if part == slice(0, n):
                return work(*self._whole_table(part))
            self._kept, ahead = None, reading.pop((part.start, part.stop), None)
            block, inputs = ahead.result() if ahead else self._inputs(part)
            # The next block is read while this one is searched. It is placed from this thread,
            # because a new one does not inherit the current device.
            table = self._engine.points(inputs)
            following = part.stop, min(2 * part.stop - part.start, n)
            reading.clear()
            if part.stop < n:
                reading[following] = reader.submit(self._inputs, slice(*following))
            return work(block, table)

        with ThreadPoolExecutor(1) as reader, self._engine.measuring():
            return list(self._chunks.map(on_block, n))
