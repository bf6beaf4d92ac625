"""One input array of any library, read a few rows at a time as NumPy."""

import math

import keras
import numpy as np
from scipy import sparse

from keras_dbc.utils.aliases import Nested, UserArray
from keras_dbc.utils.convert import is_ragged, library_of, to_numpy, to_sparse

_READ_BY_ROW = ("pandas", "tensorflow", "torch")


class Column:
    """Rows of one input: numbers, or text as an array of objects.

    Attributes:
        name: What error messages call it.
        matrix: The rows, flattened, if they came as a sparse array.
        is_ragged: Whether the rows came in a ragged tensor, and are padded with zeros here.
    """

    def __init__(self, values: UserArray, name: str = "x", *, ragged: bool = False) -> None:
        self.name = name
        self.is_ragged = ragged or is_ragged(values)
        self.matrix: sparse.csr_array | None = to_sparse(values)
        self._values = values if self.matrix is not None else _indexable(values, name)
        self.shape = tuple(self._values.shape)
        if library_of(values) == "pandas" and hasattr(values, "iloc") and values.ndim == 1:
            self.shape += (1,)  # `fit` reads a Series as a table of one column.
        self.dtype = self.take(slice(0, 1)).dtype
        if self.dtype.kind not in "biufO":
            raise ValueError(
                f"{name} has dtype {self.dtype}, which is neither real numbers nor text. "
                'Convert it, for example with astype("float32").'
            )

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "O"

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return math.prod(self.shape[1:])

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        """These rows, as a dense array."""
        library = library_of(self._values)
        if self.matrix is not None:
            taken = self.matrix[rows].toarray()
        elif library == "pandas":
            taken = self._values.iloc[rows]
            # Nullable columns, and flags beside numbers, come as objects.
            if np.asarray(taken).dtype.kind == "O":
                taken = taken.to_numpy(np.float64, na_value=np.nan)
        elif library == "tensorflow" and not isinstance(rows, slice):
            import tensorflow as tf

            taken = tf.gather(self._values, rows)
        else:
            taken = self._values[rows]
        return to_numpy(taken).reshape(len(taken), *self.shape[1:])


def _indexable(values: UserArray, name: str) -> UserArray:
    """`values` itself if its rows can be read as they are, and otherwise a NumPy array."""
    if not (isinstance(values, list | tuple) or is_ragged(values) or np.ndim(values)):
        raise ValueError(
            f"{name} is of type {type(values).__name__} and has no rows. Pass what `fit` takes, "
            "such as an array, a list or dict of arrays, or a data set of batches."
        )
    if library_of(values) == "pandas":
        dtypes = values.dtypes if values.ndim == 2 else [values.dtype]
        if hasattr(values, "iloc") and all(dtype.kind in "biuf" for dtype in dtypes):
            return values
        array = np.asarray(values) if values.ndim == 1 else values.to_numpy(object)
    elif library_of(values) in _READ_BY_ROW and not is_ragged(values):
        return values
    else:
        try:
            array = to_numpy(values)
        except ValueError as error:
            raise ValueError(
                f"The rows of {name} differ in length. Pad them with keras.utils.pad_sequences."
            ) from error
    if array.dtype.kind in "OUST":
        return _numbers_or_text(array, values, name)
    return array


def _numbers_or_text(array: np.ndarray, source: UserArray, name: str) -> np.ndarray:
    """Objects or strings as all text or all floats. `source` is what the user passed."""
    array = array.astype(object, copy=False)
    is_text = np.vectorize(lambda cell: isinstance(cell, str | bytes), otypes=[bool])(array)
    if is_text.all():
        return array
    if library_of(source) == "pandas":
        array = np.where(np.asarray(source.isna()), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if not is_text.any():
            raise ValueError(
                f"{name} holds objects such as {array.flat[0]!r:.60}. Pass numbers or text, and "
                "pad rows that differ in length with keras.utils.pad_sequences."
            ) from error
    raise _mixed_text_error(array, is_text, source, name)


def _mixed_text_error(
    array: np.ndarray, is_text: np.ndarray, source: UserArray, name: str
) -> ValueError:
    """The error for a table of text and other values, which names the first column with text."""
    is_text = is_text.reshape(len(array), -1)
    index = int(is_text.any(axis=0).argmax())
    cells = array.reshape(len(array), -1)[:, index]
    is_text_cell = is_text[:, index]
    where = f"Column {source.columns[index]!r} of {name}" if hasattr(source, "columns") else name
    if is_text_cell.all():
        return ValueError(
            f"{where} holds text, such as {cells[0]!r:.40}, beside columns of numbers. Encode it, "
            "or pass dict(table) to a model with one input for each column."
        )
    text_row = int(is_text_cell.argmax())
    other_row = int(is_text_cell.argmin())
    return ValueError(
        f"{where} mixes text ({cells[text_row]!r:.40} in row {text_row}) with other values "
        f"({cells[other_row]!r:.40} in row {other_row}). Fill its gaps with a value of the "
        "column's own type, or use pandas.to_numeric(errors='coerce') and impute."
    )


def is_nested(value: object) -> bool:
    """Whether this is a list or dict of arrays, rather than one array written as lists."""
    if isinstance(value, list | tuple) and value:
        first = value[0]
        is_part = isinstance(first, dict) or (isinstance(first, tuple) and is_nested(first))
        return is_part or len(getattr(first, "shape", ())) > 0
    return isinstance(value, dict)


def _array_if_plain_list(value: Nested) -> Nested:
    """An array in a dict may be written as a list, which `keras.tree` would take apart."""
    if isinstance(value, list) and not is_nested(value):
        return np.asarray(value)
    return value


def split_inputs(x: Nested, name: str = "x") -> tuple[Nested, list[Column]]:
    """The nesting of `x`, with a zero for each array, and a column for each in Keras's order."""
    if not is_nested(x):
        return 0, [Column(x, name)]
    if isinstance(x, dict):
        x = {key: _array_if_plain_list(value) for key, value in x.items()}
    columns = []
    for path, leaf in keras.tree.flatten_with_path(x):
        subscripts = "".join(f"[{key!r}]" for key in path)
        columns.append(Column(leaf, name + subscripts))
    if len({len(column) for column in columns}) > 1:
        raise ValueError(
            f"The arrays in {name} have mismatched lengths: {[len(column) for column in columns]}. "
            "Pass the same number of rows in each."
        )
    return keras.tree.map_structure(lambda _: 0, x), columns
