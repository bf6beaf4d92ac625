"""Names for the kinds of value that Keras accepts, and that no one class covers."""

from typing import Any, TypeAlias

UserArray: TypeAlias = Any
"""One array of any library: NumPy, SciPy, pandas or a backend. It may be sparse or ragged."""

Matrix: TypeAlias = Any
"""A NumPy array or a SciPy sparse one. A union would not do, as `issparse` does not narrow it."""

Nested: TypeAlias = Any
"""One value, or lists, tuples and dicts of values, as `keras.tree` reads them.

The values are its *leaves*. A model's inputs, outputs and targets are all nested in this way.
"""

Stream: TypeAlias = Any
"""A source of batches, such as a `PyDataset`, a `tf.data.Dataset` or a torch `DataLoader`."""

FitData: TypeAlias = Any
"""Whatever `fit` takes as `x`, `y` or `sample_weight`: nested arrays, a stream, or None."""

Record: TypeAlias = dict[str, Any]
"""Plain values by name, as in a row of a table or an object of JSON."""
