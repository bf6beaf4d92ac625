"""The space in which segments are straight: the inputs, or the output of a layer."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_dbc.backends import keras_internals
from keras_dbc.models.inputs import does_arithmetic
from keras_dbc.models.model_options import CopiedLayer
from keras_dbc.models.model_split import After, ModelSplit
from keras_dbc.models.trace import Trace

_SCALING = (layers.Rescaling, layers.Normalization)


class NoSpaceError(ValueError):
    """The inputs are whole numbers, and no layer is known to turn them into coordinates."""


def holds_ids(trace: Trace, discrete: Sequence[bool]) -> bool:
    """Whether the inputs hold ids, between which nothing lies, and not just whole numbers."""
    entries = _entries(trace)
    return any(discrete) and not (entries and all(isinstance(e, _SCALING) for e in entries))


def find_space(trace: Trace, layer: Any, discrete: Sequence[bool]) -> ModelSplit:
    """ModelSplit at `layer`, or else where discrete inputs become numbers."""
    if layer is not None:
        return _checked_cut(trace, _resolve(trace, layer), holds_ids(trace, discrete))
    if not (entries := _entries(trace)) or any(map(does_arithmetic, entries)):
        raise NoSpaceError(
            "The model reads its inputs as integer ids, which cannot be interpolated, and no "
            "Embedding layer was found. Pass `layer=` with the name of a layer that turns them "
            f"into numbers, one of {_names(trace)}."
        )
    return _cut_after(trace, entries, [i for i, is_id in enumerate(discrete) if not is_id], None)


def _cut_after(trace: Trace, steps: list[Any], free: list[int], filler: Any) -> ModelSplit:
    outputs = [call.outputs for call in trace.calls if call.layer in steps]
    numbers = itertools.count()
    skipped = dict(enumerate(keras.tree.map_structure(lambda _: next(numbers), outputs)))
    shapes = [hidden.shape[1:] for hidden in keras.tree.flatten(outputs)]
    return ModelSplit(
        trace.caller, steps, shapes, {}, skipped, free, filler, _fixed_weights(trace, steps)
    )


def _has_kind(values: Any, kinds: str) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in kinds


def _entries(trace: Trace) -> list[Any]:
    """The innermost layers that turn each row's integers into floats."""
    found: list[Any] = []
    for layer, inputs, outputs in trace.calls:
        reads_ids = _has_kind(inputs.get(0), "biuO") and not keras_internals.all_layers(layer)
        if not ((reads_ids or isinstance(layer, layers.Embedding)) and _has_kind(outputs, "f")):
            continue
        # A position embedding is the same for all rows, and has no row axis or a short one.
        if outputs.shape[0] == len(trace.outputs) and layer not in found:
            found.append(layer)
    return found


def _fixed_weights(trace: Trace, cuts: Sequence[Any]) -> list[Any] | None:
    called = [layer for layer, _, _ in trace.calls]
    before = called[: 1 + max(i for i, layer in enumerate(called) if layer in cuts)]
    # A weight that belongs to no finished layer may be used by its owner before the cut.
    owned = {id(w) for x in called if not keras_internals.all_layers(x) for w in x.weights}
    loose = any(id(w) not in owned for w in trace.caller.model.trainable_weights)
    moves = loose or any(map(trace.caller.is_changed, before))
    return None if moves else [w for layer in before for w in layer.weights]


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


def _checked_cut(trace: Trace, layer: Any, has_ids: bool) -> ModelSplit:
    hidden = keras.tree.flatten([outputs for called, _, outputs in trace.calls if called is layer])
    if any(not _has_kind(h, "f") or h.shape[0] != len(trace.outputs) for h in hidden):
        raise ValueError(
            f"layer={layer.name!r} does not give floats for each row, so no segment can be "
            "drawn there. Pass a later layer."
        )
    masking = has_ids or any(isinstance(called, layers.Masking) for called, _, _ in trace.calls)
    masked = masking and any(len(h.shape) > 2 for h in hidden)
    # Feed other rows' inputs. If the output stays the same, all of it flows through the layer.
    others = [np.roll(leaf, 1, axis=0) for leaf in trace.leaves]
    if masked:
        others = [np.where(a * b == 0, a, b) for a, b in zip(trace.leaves, others, strict=True)]
    one_row = [leaf[:1] for leaf in trace.leaves]
    for filler in (None,) if masked else (one_row, None):
        cut = _cut_after(trace, [layer], [], filler)
        try:
            outputs = Trace(After(cut), [*hidden, *(() if filler else others)], steps=()).outputs
        except Exception:  # one row of filler does not fit this model's shapes
            continue
        if trace.agrees_with(outputs):
            return cut
    raise ValueError(
        f"The model's output does not depend on layer={layer.name!r} alone: a skip connection or "
        "another input goes around it. Pass a layer after the paths have merged."
    )
