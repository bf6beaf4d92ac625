"""Tells whether weights have changed, without bringing them back from an accelerator."""

import zlib
from collections.abc import Iterable, Sequence

import keras
import numpy as np
from keras import ops

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Runtime


def checksum(tensors: Iterable[Tensor]) -> int:
    """A CRC of the values of arrays or weights."""
    total = 0
    for tensor in tensors:
        values = np.ascontiguousarray(keras.ops.convert_to_numpy(tensor))
        total = zlib.crc32(values.reshape(-1).view(np.uint8).data, total)
    return total


class Checksum:
    """Call it for the checksum of the weights' present values.

    On an accelerator it first compares sums that are computed there, and reads the weights only if
    those have changed.
    """

    def __init__(self, runtime: Runtime, weights: Sequence[keras.Variable]) -> None:
        self._runtime = runtime
        self._weights = weights
        self._sums: int | None = None
        self._value = 0

        self._compiled_sums = runtime.compile(lambda shared, split: [_sums(weights)])

    def __call__(self) -> int:
        if not (self._weights and self._runtime.on_accelerator and self._runtime.runs_alone):
            return checksum(self._weights)
        row_per_replica = np.zeros(self._runtime.replicas, "float32")
        with self._runtime.measuring():
            sums = checksum(self._compiled_sums([], [row_per_replica]))
        if sums != self._sums:
            self._sums = sums
            self._value = checksum(self._weights)
        return self._value


def quick_checksum(tensors: Sequence[Tensor], on_accelerator: bool) -> int:
    """On an accelerator it is of sums that are computed there."""
    if not (on_accelerator and tensors):
        return checksum(tensors)
    return checksum([_sums(tensors)])


def _sums(tensors: Sequence[Tensor]) -> Tensor:
    values = [ops.cast(tensor, "float32") for tensor in tensors]
    return ops.stack([total for value in values for total in (ops.sum(value), ops.sum(value**2))])
