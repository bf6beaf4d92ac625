"""Rows for the engine: kept between epochs when they fit, and read in blocks when they do not.

They are kept in the host's memory, so that all of an accelerator's is left to training.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.data.convert import to_numpy
from keras_dbc.engine.engine import Engine

RESIDENT_BYTES = 640 * 2**20
STREAMED_BYTES = 192 * 2**20
_SPARSE_SHARE = 1 / 8  # of those sizes, for rows that take far more room here than in the data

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
        self._own_share = _SPARSE_SHARE if is_sparse else 1.0
        self._lay_out()

    def _lay_out(self) -> None:
        classifier, groups = self._engine.classifier, self._groups
        self._memory_share = self._engine.memory_share
        row_bytes = 4 * (classifier.values_per_point + classifier.head.n_classes)
        cost = row_bytes / (self._memory_share * self._own_share)
        fits = len(np.unique(groups)) * cost <= RESIDENT_BYTES
        step = len(groups) if fits else max(1, int(STREAMED_BYTES / cost / groups.shape[1]))
        self.blocks = []
        for start in range(0, len(groups), step):
            part = slice(start, min(start + step, len(groups)))
            rows, local = np.unique(groups[part], return_inverse=True)
            self.blocks.append(Block(part, rows, local.reshape(-1, groups.shape[1])))
        self._size = max(len(block.rows) for block in self.blocks)
        self._kept: list[np.ndarray] | None = None

    def _inputs(self, block: Block) -> list[np.ndarray]:
        """Every table has the same length, so that none causes a new trace."""
        return self._read(np.resize(block.rows, self._size))

    def _whole_table(self) -> Sequence[Any]:
        """Keeps the inputs or, if frozen layers encode them, the points."""
        engine, space = self._engine, self._engine.classifier.space
        keeps_points = space.cuts and space.frozen
        if self._kept is None:
            inputs = engine.classifier.prepare(self._inputs(self.blocks[0]))
            self._kept = list(map(to_numpy, engine.points(inputs))) if keeps_points else inputs
        return engine.place(self._kept) if keeps_points else engine.points(self._kept)

    def __iter__(self) -> Iterator[tuple[Block, Sequence[Any]]]:
        if self._memory_share != self._engine.memory_share:  # memory has run out since
            self._lay_out()
        engine, first = self._engine, self.blocks[0]
        if len(self.blocks) == 1:
            yield first, self._whole_table()
            return
        # The next block is read while this one is searched. It is placed from this thread,
        # because a new one does not inherit the current device.
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(self._inputs, first)
            for index, block in enumerate(self.blocks, 1):
                table = engine.points(reading.result())
                if index < len(self.blocks):
                    reading = reader.submit(self._inputs, self.blocks[index])
                yield block, table
