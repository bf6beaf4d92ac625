"""A bounded sample of a stream, by label, that does not depend on the stream's order."""

import heapq
from dataclasses import dataclass
from typing import Any

from keras_dbc.utils.budget import BUDGET


@dataclass(slots=True)
class Row:
    leaves: list[Any]  # a batch of one for each input
    label: int
    source_row: int
    weight: float
    count: int = 1


class Pool:
    """Keeps each label's rows with the smallest hashes.

    When it is full, the largest class gives up a row, so rare classes are kept whole. Once all are
    too small for that, the last class gives up its rows.
    """

    def __init__(self, row_bytes: int) -> None:
        self.capacity = BUDGET.pool_rows(row_bytes)
        self._depth = BUDGET.class_rows(self.capacity)
        self.rows: dict[int, Row] = {}  # by hash
        self._hashes: dict[int, list[int]] = {}  # for each label, a heap of negated hashes
        self._sizes: list[tuple[int, int]] = []  # a heap with (−i, −label) for each i-th row
        self._ceilings: dict[int, int] = {}  # the smallest hash that each label gave up

    def wants(self, label: int, hash_: int, weight: float) -> bool:
        """Whether to `add` this row. A repeat is counted instead."""
        if hash_ in self.rows:
            self.rows[hash_].count += 1
            self.rows[hash_].weight += weight
            return False
        return hash_ < self._ceilings.get(label, 2**64)

    def add(self, row: Row, label: int, hash_: int) -> None:
        self.rows[hash_] = row
        hashes = self._hashes.setdefault(label, [])
        heapq.heappush(hashes, -hash_)
        heapq.heappush(self._sizes, (-max(len(hashes), self._depth), -label))
        if len(self.rows) > self.capacity:
            largest = -heapq.heappop(self._sizes)[1]
            self._ceilings[largest] = -heapq.heappop(self._hashes[largest])
            del self.rows[self._ceilings[largest]]
