"""Rows for the engine: kept between epochs when they fit, and read in blocks when they do not.

Unless they are few, they are kept in the host's memory, and leave an accelerator's to training.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.models.engine import Engine
from keras_dbc.models.inputs import as_fed
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.convert import to_numpy

_T = TypeVar("_T")
Read = Callable[[np.ndarray], list[np.ndarray]]
"""Gives a model's inputs for some row numbers."""


@dataclass(frozen=True)
class Block:
    """Groups of rows that share one table, in which a row that they repeat appears once.

    Attributes:
        groups: Which of all the groups these are.
        rows: Their distinct rows.
        local: The groups, as indices in `rows`.
    """

    groups: slice
    rows: np.ndarray
    local: np.ndarray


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
        self._engine = engine
        self._groups = groups
        self._read = read
        row_bytes = 4 * (engine.classifier.values_per_point + engine.classifier.head.n_classes)
        self._chunks = Chunks(BUDGET.groups_per_table(groups, row_bytes, is_sparse))
        self._kept: tuple[Block, list[np.ndarray]] | None = None

    def _read_block(self, part: slice) -> tuple[Block, list[np.ndarray]]:
        groups = self._groups[part]
        rows, local = np.unique(groups, return_inverse=True)
        size = len(rows)
        is_one_of_several = len(groups) < len(self._groups)
        if is_one_of_several and self._engine.classifier.caller.runtime.on_accelerator:
            # All blocks get one length, as each new length would cause a new trace.
            size = self._chunks.size * groups.shape[1]
        block = Block(part, rows, local.reshape(groups.shape))
        return block, self._read(np.resize(rows, size))

    def _whole_table(self, part: slice) -> tuple[Block, Tensors]:
        """Keeps the inputs or, if frozen layers encode them, the points."""
        engine = self._engine
        space = engine.classifier.space
        keeps_points = bool(space.steps) and space.fixed_weights is not None
        if self._kept is None:
            block, inputs = self._read_block(part)
            leaves = as_fed(inputs, engine.classifier.inputs)
            if keeps_points:
                leaves = [to_numpy(leaf) for leaf in engine.points(leaves)]
            if sum(leaf.nbytes for leaf in leaves) <= BUDGET.resident:
                leaves = engine.place(leaves)
            self._kept = block, leaves
        block, leaves = self._kept
        table = engine.place(leaves)
        if not keeps_points:
            table = engine.encode(table)
        return block, table

    def map(self, work: Callable[[Block, Tensors], _T]) -> list[_T]:
        """`work` on each block and its table, with the model set up for measuring."""
        n_groups = len(self._groups)
        # This holds the one block that is being read ahead, by its start and stop.
        reading: dict[tuple[int, int], Future[tuple[Block, list[np.ndarray]]]] = {}

        def on_block(part: slice) -> _T:
            if part == slice(0, n_groups):
                return work(*self._whole_table(part))
            self._kept = None
            ahead = reading.pop((part.start, part.stop), None)
            block, inputs = ahead.result() if ahead else self._read_block(part)
            # The next block is read while this one is searched. It is placed from this thread,
            # because a new one does not inherit the current device.
            table = self._engine.points(inputs)
            reading.clear()
            if part.stop < n_groups:
                length = part.stop - part.start
                following = slice(part.stop, min(part.stop + length, n_groups))
                reading[following.start, following.stop] = reader.submit(
                    self._read_block, following
                )
            return work(block, table)

        with ThreadPoolExecutor(1) as reader, self._engine.measuring():
            return list(self._chunks.map(on_block, n_groups))
