"""Finds a model's fixed part: what training cannot change.

The model is called twice, and the second time every trained layer gives NaN. A tensor that is
the same both times is fixed. The features are the fixed tensors that trained layers take, or
that meet their outputs.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.models.inputs import does_arithmetic
from keras_dbc.models.model_split import After, ModelSplit
from keras_dbc.models.trace import Trace
from keras_dbc.utils.convert import to_numpy

Predicate = Callable[[Any], bool]


class TrainedPart(After):
    """The model after its fixed part. Its inputs are the rows' features.

    Attributes:
        fixed_layers: The layers of the fixed part, in the order that they run.
        backbone: The last of them with learned weights, or None.
        example: The features of a few rows. A photo stays a photo behind `Flatten`.
    """

    def __init__(self, cut: ModelSplit, fixed_layers: list[Any], example: list[np.ndarray]) -> None:
        super().__init__(cut)
        self.fixed_layers, self.example = fixed_layers, example
        self.backbone = next(filter(_has_learned_weights, reversed(fixed_layers)), None)
        pairs = enumerate(zip(cut.shapes, example, strict=True))
        self._reshaped = {i for i, (shape, feature) in pairs if shape != feature.shape[1:]}
        self._compiled_points = self.runtime.compile(lambda _, inputs: cut.points(inputs))

    def features(self, leaves: Sequence[np.ndarray], padded_rows: int = 0) -> list[np.ndarray]:
        """Run the fixed part on rows of the whole model's inputs.

        With `padded_rows` it is compiled, for batches of that size.
        """
        leaves = self.as_in_fit(leaves)
        n_rows = len(leaves[0])
        with self.cut.caller.measuring(), keras.StatelessScope():
            if padded_rows:
                padded = [leaf[np.arange(padded_rows) % n_rows] for leaf in leaves]
                found = [to_numpy(leaf)[:n_rows] for leaf in self._compiled_points([], padded)]
            else:
                found = self.cut.points([as_tensor(leaf) for leaf in leaves])
        return [
            values.reshape(-1, *self.example[i].shape[1:]) if i in self._reshaped else values
            for i, values in enumerate(map(to_numpy, found))
        ]

    def all_outputs(self, leaves: Sequence[Any], training: bool = False) -> Any:
        point = list(leaves)
        for i in self._reshaped:
            point[i] = keras.ops.reshape(point[i], (-1, *self.cut.shapes[i]))
        return self.cut.all_outputs(point, training)


def find_trained_part(
    caller: Caller, rows: Sequence[np.ndarray], also_trained: Collection[keras.Layer] = ()
) -> TrainedPart | None:
    """None if the trained layers take the inputs as they are, or cannot be run on their own."""

    def is_trained(layer: Any) -> bool:
        if not isinstance(layer, keras.Layer):
            return False
        if any(part in also_trained for part in _parts(layer)):
            return True
        # A model that is frozen whole was trained before, behind its preprocessing.
        return caller.is_changed(layer) or (is_frozen and _has_learned_weights(layer))

    is_frozen, rows = not caller.model.trainable_weights, caller.as_in_fit(rows)

    def attempt() -> TrainedPart | None:
        caller.note_statistics(few := [leaf[: caller.traced_rows] for leaf in rows])
        if _starts_with(caller.model, is_trained):
            return None
        part, trace = _divide(caller, few, is_trained)
        if part and _ends_inside_a_sequence_model(part):
            part, trace = _divide(caller, few, lambda x: is_trained(x) or _starts_sequence(x))
        if part is None:
            return None
        # In a batch of another size, the features must give the same outputs as the inputs.
        outputs = Trace(part, [feature[1:] for feature in part.example], steps=()).outputs
        part.full_precision = True  # until it turns out to need half precision too
        return (
            part if np.isfinite(outputs).all() and trace.agrees_with(outputs, np.s_[1:]) else None
        )

    try:
        return caller.as_it_can(attempt)
    except Exception:  # if the fault is the model's own, its next call reports it
        caller.full_precision = True
        return None


def _starts_with(model: Any, is_trained: Predicate) -> bool:
    """Whether it is a stack of layers whose first is trained, which needs no call to tell."""
    if not isinstance(model, keras.Sequential) or not hasattr(model, "inputs"):
        return False
    takes_floats = keras.backend.is_float_dtype(model.inputs[0].dtype)
    return takes_floats and is_trained(model.layers[0]) and does_arithmetic(model.layers[0])


def _divide(
    caller: Caller, rows: list[np.ndarray], is_trained: Predicate
) -> tuple[TrainedPart | None, Trace]:
    def has_rows(values: np.ndarray | None) -> bool:
        return values is not None and values.shape[:1] == rows[0].shape[:1]

    steps = _steps(caller.model, is_trained)
    trace, spoiled = Trace(caller, rows, steps), Trace(caller, rows, steps, is_trained)
    layers, skipped, taken = [], {}, dict[int, dict[int, int]]()
    made = list(rows)  # all fixed values so far
    crossing: dict[int, np.ndarray] = {}  # by id
    for number, (call, twin) in enumerate(zip(trace.calls, spoiled.calls, strict=True)):
        fixed = {i: v for i, v in call.tensors.items() if _same(v, twin.tensors.get(i))}
        if len(fixed) == len(call.tensors) and not is_trained(call.layer):
            layers += [call.layer] if isinstance(call.layer, keras.Layer) else []
            if all(map(has_rows, keras.tree.flatten(call.outputs))):
                made += keras.tree.flatten(call.outputs)
                skipped[number] = keras.tree.map_structure(lambda v: v[:1].copy(), call.outputs)
            continue
        for place, values in fixed.items():
            if has_rows(values):
                crossing[id(values)] = values
                taken.setdefault(number, {})[place] = list(crossing).index(id(values))
    # Each feature has the shape in which its values were first made.
    example = [next((m for m in made if _same(m, v)), v).astype(v.dtype) for v in crossing.values()]
    if _are_inputs(example, rows) or _only_masks_ids(trace, taken):
        return None, trace
    shapes = [values.shape[1:] for values in crossing.values()]
    weights = [weight for layer in layers for weight in layer.weights]
    given = {number: _places(trace.calls[number].outputs, list(crossing)) for number in skipped}
    filler = [leaf[:1] for leaf in rows]
    cut = ModelSplit(caller, steps, shapes, taken, skipped, (), filler, weights, given)
    return TrainedPart(cut, layers, example), trace


def _are_inputs(features: list[np.ndarray], rows: list[np.ndarray]) -> bool:
    inputs = [leaf.astype(np.float32) for leaf in rows if leaf.dtype.kind != "O"]
    return all(f.dtype.kind == "f" and any(_same(f, leaf) for leaf in inputs) for f in features)


def _only_masks_ids(trace: Trace, taken: dict[int, dict[int, int]]) -> bool:
    """Whether embeddings take the inputs as they are, and all else that is taken is a mask.

    Masks are cheap to make again, and may be made only after trained layers have run.
    """
    embedded = set()
    for number, places in taken.items():
        layer, tensors, _ = trace.calls[number]
        for values in (tensors[place] for place in places):
            own = {i for i, leaf in enumerate(trace.leaves) if np.array_equal(leaf, values)}
            if own and _only_embeds(layer):
                embedded |= own
            elif own or not np.isin(values, (0, 1)).all():
                return False
    return len(embedded) == len(trace.leaves)


def _only_embeds(layer: Any) -> bool:
    embeds = any(isinstance(part, keras.layers.Embedding) for part in _parts(layer))
    return embeds and not any(map(does_arithmetic, _parts(layer)))


def _parts(layer: Any) -> list[Any]:
    return [layer, *keras_internals.all_layers(layer)] if isinstance(layer, keras.Layer) else []


def _places(outputs: Any, wanted: list[int]) -> dict[int, int]:
    """Of the outputs whose ids are wanted: {place among them: place in `wanted`}."""
    ids = map(id, keras.tree.flatten(outputs))
    return {place: wanted.index(each) for place, each in enumerate(ids) if each in wanted}


def _steps(model: Any, is_trained: Predicate) -> list[Any]:
    """The layers and operations of `model`, with nested models that train opened up."""
    found: dict[int, Any] = {}
    for step in (*model.layers, *getattr(model, "operations", ())):
        is_open = isinstance(step, keras.Model) and is_trained(step)
        found |= {id(s): s for s in (_steps(step, is_trained) if is_open else [step])}
    return [step for step in found.values() if not isinstance(step, keras.layers.InputLayer)]


def _has_learned_weights(layer: Any) -> bool:
    """Whether it holds weights other than the statistics of preprocessing or normalisation."""
    leaves = (x for x in _parts(layer) if x.weights and not keras_internals.all_layers(x))
    kinds = (type(leaf).__module__ for leaf in leaves)
    return any("preprocessing" not in kind and "normalization" not in kind for kind in kinds)


def _starts_sequence(layer: Any) -> bool:
    return any(isinstance(x, keras.layers.Embedding | keras.layers.Masking) for x in _parts(layer))


def _ends_inside_a_sequence_model(part: TrainedPart) -> bool:
    """A frozen embedding's vectors have lost the padding mask, and say less than the ids do."""
    has_steps = any(feature.ndim > 2 and feature.dtype.kind == "f" for feature in part.example)
    return has_steps and any(map(_starts_sequence, part.fixed_layers))


def _same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Equal values in any shape. Gaps in the data are equal, and a trained layer's NaN is not."""
    if first is None or second is None:
        return False
    has_gaps = first.dtype.kind == second.dtype.kind == "f" and not np.isnan(second).all()
    return np.array_equal(first.ravel(), second.ravel(), equal_nan=has_gaps)
