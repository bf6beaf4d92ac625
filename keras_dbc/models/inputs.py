"""Which of a model's inputs are ids, and the dtype in which each is fed."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.models.caller import Caller, cannot_call
from keras_dbc.models.trace import Trace

_EXACT_IN_FLOAT32 = 2**24
_FRACTION = 0.25  # casting to an integer removes it, whether by rounding or by cutting off


class InputType(NamedTuple):
    dtype: str
    is_discrete: bool  # ids or a mask: nothing lies between two values


def does_arithmetic(layer: object) -> bool:
    """Whether this layer multiplies its inputs by weights, and so takes them for numbers."""
    return hasattr(layer, "kernel_initializer") or isinstance(layer, keras.layers.RNN)


def as_fed(leaves: Sequence[np.ndarray], types: Sequence[InputType]) -> list[np.ndarray]:
    """Inputs in the dtypes that the model is fed."""
    return [
        (np.rint(x) if "int" in dtype and x.dtype.kind == "f" else x).astype(dtype, copy=False)
        for x, (dtype, _) in zip(leaves, types, strict=True)
    ]


def trace_inputs(caller: Caller, rows: Sequence[np.ndarray]) -> tuple[list[InputType], Trace]:
    """Each input's type, and a call of the model on the rows in those types."""

    def attempt() -> tuple[list[InputType], Trace]:
        few = [leaf[np.arange(caller.traced_rows) % len(leaf)] for leaf in rows]
        return (types := _input_types(caller, few)), Trace(caller, as_fed(few, types))

    try:
        return caller.as_it_can(attempt)
    except Exception as error:
        raise cannot_call(error, rows) from error


def _input_types(caller: Caller, leaves: Sequence[np.ndarray]) -> list[InputType]:
    """Whole numbers are ids if a fraction added to them is lost before any arithmetic."""
    real, layers = caller.float_dtype, caller.layers
    types = [
        InputType("O", True) if x.dtype.kind == "O" else InputType(real, False) for x in leaves
    ]
    numbers = ((i, x) for i, x in enumerate(leaves) if x.dtype.kind != "O")
    whole = [i for i, x in numbers if x.dtype.kind != "f" or (x == np.rint(x)).all()]
    own = [_own_dtype(leaf, real) for leaf in leaves]
    fed = [leaf.astype(dtype) for leaf, dtype in zip(leaves, own, strict=True)]

    def effects(inputs: Sequence[np.ndarray]) -> list[np.ndarray | None]:
        trace = Trace(caller, inputs, [layer for layer in layers if does_arithmetic(layer)])
        return [trace.outputs, *(call.tensors.get(0) for call in trace.calls)]

    try:
        before = effects(fed) if whole else []
    except Exception:  # the model takes floats only
        return types
    embeds = any(isinstance(layer, keras.layers.Embedding) for layer in layers)
    for index in whole:
        values = leaves[index].astype(np.float64)
        shifted = np.where(values == 0, 0, values + _FRACTION)  # zero may mean padding
        # If every value is zero, or too large to hold a fraction, only an Embedding tells.
        can_tell = embeds or bool((shifted.astype(real) % 1).any())
        shifted = shifted if np.abs(values).max() > _EXACT_IN_FLOAT32 else shifted.astype(real)
        try:
            after = effects([*fed[:index], shifted, *fed[index + 1 :]])
            is_lost = can_tell and all(map(_same, before, after))
        except Exception:
            is_lost = True
        if is_lost:
            types[index] = InputType(own[index], True)
    return types


def _same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is None or second is None or np.array_equal(first, second, equal_nan=True)


def _own_dtype(leaf: np.ndarray, real: str) -> str:
    if leaf.dtype.kind in "iu":
        return "int64" if leaf.dtype.itemsize > 4 else "int32"
    return {"b": "bool", "O": "O"}.get(leaf.dtype.kind, real)
