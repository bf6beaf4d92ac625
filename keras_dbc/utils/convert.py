"""Arrays of any library as NumPy or SciPy, whichever backend Keras runs on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_ragged(value: Any) -> bool:
    return type(value).__name__ == "RaggedTensor"


def to_numpy(value: Any) -> np.ndarray:
    """A dense array. Ragged rows are padded with zeros."""
    if (matrix := to_sparse(value)) is not None:
        return matrix.toarray().reshape(tuple(value.shape))
    if is_ragged(value):
        value = value.to_tensor()
    if library_of(value) == "torch":
        value = (value.full_tensor() if hasattr(value, "full_tensor") else value).detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.type.__name__ == "bfloat16" else array


def to_sparse(value: Any) -> sparse.csr_array | None:
    """A sparse array as a matrix with each row flattened, or None if `value` is dense."""
    if sparse.issparse(value):
        return sparse.csr_array(value)
    kind = type(value).__name__
    if kind == "SparseTensor":  # TensorFlow
        values, indices = value.values, np.asarray(value.indices).T
    elif kind in ("BCOO", "BCSR"):  # JAX
        value = (value.to_bcoo() if kind == "BCSR" else value).sum_duplicates()
        values, indices = value.data, np.asarray(value.indices).T
    elif library_of(value) == "torch" and "sparse" in str(getattr(value, "layout", "")):
        value = value.to_sparse_coo().coalesce()
        values, indices = value.values(), to_numpy(value.indices())
    else:
        return None
    n_rows, *row_shape = value.shape
    places = indices[0], np.ravel_multi_index(tuple(indices[1:]), row_shape)
    return sparse.csr_array((to_numpy(values), places), (n_rows, math.prod(row_shape)))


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
        joined[(slice(end - len(part), end), *map(slice, part.shape[1:]))] = part
        end -= len(part)
    return joined
