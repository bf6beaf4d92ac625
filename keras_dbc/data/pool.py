"""A bounded sample of a stream, by class, that does not depend on the stream's order."""

import heapq
from collections.abc import Sequence

import numpy as np

MAX_ROWS = 65_536
MAX_BYTES = 2**30


def capacity_for(row_bytes: int) -> int:
    return max(2, min(MAX_ROWS, MAX_BYTES // max(1, row_bytes)))


class Pool:
    """Keeps each class's rows with the smallest hashes.

    When it is full, the largest class gives up a row, so rare classes are kept whole.
    """

    def __init__(self, example: Sequence[np.ndarray]) -> None:
        self.capacity = capacity_for(sum(leaf[0].nbytes for leaf in example))
        # Pages of an empty array cost no memory until they are written.
        size = self.capacity + 1
        self._leaves = [np.empty((size, *leaf.shape[1:]), leaf.dtype) for leaf in example]
        self._labels, self._source_rows = np.zeros((2, size), np.int64)
        self._heaps: dict[int, list[tuple[int, int]]] = {}  # (-hash, slot), by class
        self._ceilings: dict[int, int] = {}  # the smallest hash that each class gave up
        self._hashes: set[int] = set()
        self._free_slot = 0

    def add(
        self, leaves: Sequence[np.ndarray], row: int, label: int, hash_: int, source_row: int
    ) -> bool:
        """Offer one row of a batch, and return whether it was taken."""
        if hash_ in self._hashes or hash_ >= self._ceilings.get(label, 2**64):
            return False
        slot = self._free_slot
        for store, leaf in zip(self._leaves, leaves, strict=True):
            store[slot] = leaf[row]
        self._labels[slot], self._source_rows[slot] = label, source_row
        self._hashes.add(hash_)
        heapq.heappush(self._heaps.setdefault(label, []), (-hash_, slot))
        self._free_slot = len(self._hashes)
        if len(self._hashes) > self.capacity:
            largest = max(self._heaps, key=lambda c: (len(self._heaps[c]), c))
            negated, self._free_slot = heapq.heappop(self._heaps[largest])
            self._hashes.remove(-negated)
            self._ceilings[largest] = -negated
        return True

    def contents(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """The slots' inputs, labels, whether they hold a row, and their place in the stream."""
        used = slice(0, len(self._hashes) + 1)
        filled = np.arange(used.stop) != self._free_slot
        for store in self._leaves:
            store[self._free_slot] = 0
        leaves = [store[used] for store in self._leaves]
        return leaves, self._labels[used], filled, self._source_rows[used]
