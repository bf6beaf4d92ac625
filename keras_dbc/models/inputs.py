"""Which of a model's inputs are ids, and the dtype in which each is fed."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.models.caller import Caller, cannot_call
from keras_dbc.models.trace import Trace
from keras_dbc.utils.failures import Failure, explained

_EXACT_IN_FLOAT32 = 2**24
_FRACTION = 0.25  # A cast to an integer removes this, whether it rounds or cuts off.


class InputType(NamedTuple):
    dtype: str
    is_discrete: bool  # This is true of ids and masks, where nothing lies between two values.


def does_arithmetic(layer: object) -> bool:
    """Whether this layer multiplies its inputs by weights, and so takes them for numbers."""
    return hasattr(layer, "kernel_initializer") or isinstance(layer, keras.layers.RNN)


def as_fed(leaves: Sequence[np.ndarray], types: Sequence[InputType]) -> list[np.ndarray]:
    """Inputs in the dtypes that the model is fed."""
    fed = []
    for leaf, input_type in zip(leaves, types, strict=True):
        if "int" in input_type.dtype and leaf.dtype.kind == "f":
            leaf = np.rint(leaf)
        fed.append(leaf.astype(input_type.dtype, copy=False))
    return fed


def trace_inputs(caller: Caller, rows: Sequence[np.ndarray]) -> tuple[list[InputType], Trace]:
    """Each input's type, and a call of the model on the rows in those types."""

    def trace() -> tuple[list[InputType], Trace]:
        few = [leaf[np.arange(caller.traced_rows) % len(leaf)] for leaf in rows]
        types = _input_types(caller, few)
        return types, Trace(caller, as_fed(few, types))

    with explained(lambda error: cannot_call(error, rows)):
        return caller.with_fallbacks(trace)


def _input_types(caller: Caller, leaves: Sequence[np.ndarray]) -> list[InputType]:
    """Whole numbers are ids if a fraction added to them is lost before any arithmetic."""
    float_dtype = caller.float_dtype
    types = []
    for leaf in leaves:
        if leaf.dtype.kind == "O":
            types.append(InputType("O", is_discrete=True))
        else:
            types.append(InputType(float_dtype, is_discrete=False))
    whole = [index for index, leaf in enumerate(leaves) if _holds_whole_numbers(leaf)]
    if not whole:
        return types

    own_dtypes = [_own_dtype(leaf, float_dtype) for leaf in leaves]
    fed = [leaf.astype(dtype) for leaf, dtype in zip(leaves, own_dtypes, strict=True)]
    with Failure() as failure:
        usual_effects = _effects(caller, fed)
    if failure:  # The model takes only floats.
        return types
    for index in whole:
        values = leaves[index].astype(np.float64)
        if _loses_a_fraction(caller, fed, index, values, usual_effects):
            types[index] = InputType(own_dtypes[index], is_discrete=True)
    return types


def _holds_whole_numbers(leaf: np.ndarray) -> bool:
    if leaf.dtype.kind == "f":
        return bool((leaf == np.rint(leaf)).all())
    return leaf.dtype.kind != "O"


def _effects(caller: Caller, inputs: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    """The model's output, and the input of each layer that does arithmetic."""
    trace = Trace(caller, inputs, [layer for layer in caller.layers if does_arithmetic(layer)])
    return [trace.outputs, *(call.tensors.get(0) for call in trace.calls)]


def _loses_a_fraction(
    caller: Caller,
    inputs: Sequence[np.ndarray],
    index: int,
    values: np.ndarray,
    usual_effects: Sequence[np.ndarray | None],
) -> bool:
    """Whether the model ignores or refuses a fraction on top of `values`, its input `index`."""
    float_dtype = caller.float_dtype
    shifted = np.where(values == 0, 0, values + _FRACTION)  # Zero may mean padding.
    # If every value is zero, or too large to hold a fraction, only an Embedding tells.
    has_embedding = any(isinstance(layer, keras.layers.Embedding) for layer in caller.layers)
    can_tell = has_embedding or bool((shifted.astype(float_dtype) % 1).any())
    is_too_large = np.abs(values).max() > _EXACT_IN_FLOAT32
    shifted_inputs = list(inputs)
    shifted_inputs[index] = shifted if is_too_large else shifted.astype(float_dtype)
    with Failure():
        effects = _effects(caller, shifted_inputs)
        return can_tell and all(map(_same, usual_effects, effects))
    return True


def _same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is None or second is None or np.array_equal(first, second, equal_nan=True)


def _own_dtype(leaf: np.ndarray, float_dtype: str) -> str:
    """The dtype nearest to the array's own that every backend takes."""
    if leaf.dtype.kind in "iu":
        return "int64" if leaf.dtype.itemsize > 4 else "int32"
    if leaf.dtype.kind == "b":
        return "bool"
    if leaf.dtype.kind == "O":
        return "O"
    return float_dtype
