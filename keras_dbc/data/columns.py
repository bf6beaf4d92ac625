"""One input array of any library, read a few rows at a time as NumPy."""

from typing import Any

import keras
import numpy as np

_READ_BY_ROW = ("pandas", "tensorflow", "jax", "jaxlib", "torch")


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def to_numpy(value: Any) -> np.ndarray:
    """Convert an array of any library, whichever backend Keras runs on."""
    if hasattr(value, "detach"):  # torch
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value)
    if array.dtype == object and library_of(value) == "pandas":  # columns of mixed types
        try:
            return value.to_numpy(dtype=np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            return array
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


class Column:
    """Rows of one input. `name` is what error messages call it."""

    def __init__(self, values: Any, name: str = "x") -> None:
        kind = type(values).__name__
        if (
            "Sparse" in kind
            or "Ragged" in kind
            or library_of(values) == "scipy"
            or getattr(values, "is_sparse", False) is True
        ):
            raise ValueError(
                f"{name} is a {kind}. Points between rows need dense inputs of one shape. "
                "Convert it to a dense, padded array."
            )
        is_array = isinstance(values, list | tuple) or hasattr(values, "__array__")
        is_known = isinstance(values, np.ndarray) or library_of(values) in _READ_BY_ROW
        self._values: Any = np.asarray(values) if is_array and not is_known else values
        self.shape = tuple(self._values.shape) if is_array else ()
        if not self.shape:
            raise ValueError(
                f"{name} is of type {kind} and has no rows. Pass an array, a list or dict of "
                "arrays, a tf.data.Dataset, a keras.utils.PyDataset or a torch DataLoader."
            )
        self.dtype = self.take(slice(0, 1)).dtype
        if self.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} has dtype {self.dtype}, and points between rows need numbers. Encode it "
                "before the model: for text, apply TextVectorization to the data, not in the model."
            )

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        library = library_of(self._values)
        if library == "pandas":
            return to_numpy(self._values.iloc[rows])
        if library == "tensorflow" and not isinstance(rows, slice):
            import tensorflow as tf

            return to_numpy(tf.gather(self._values, rows))
        if library in ("jax", "jaxlib"):  # indexing would compile for every shape
            return to_numpy(np.asarray(self._values)[rows])
        return to_numpy(self._values[rows])


def is_nested(value: Any) -> bool:
    """Whether this is a list or dict of arrays, rather than one array written as lists."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and (hasattr(value[0], "shape") or isinstance(value[0], dict))
    return isinstance(value, dict)


def split_inputs(x: Any, name: str = "x") -> tuple[Any, list[Column]]:
    """The nesting of `x`, and a column for each array in it."""
    if not is_nested(x):
        return 0, [Column(x, name)]
    columns = [Column(leaf, name) for leaf in keras.tree.flatten(x)]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(
            f"The arrays in {name} have mismatched lengths: {[len(column) for column in columns]}. "
            "Pass the same number of rows in each."
        )
    return keras.tree.map_structure(lambda _: 0, x), columns
