"""NumPy's functions in each library's own terms, so that the search is written once.

`keras.ops` would not do. On TensorFlow it counts in int32, which a GPU keeps in host memory, and
on torch it makes a tensor of each constant, and so waits for the device.
"""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Tensor: TypeAlias = Any  # an array of NumPy or of any backend, which share no type


class Arrays:
    """The functions of `library`, which are called with the axis as a positional argument.

    A backend's subclass overrides those that differ from NumPy's.
    """

    library: Any = np

    def __getattr__(self, name: str) -> Any:
        return getattr(self.library, name)

    def take(self, values: Any, rows: Any) -> Any:
        """A copy of these rows."""
        return values.take(rows, axis=0)

    def pick(self, values: Any, columns: Any) -> Any:
        """values[i, columns[i]] for each row i."""
        return values[self.library.arange(len(values)), columns]

    def cast(self, values: Any, dtype: Any) -> Any:
        return values.astype(dtype)

    def put(self, values: Any, places: Any, new: Any) -> Any:
        """`values` with `new` at `places`. The original may be changed."""
        values[places] = new
        return values

    def weighted_sums(self, values: Any, rows: Any, weights: Any) -> Any:
        """Σ weights[i, j] · values[rows[i, j]] for each i."""
        shape = (-1,) + (1,) * (len(values.shape) - 1)
        weights, js = self.cast(weights, values.dtype), range(rows.shape[1])
        return sum(self.take(values, rows[:, j]) * self.reshape(weights[:, j], shape) for j in js)


class _Host(Arrays):
    """NumPy is slow along a short last axis, such as that of a matrix's classes."""

    def pick(self, values: Any, columns: Any) -> Any:
        if values.shape[1] == 1:
            return values[:, 0]
        flat = values.reshape(-1, *values.shape[2:])
        return flat.take(np.arange(0, len(flat), values.shape[1]) + columns, axis=0)

    def sum(self, values: Any, axis: int) -> Any:
        return np.ascontiguousarray(values.swapaxes(0, axis)).sum(0)

    def amax(self, values: Any, axis: int) -> Any:
        return np.ascontiguousarray(values.swapaxes(0, axis)).max(0)

    def weighted_sums(self, values: Any, rows: Any, weights: Any) -> Any:
        """A sparse product reads each row in place. Copies can cost as much as a small model."""
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        recipe = sparse.csr_array((weights.ravel(), rows.ravel(), starts), (len(rows), len(values)))
        return (recipe @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


HOST = _Host()
