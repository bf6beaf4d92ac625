"""Rows on the device: kept there between epochs when they fit, and streamed when they do not."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.classifier import Classifier
from keras_dbc.engine.engine import Engine

RESIDENT_BYTES = 640 * 2**20
STREAMED_BYTES = 192 * 2**20


@dataclass(frozen=True)
class Block:
    """Groups of rows that share one table, in which a row that they repeat appears once."""

    groups: slice
    rows: np.ndarray  # the distinct rows
    local: np.ndarray  # the groups, as places in `rows`


def bytes_per_row(classifier: Classifier) -> int:
    return 4 * classifier.values_per_point + 4 * classifier.head.n_classes


class Tables:
    """The points of (n, g) groups of rows, block by block.

    Args:
        engine: Places and encodes them.
        groups: Row numbers. The rows of one group are always in one table.
        read: Gives the model's inputs for some rows.
    """

    def __init__(
        self, engine: Engine, groups: np.ndarray, read: Callable[[np.ndarray], list[np.ndarray]]
    ) -> None:
        self._engine, self._read = engine, read
        row_bytes = bytes_per_row(engine.classifier) / engine.memory_share
        fits = len(np.unique(groups)) * row_bytes <= RESIDENT_BYTES
        step = len(groups) if fits else max(1, int(STREAMED_BYTES / row_bytes / groups.shape[1]))
        self.blocks = []
        for start in range(0, len(groups), step):
            part = slice(start, start + step)
            rows, local = np.unique(groups[part], return_inverse=True)
            self.blocks.append(Block(part, rows, local.reshape(-1, groups.shape[1])))
        self._size = max(len(block.rows) for block in self.blocks)
        self._resident: Sequence[Any] | None = None

    def _load(self, block: Block) -> list[Any]:
        """Every table has the same length, so that none causes a new trace."""
        return self._engine.place(self._read(np.resize(block.rows, self._size)))

    def __iter__(self) -> Iterator[tuple[Block, Sequence[Any]]]:
        engine, first = self._engine, self.blocks[0]
        if len(self.blocks) == 1:
            frozen = engine.classifier.space.frozen
            if self._resident is None:
                inputs = self._load(first)
                self._resident = engine.encode(inputs) if frozen else inputs
            yield first, self._resident if frozen else engine.encode(self._resident)
            return
        with ThreadPoolExecutor(1) as loader:  # the next block loads while this one is searched
            inputs = self._load(first)
            for block, following in zip(self.blocks, [*self.blocks[1:], None], strict=True):
                loading = loader.submit(self._load, following) if following else None
                yield block, engine.encode(inputs)
                inputs = loading.result() if loading else []
