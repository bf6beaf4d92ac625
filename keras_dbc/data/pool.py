"""A bounded sample of a stream, by label, that does not depend on the stream's order."""

import heapq
from dataclasses import dataclass

from keras_dbc.utils.aliases import Matrix
from keras_dbc.utils.budget import BUDGET


@dataclass(slots=True)
class Row:
    leaves: list[Matrix]  # Each input has a batch of one row.
    label: int
    id: int
    weight: float
    count: int = 1


class Pool:
    """Keeps each label's rows with the smallest hashes.

    When it is full, the largest class gives up a row, so rare classes are kept whole. Once all are
    too small for that, the last class gives up its rows.
    """

    def __init__(self, row_bytes: int) -> None:
        self.capacity = BUDGET.pool_rows(row_bytes)
        self._least_class_size = BUDGET.class_rows(self.capacity)
        self.rows: dict[int, Row] = {}  # The key is the row's hash.
        # The heaps hold negated numbers, because `heapq` pops the smallest. Each label has a heap
        # of its hashes, and `_sizes` has (−i, −label) for the i-th row of each label.
        self._hashes: dict[int, list[int]] = {}
        self._sizes: list[tuple[int, int]] = []
        # A label takes no hash above the smallest that it has given up.
        self._ceilings: dict[int, int] = {}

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
        size = max(len(hashes), self._least_class_size)
        heapq.heappush(self._sizes, (-size, -label))
        if len(self.rows) > self.capacity:
            self._drop_from_largest_class()

    def _drop_from_largest_class(self) -> None:
        _, negated_label = heapq.heappop(self._sizes)
        label = -negated_label
        largest_hash = -heapq.heappop(self._hashes[label])
        self._ceilings[label] = largest_hash
        del self.rows[largest_hash]
