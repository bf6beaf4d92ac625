"""NumPy's functions in each library's own terms, so that the search is written once.

`keras.ops` would not do. On TensorFlow it counts in int32, which a GPU keeps in host memory, and
on torch it makes a tensor of each constant, and so waits for the device.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Tensor: TypeAlias = Any
"""An array of NumPy or of any backend. They share no class."""

DType: TypeAlias = Any
"""The `dtype` of such an array."""


class Arrays:
    """The functions of `library`, which are called with the axis as a positional argument.

    A backend's subclass overrides those that differ from NumPy's.
    """

    library: ModuleType = np

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return getattr(self.library, name)

    def take(self, values: Tensor, rows: Tensor) -> Tensor:
        """A copy of these rows."""
        return values.take(rows, axis=0)

    def pick(self, values: Tensor, columns: Tensor) -> Tensor:
        """values[i, columns[i]] for each row i."""
        return values[self.library.arange(len(values)), columns]

    def cast(self, values: Tensor, dtype: DType) -> Tensor:
        return values.astype(dtype)

    def put(self, values: Tensor, indices: Tensor, new: Tensor) -> Tensor:
        """`values` with `new` at `indices`. The original may be changed."""
        values[indices] = new
        return values

    def weighted_sums(self, values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """Σ weights[i, j] · values[rows[i, j]] for each i."""
        one_per_row = (-1,) + (1,) * (len(values.shape) - 1)
        weights = self.cast(weights, values.dtype)
        return sum(
            self.take(values, rows[:, j]) * self.reshape(weights[:, j], one_per_row)
            for j in range(rows.shape[1])
        )


class _Host(Arrays):
    """NumPy, arranged to avoid its slow loops along a short last axis, such as that of classes."""

    def pick(self, values: Tensor, columns: Tensor) -> Tensor:
        if values.shape[1] == 1:
            return values[:, 0]
        flat = values.reshape(-1, *values.shape[2:])
        return flat.take(np.arange(0, len(flat), values.shape[1]) + columns, axis=0)

    def sum(self, values: Tensor, axis: int) -> Tensor:
        return np.ascontiguousarray(values.swapaxes(0, axis)).sum(0)

    def amax(self, values: Tensor, axis: int) -> Tensor:
        return np.ascontiguousarray(values.swapaxes(0, axis)).max(0)

    def weighted_sums(self, values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """A sparse product reads each row in place. Copies can cost as much as a small model."""
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        mixing = sparse.csr_array((weights.ravel(), rows.ravel(), starts), (len(rows), len(values)))
        sums = mixing @ values.reshape(len(values), -1)
        return sums.reshape(-1, *values.shape[1:])


HOST = _Host()
