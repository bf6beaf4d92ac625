"""Finds a model's fixed part.

The model is called twice, and the second time every trained layer gives NaN. A tensor that is
the same both times is fixed. The features are the fixed tensors that trained layers take, or
that meet their outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_dbc.classifier.caller import Caller
from keras_dbc.classifier.fixed_part import (
    Arguments,
    FixedPart,
    TrainedPart,
    Use,
    has_attached_mask,
    has_learned_weights,
    steered,
)
from keras_dbc.classifier.trace import TRACED_ROWS, agree, values_of
from keras_dbc.utils import keras_internals

Predicate = Callable[[Any], bool]


class _Call(NamedTuple):
    layer: Any
    tensors: dict[int, Any]  # by their place among the flattened arguments
    outputs: Any


def find_fixed_part(caller: Caller, rows: Sequence[np.ndarray]) -> FixedPart | None:
    """None if the trained layers take the inputs as they are, or cannot be run on their own."""

    def is_trained(layer: Any) -> bool:
        if not isinstance(layer, keras.Layer):
            return False
        if not trainable:  # a model that is frozen whole was trained before, behind preprocessing
            return has_learned_weights(layer)
        # A frozen model lists no trainable weights, even if some of its layers were unfrozen.
        return any(id(weight) in trainable for weight in layer.weights)

    trainable, rows = set(map(id, caller.model.trainable_weights)), caller.as_in_fit(rows)
    try:
        with caller.measuring():
            part, expected = _split(caller, rows, is_trained)
            if part and _ends_inside_a_sequence_model(part):
                part, expected = _split(
                    caller, rows, lambda x: is_trained(x) or _starts_sequence(x)
                )
            if part is None:
                return None
            # In a batch of another size, the features must give the same outputs as the inputs.
            outputs = TrainedPart(part).eager([feature[1:] for feature in part.example])
    except Exception:  # if the fault is the model's own, its next call reports it
        return None
    return part if np.isfinite(outputs).all() and agree(expected[1:], outputs) else None


def _starts_sequence(layer: Any) -> bool:
    parts = (layer, *keras_internals.all_layers(layer)) if isinstance(layer, keras.Layer) else ()
    return any(isinstance(part, keras.layers.Embedding | keras.layers.Masking) for part in parts)


def _ends_inside_a_sequence_model(part: FixedPart) -> bool:
    """A frozen embedding's vectors have lost the padding mask, and say less than the ids do."""
    has_steps = any(feature.ndim > 2 and feature.dtype.kind == "f" for feature in part.example)
    return has_steps and any(map(_starts_sequence, part.layers))


def _steps(model: Any, is_trained: Predicate) -> list[Any]:
    """The layers and operations of `model`, with nested models that train opened up."""
    found: dict[int, Any] = {}
    for step in (*model.layers, *getattr(model, "operations", ())):
        is_open = isinstance(step, keras.Model) and is_trained(step)
        found |= {id(s): s for s in (_steps(step, is_trained) if is_open else [step])}
    return [step for step in found.values() if not isinstance(step, keras.layers.InputLayer)]


def _record(
    caller: Caller, rows: list[np.ndarray], steps: list[Any], spoils: Predicate | None = None
) -> tuple[list[_Call], np.ndarray]:
    """The calls and the model's output. Layers for which `spoils` is true give NaN."""
    calls, nan_weights = [], []

    def record(number: int, layer: Any, call: Any, arguments: Arguments) -> Any:
        tensors = {i: a for i, a in enumerate(keras.tree.flatten(arguments)) if ops.is_tensor(a)}
        # A mask that an earlier layer attached to a tensor travels with it, and is no feature.
        masks = {id(keras_internals.mask_of(tensor)) for tensor in tensors.values()}
        masks.add(id(arguments[1].get("mask") if has_attached_mask(arguments) else None))
        outputs = call(*arguments[0], **arguments[1])
        calls.append(
            _Call(layer, {i: t for i, t in tensors.items() if id(t) not in masks}, outputs)
        )
        return keras.tree.map_structure(_nan, outputs) if spoils and spoils(layer) else outputs

    if spoils:  # a subclassed model may also use weights of its own, outside any layer
        in_steps = {id(w) for step in steps for w in getattr(step, "weights", ())}
        loose = [w for w in caller.model.trainable_weights if id(w) not in in_steps]
        nan_weights = [(weight, _nan(weight.value)) for weight in loose]
    with steered(steps, record):
        return calls, caller.eager(rows, nan_weights)


def _nan(tensor: Any) -> Any:
    is_float = ops.is_tensor(tensor) and keras.backend.is_float_dtype(tensor.dtype)
    return tensor * float("nan") if is_float else tensor


def _split(
    caller: Caller, rows: list[np.ndarray], is_trained: Predicate
) -> tuple[FixedPart | None, np.ndarray]:
    """The fixed part, and the model's output for the rows."""
    steps = _steps(caller.model, is_trained)
    calls, output = _record(caller, rows, steps)
    spoiled, _ = _record(caller, rows, steps, is_trained)
    part = FixedPart(caller, steps, [], [], {}, {}, [leaf[:1] for leaf in rows])
    made = list(rows)  # all fixed values so far
    features: dict[int, int] = {}  # each one's number, by its tensor's id
    for number, (call, twin) in enumerate(zip(calls, spoiled, strict=True)):
        given = {i: values_of(tensor) for i, tensor in call.tensors.items()}
        fixed = {i: v for i, v in given.items() if _same(v, values_of(twin.tensors.get(i)))}
        if len(fixed) == len(given) and not is_trained(call.layer):
            part.layers.extend([call.layer] if isinstance(call.layer, keras.Layer) else [])
            outputs = keras.tree.map_structure(values_of, call.outputs)
            if all(map(_has_rows, keras.tree.flatten(outputs))):
                made += keras.tree.flatten(outputs)
                part.skipped[number] = keras.tree.map_structure(lambda v: v[:1].copy(), outputs)
            continue
        for argument, values in fixed.items():
            if values is not None and _has_rows(values):
                feature = features.setdefault(id(call.tensors[argument]), len(features))
                if feature == len(part.example):  # a photo stays a photo behind Flatten
                    shape = next((v.shape for v in made if _same(v, values)), values.shape)
                    part.example.append(values.reshape(shape))
                is_reshaped = values.shape != part.example[feature].shape
                use = Use(argument, feature, values.shape[1:] if is_reshaped else None)
                part.uses.setdefault(number, []).append(use)
    return (None if _changes_nothing(rows, part.example) else part), output


def _changes_nothing(rows: list[np.ndarray], features: list[np.ndarray]) -> bool:
    inputs = [leaf.astype(np.float32) for leaf in rows if leaf.dtype.kind != "O"]
    return all(f.dtype.kind == "f" and any(_same(f, leaf) for leaf in inputs) for f in features)


def _has_rows(values: np.ndarray | None) -> bool:
    return values is not None and values.shape[:1] == (TRACED_ROWS,)


def _same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Equal values in any shape. Gaps in the data are equal, and a trained layer's NaN is not."""
    if first is None or second is None:
        return False
    has_gaps = first.dtype.kind == second.dtype.kind == "f" and not np.isnan(second).all()
    return np.array_equal(first.ravel(), second.ravel(), equal_nan=has_gaps)
