"""The space in which segments are straight: the inputs, or the output of a layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_dbc.classifier import patches
from keras_dbc.classifier.caller import Caller
from keras_dbc.classifier.inputs import does_arithmetic
from keras_dbc.classifier.options import CopiedLayer
from keras_dbc.classifier.trace import Trace, agree, padded
from keras_dbc.data.convert import to_numpy
from keras_dbc.utils import keras_internals

_SCALING = (layers.Rescaling, layers.Normalization)


class NoSpaceError(ValueError):
    """The inputs are whole numbers, and no layer is known to turn them into coordinates."""


@dataclass(frozen=True)
class Space:
    """A point is a list of tensors: its coordinates, then any inputs that it carries along.

    Attributes:
        cuts: The layers whose outputs are coordinates. Empty in the input space.
        templates: The nesting of the outputs of their calls, in order.
        free: The inputs that are coordinates themselves.
        filler: One row of inputs, fed to the layers whose work the cuts replace. None if those
            layers also make a padding mask: then each point carries its nearer end's inputs.
        frozen_weights: The weights that set a row's coordinates, or None if training moves them.
        tokens: Whether the inputs hold ids, between which nothing lies.
    """

    free: Sequence[int]
    cuts: Sequence[Any] = ()
    templates: list[Any] = field(default_factory=list)
    filler: Sequence[np.ndarray] | None = None
    frozen_weights: Sequence[Any] | None = ()
    tokens: bool = False

    @property
    def frozen(self) -> bool:
        return self.frozen_weights is not None

    @property
    def n_coordinates(self) -> int:
        return len(keras.tree.flatten(self.templates)) + len(self.free)

    def encode(self, caller: Caller, inputs: Sequence[Any]) -> list[Any]:
        with patches.recorded(self.cuts) as calls:
            caller(inputs)
        hidden = keras.tree.flatten([padded(call.outputs, inputs) for call in calls])
        wide = [ops.cast(h, "float32") if "16" in str(h.dtype) else h for h in hidden]
        return [*wide, *(inputs[i] for i in self.free), *(inputs if self.filler is None else ())]

    def outputs(self, caller: Caller, point: Sequence[Any]) -> Any:
        if not self.cuts:
            return caller(point)
        n_hidden = self.n_coordinates - len(self.free)
        if self.filler is None:
            inputs = list(point[self.n_coordinates :])
        else:
            inputs = [ops.convert_to_tensor(leaf) for leaf in self.filler]
        for index, value in zip(self.free, point[n_hidden:], strict=False):
            inputs[index] = value
        hidden = keras.tree.pack_sequence_as(self.templates, list(point[:n_hidden]))
        with patches.replaced(self.cuts, hidden):
            return caller(inputs)


def find_space(trace: Trace, layer: Any, discrete: Sequence[bool]) -> Space:
    """Cut at `layer`, or else where discrete inputs become numbers."""
    entries = _entries(trace) if any(discrete) else []
    tokens = any(discrete) and not (entries and all(isinstance(e, _SCALING) for e in entries))
    if layer is not None:
        return _cut_at(trace, _resolve(trace, layer), tokens)
    if not entries or any(map(does_arithmetic, entries)):
        raise NoSpaceError(
            "The model reads its inputs as integer ids, which cannot be interpolated, and no "
            "Embedding layer was found. Pass `layer=` with the name of a layer that turns them "
            f"into numbers, one of {_names(trace)}."
        )
    free = [i for i, is_discrete in enumerate(discrete) if not is_discrete]
    weights = _frozen_weights(trace, entries)
    return Space(free, entries, _templates(trace, entries), None, weights, tokens)


def _is_integer(tensor: Any) -> bool:
    return ops.is_tensor(tensor) and not keras.backend.is_float_dtype(tensor.dtype)


def _entries(trace: Trace) -> list[Any]:
    """The innermost layers that turn each row's integers into floats."""
    found: list[Any] = []
    for layer, inputs, outputs in trace.calls:
        reads_ids = isinstance(layer, layers.Embedding) or (
            inputs and _is_integer(inputs[0]) and not keras_internals.all_layers(layer)
        )
        if not reads_ids or not ops.is_tensor(outputs) or _is_integer(outputs):
            continue
        # A position embedding is the same for all rows, and has no row axis or a short one.
        if outputs.shape[0] == len(trace.outputs) and layer not in found:
            found.append(layer)
    return found


