"""Converts arrays of any library to NumPy or SciPy, whichever backend Keras runs on."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from keras_dbc.utils.aliases import UserArray


def library_of(value: object) -> str:
    """The top-level package of the value's class, which need not be imported to tell."""
    return type(value).__module__.partition(".")[0]


def is_ragged(value: object) -> bool:
    return type(value).__name__ == "RaggedTensor"


def to_numpy(value: UserArray) -> np.ndarray:
    """Return a dense array. Ragged rows are padded with zeros."""
    matrix = to_sparse(value)
    if matrix is not None:
        return matrix.toarray().reshape(tuple(value.shape))
    if is_ragged(value):
        value = value.to_tensor()
    if library_of(value) == "torch":
        value = _readable_by_numpy(value)
    array = np.asarray(value)
    if array.dtype.type.__name__ == "bfloat16":
        return array.astype(np.float32)
    return array


def _readable_by_numpy(tensor: UserArray) -> UserArray:
    """A torch tensor, whole, on the CPU and in a dtype that NumPy has."""
    if hasattr(tensor, "full_tensor"):
        tensor = tensor.full_tensor()
    tensor = tensor.detach().cpu()
    if "bfloat16" in str(tensor.dtype):
        return tensor.float()
    return tensor


def to_sparse(value: UserArray) -> sparse.csr_array | None:
    """A sparse array as a matrix with each row flattened, or None if `value` is dense."""
    if sparse.issparse(value):
        return sparse.csr_array(value)
    kind = type(value).__name__
    if kind == "SparseTensor":  # TensorFlow
        values = value.values
        indices = np.asarray(value.indices).T
    elif kind in ("BCOO", "BCSR"):  # JAX
        if kind == "BCSR":
            value = value.to_bcoo()
        # This is NumPy's work, since JAX would compile again for each count of entries.
        value = value.update_layout(n_batch=0, n_dense=0)
        indices = np.asarray(value.indices)
        is_entry = np.all(indices < value.shape, axis=1)  # Padding lies out of bounds.
        values = np.asarray(value.data)[is_entry]
        indices = indices[is_entry].T
    elif library_of(value) == "torch" and "sparse" in str(getattr(value, "layout", "")):
        value = value.to_sparse_coo().coalesce()
        values = value.values()
        indices = to_numpy(value.indices())
    else:
        return None
    n_rows, *row_shape = value.shape
    rows = indices[0]
    columns = np.ravel_multi_index(tuple(indices[1:]), row_shape)
    return sparse.csr_array((to_numpy(values), (rows, columns)), (n_rows, math.prod(row_shape)))


def gather_padded(batches: Iterable[list[np.ndarray]], n_rows: int) -> list[np.ndarray]:
    """`concatenate_padded` for each array of the batches, of which only one is held at a time."""
    joined: list[np.ndarray] = []
    start = 0
    for leaves in batches:
        joined = joined or [np.zeros((n_rows, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        for index, leaf in enumerate(leaves):
            padded = concatenate_padded([joined[index][:0], leaf])
            if (padded.shape[1:], padded.dtype) != (joined[index].shape[1:], joined[index].dtype):
                joined[index] = concatenate_padded([joined[index], padded[:0]])
            joined[index][start : start + len(leaf)] = padded
        start += len(leaves[0])
    return joined


def concatenate_padded(parts: list[np.ndarray]) -> np.ndarray:
    """Join batches, padding each row with zeros at its end. Empties `parts` to save memory."""
    row_shape: Sequence[int] = np.max([part.shape[1:] for part in parts], axis=0).astype(int)
    dtype = np.result_type(*{part.dtype for part in parts})
    joined = np.zeros((sum(map(len, parts)), *row_shape), dtype)
    if dtype.kind == "O":
        joined[:] = ""
    end = len(joined)
    while parts:
        part = parts.pop()
        start = end - len(part)
        within_row = [slice(size) for size in part.shape[1:]]
        joined[(slice(start, end), *within_row)] = part
        end = start
    return joined
