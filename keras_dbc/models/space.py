"""Finds the space in which segments are straight: the inputs, or the output of a layer."""

import itertools
from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from keras_dbc.backends import keras_internals
from keras_dbc.models.inputs import does_arithmetic
from keras_dbc.models.model_options import CopiedLayer, LayerChoice
from keras_dbc.models.model_split import AfterSplit, ModelSplit
from keras_dbc.models.trace import Trace
from keras_dbc.utils.failures import Failure

_SCALING = (layers.Rescaling, layers.Normalization)


class NoSpaceError(ValueError):
    """The inputs are whole numbers, and no layer is known to turn them into coordinates."""


def holds_ids(trace: Trace, discrete: Sequence[bool]) -> bool:
    """Whether the inputs hold ids, between which nothing lies, and not just whole numbers."""
    encoders = _encoders(trace)
    only_scales = bool(encoders) and all(isinstance(layer, _SCALING) for layer in encoders)
    return any(discrete) and not only_scales


def find_space(trace: Trace, layer: LayerChoice | None, discrete: Sequence[bool]) -> ModelSplit:
    """Split the model after `layer`, or else where its discrete inputs become numbers."""
    if layer is not None:
        return _checked_split(trace, _resolve(trace, layer), holds_ids(trace, discrete))
    encoders = _encoders(trace)
    if not encoders or any(map(does_arithmetic, encoders)):
        raise NoSpaceError(
            "The model reads its inputs as integer ids, which cannot be interpolated, and no "
            "Embedding layer was found. Pass `layer=` with the name of a layer that turns them "
            f"into numbers, one of {_names(trace)}."
        )
    free = [index for index, is_discrete in enumerate(discrete) if not is_discrete]
    return _split_after(trace, encoders, free, filler=None)


def _split_after(
    trace: Trace, steps: list[keras.Layer], free: list[int], filler: Sequence[np.ndarray] | None
) -> ModelSplit:
    """The split at which all the outputs of `steps` cross."""
    outputs = [call.outputs for call in trace.calls if call.layer in steps]
    counter = itertools.count()
    indices_by_call = keras.tree.map_structure(lambda _: next(counter), outputs)
    return ModelSplit(
        trace.caller,
        steps=steps,
        shapes=[hidden.shape[1:] for hidden in keras.tree.flatten(outputs)],
        skipped=dict(enumerate(indices_by_call)),
        free=free,
        filler=filler,
        fixed_weights=_fixed_weights(trace, steps),
    )


def _has_kind(values: object, kinds: str) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in kinds


def _encoders(trace: Trace) -> list[keras.Layer]:
    """The innermost layers that turn each row's integers into floats."""
    found: list[keras.Layer] = []
    for layer, inputs, outputs in trace.calls:
        reads_ids = _has_kind(inputs.get(0), "biuO") and not keras_internals.all_layers(layer)
        takes_integers = reads_ids or isinstance(layer, layers.Embedding)
        if not (takes_integers and _has_kind(outputs, "f")):
            continue
        # A position embedding is the same for all rows, and has no row axis or a short one.
        if outputs.shape[0] == len(trace.outputs) and layer not in found:
            found.append(layer)
    return found


def _fixed_weights(trace: Trace, steps: Sequence[keras.Layer]) -> list[keras.Variable] | None:
    """The weights that are used up to the last of `steps`, or None if training moves any."""
    called = [call.layer for call in trace.calls]
    last_step = max(index for index, layer in enumerate(called) if layer in steps)
    before = called[: last_step + 1]
    # A weight that belongs to no innermost layer may be used by its owner before the split.
    owned: set[int] = set()
    for layer in called:
        if not keras_internals.all_layers(layer):
            owned.update(map(id, layer.weights))
    if any(id(weight) not in owned for weight in trace.caller.model.trainable_weights):
        return None
    if any(map(trace.caller.is_changed, before)):
        return None
    return [weight for layer in before for weight in layer.weights]


def _names(trace: Trace) -> list[str]:
    """The names of the first layers that were called, for an error message."""
    distinct = dict.fromkeys(call.layer.name for call in trace.calls)
    return list(distinct)[:30]


def _resolve(trace: Trace, layer: LayerChoice | None) -> keras.Layer:
    """The layer of this model that the user's choice stands for."""
    top_level = trace.caller.model.layers
    called = [call.layer for call in trace.calls]
    if isinstance(layer, int) and -len(top_level) <= layer < len(top_level):
        layer = top_level[layer]
    if isinstance(layer, CopiedLayer):
        layer = (
            layer.original if layer.original in called else _unambiguous_name(layer.name, called)
        )
    for candidate in (*top_level, *called):
        if (candidate is layer or candidate.name == layer) and candidate in called:
            return candidate
    raise ValueError(
        f"layer={getattr(layer, 'name', layer)!r} is not a layer that the model calls. "
        f"Pass one of {_names(trace)}, its index, or the layer itself."
    )


def _unambiguous_name(name: str, called: Sequence[keras.Layer]) -> str:
    if len({id(layer) for layer in called if layer.name == name}) > 1:
        raise ValueError(
            f"This copy of the callback knows its layer by name, and several are named {name!r}. "
            "Give the layer a name of its own, or pass the layer to a new DBCCallback."
        )
    return name


def _checked_split(trace: Trace, layer: keras.Layer, has_ids: bool) -> ModelSplit:
    """The split after `layer`. Raises unless the model's output depends on that layer's alone."""
    hidden = keras.tree.flatten([call.outputs for call in trace.calls if call.layer is layer])
    for values in hidden:
        if not _has_kind(values, "f") or values.shape[0] != len(trace.outputs):
            raise ValueError(
                f"layer={layer.name!r} does not give floats for each row, so no segment can be "
                "drawn there. Pass a later layer."
            )
    makes_masks = has_ids or any(isinstance(call.layer, layers.Masking) for call in trace.calls)
    is_masked = makes_masks and any(len(values.shape) > 2 for values in hidden)

    # Feed other rows' inputs. If the output stays the same, all of it flows through the layer.
    other_inputs = [_from_other_rows(leaf, keeps_padding=is_masked) for leaf in trace.leaves]
    if not is_masked:
        split = _split_after(trace, [layer], [], filler=[leaf[:1] for leaf in trace.leaves])
        if _gives_the_same_outputs(trace, split, hidden):
            return split
    split = _split_after(trace, [layer], [], filler=None)
    if _gives_the_same_outputs(trace, split, [*hidden, *other_inputs]):
        return split
    raise ValueError(
        f"The model's output does not depend on layer={layer.name!r} alone: a skip connection or "
        "another input goes around it. Pass a layer after the paths have merged."
    )


def _from_other_rows(leaf: np.ndarray, keeps_padding: bool) -> np.ndarray:
    """Each row gets the values of the one before. With `keeps_padding`, no zero comes or goes."""
    rolled = np.roll(leaf, 1, axis=0)
    if keeps_padding:
        return np.where(leaf * rolled == 0, leaf, rolled)
    return rolled


def _gives_the_same_outputs(trace: Trace, split: ModelSplit, point: list[np.ndarray]) -> bool:
    with Failure() as failure:
        outputs = Trace(AfterSplit(split), point, steps=()).outputs
    if failure:  # One row of filler does not fit the shapes of every model.
        return False
    return trace.agrees_with(outputs)