def _templates(trace: Trace, cuts: Sequence[Any]) -> list[Any]:
    outputs = [outputs for layer, _, outputs in trace.calls if layer in cuts]
    return keras.tree.map_structure(lambda _: 0, outputs)


def _frozen_weights(trace: Trace, cuts: Sequence[Any]) -> list[Any] | None:
    called = [layer for layer, _, _ in trace.calls]
    before = called[: 1 + max(i for i, layer in enumerate(called) if layer in cuts)]
    # A weight that belongs to no finished layer may be used by its owner before the cut.
    owned = {
        id(w) for layer in called if not keras_internals.all_layers(layer) for w in layer.weights
    }
    loose = any(id(w) not in owned for w in trace.caller.model.trainable_weights)
    moving = (
        layer.trainable_weights or (layer.trainable and hasattr(layer, "moving_mean"))
        for layer in before
    )
    return None if loose or any(moving) else [w for layer in before for w in layer.weights]


def _names(trace: Trace) -> list[str]:
    return list(dict.fromkeys(layer.name for layer, _, _ in trace.calls))[:30]


def _resolve(trace: Trace, layer: Any) -> Any:
    top_level = trace.caller.model.layers
    called = [called for called, _, _ in trace.calls]
    if isinstance(layer, int) and -len(top_level) <= layer < len(top_level):
        layer = top_level[layer]
    if isinstance(layer, CopiedLayer):
        layer = layer.original if layer.original in called else _only_namesake(layer.name, called)
    for candidate in (*top_level, *called):
        if (candidate is layer or candidate.name == layer) and candidate in called:
            return candidate
    raise ValueError(
        f"layer={getattr(layer, 'name', layer)!r} is not a layer that the model calls. "
        f"Pass one of {_names(trace)}, its index, or the layer itself."
    )


def _only_namesake(name: str, called: Sequence[Any]) -> str:
    if len({id(layer) for layer in called if layer.name == name}) > 1:
        raise ValueError(
            f"This copy of the callback knows its layer by name, and several are named {name!r}. "
            "Give the layer a name of its own, or pass the layer to a new DBCCallback."
        )
    return name


def _cut_at(trace: Trace, layer: Any, tokens: bool) -> Space:
    hidden = keras.tree.flatten([outputs for called, _, outputs in trace.calls if called is layer])
    if any(_is_integer(h) or h.shape[0] != len(trace.outputs) for h in hidden):
        raise ValueError(
            f"layer={layer.name!r} does not give floats for each row, so no segment can be "
            "drawn there. Pass a later layer."
        )
    masking = tokens or any(isinstance(called, layers.Masking) for called, _, _ in trace.calls)
    masked = masking and any(len(h.shape) > 2 for h in hidden)
    templates, frozen = _templates(trace, [layer]), _frozen_weights(trace, [layer])
    # Feed other rows' inputs. If the output stays the same, all of it flows through the layer.
    others = [np.roll(leaf, 1, axis=0) for leaf in trace.leaves]
    if masked:
        others = [np.where(a * b == 0, a, b) for a, b in zip(trace.leaves, others, strict=True)]
    one_row = [leaf[:1] for leaf in trace.leaves]
    for filler in (None,) if masked else (one_row, None):
        space = Space([], [layer], templates, filler, frozen, tokens)
        point = [*hidden, *map(ops.convert_to_tensor, others)]
        try:
            with keras.StatelessScope():
                outputs = to_numpy(space.outputs(trace.caller, point))
        except Exception:  # one row of filler does not fit this model's shapes
            continue
        if agree(trace.outputs, outputs):
            return space
    raise ValueError(
        f"The model's output does not depend on layer={layer.name!r} alone: a skip connection or "
        "another input goes around it. Pass a layer after the paths have merged."
    )


def count_features(space: Space, point: Sequence[Any]) -> int:
    return sum(math.prod(leaf.shape[1:]) for leaf in point[: space.n_coordinates])
