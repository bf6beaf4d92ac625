"""Finds a model's fixed part: what training cannot change.

The model is called twice, and the second time every trained layer gives NaN. A tensor that is
the same both times is fixed. The features are the fixed tensors that trained layers take, or
that meet their outputs.
"""

from collections.abc import Collection, Iterable, Sequence

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.models.inputs import does_arithmetic
from keras_dbc.models.model_split import AfterSplit, ModelSplit
from keras_dbc.models.trace import Call, Predicate, Trace
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.failures import Failure


class TrainedPart(AfterSplit):
    """The model after its fixed part. Its inputs are the rows' features.

    Attributes:
        fixed_layers: The layers of the fixed part, in the order that they run.
        backbone: The last of them with learned weights, or None.
        example: The features of a few rows. A photo stays a photo behind `Flatten`.
    """

    def __init__(
        self, split: ModelSplit, fixed_layers: list[keras.Layer], example: list[np.ndarray]
    ) -> None:
        super().__init__(split)
        self.fixed_layers = fixed_layers
        self.example = example
        learned = [layer for layer in fixed_layers if has_learned_weights(layer)]
        self.backbone = learned[-1] if learned else None
        # These features have another shape than the one in which the trained layers take them.
        self._reshaped = set()
        for index, (shape, feature) in enumerate(zip(split.shapes, example, strict=True)):
            if shape != feature.shape[1:]:
                self._reshaped.add(index)
        self._compiled_points = self.runtime.compile(lambda _, inputs: split.points(inputs))

    def features(self, leaves: Sequence[np.ndarray], padded_rows: int = 0) -> list[np.ndarray]:
        """Run the fixed part on rows of the whole model's inputs.

        With `padded_rows` it is compiled, for batches of that size.
        """
        leaves = self.as_in_fit(leaves)
        n_rows = len(leaves[0])
        with self.split.caller.measuring(), keras.StatelessScope():
            if padded_rows:
                padded = [leaf[np.arange(padded_rows) % n_rows] for leaf in leaves]
                found = [to_numpy(leaf)[:n_rows] for leaf in self._compiled_points([], padded)]
            else:
                found = self.split.points([as_tensor(leaf) for leaf in leaves])
        features = [to_numpy(tensor) for tensor in found]
        for i in self._reshaped:
            features[i] = features[i].reshape(-1, *self.example[i].shape[1:])
        return features

    def all_outputs(self, leaves: Tensors, training: bool = False) -> Nested:
        point = list(leaves)
        for i in self._reshaped:
            point[i] = keras.ops.reshape(point[i], (-1, *self.split.shapes[i]))
        return self.split.all_outputs(point, training)


def find_trained_part(
    caller: Caller, rows: Sequence[np.ndarray], also_trained: Collection[keras.Layer] = ()
) -> TrainedPart | None:
    """None if the trained layers take the inputs as they are, or cannot be run on their own."""
    is_frozen = not caller.model.trainable_weights
    rows = caller.as_in_fit(rows)

    def is_trained(layer: keras.Operation) -> bool:
        if not isinstance(layer, keras.Layer):
            return False
        if any(part in also_trained for part in with_sublayers([layer])):
            return True
        # A model that is frozen whole was trained before, behind its preprocessing.
        return caller.is_changed(layer) or (is_frozen and has_learned_weights(layer))

    with Failure():
        return caller.with_fallbacks(lambda: _checked_trained_part(caller, rows, is_trained))
    # If the fault is the model's own, its next call reports it.
    caller.full_precision = True
    return None


def _checked_trained_part(
    caller: Caller, rows: Sequence[np.ndarray], is_trained: Predicate
) -> TrainedPart | None:
    """The trained part, if there is one and it gives the same outputs as the whole model."""
    rows = [leaf[: caller.traced_rows] for leaf in rows]
    caller.note_statistics(rows)
    if _starts_with(caller.model, is_trained):
        return None
    part, trace = _divide(caller, rows, is_trained)
    if part is not None and _ends_inside_a_sequence_model(part):
        part, trace = _divide(caller, rows, lambda x: is_trained(x) or _starts_sequence(x))
    if part is None:
        return None
    # In a batch of another size, the features must give the same outputs as the inputs.
    outputs = Trace(part, [feature[1:] for feature in part.example], steps=()).outputs
    # The part tries full precision anew, even if the whole model could not run in it.
    part.full_precision = True
    if np.isfinite(outputs).all() and trace.agrees_with(outputs, slice(1, None)):
        return part
    return None


def with_sublayers(operations: Iterable[keras.Operation]) -> list[keras.Layer]:
    """Those of the operations that are layers, each followed by all the layers inside it."""
    layers = []
    for operation in operations:
        if isinstance(operation, keras.Layer):
            layers += [operation, *keras_internals.all_layers(operation)]
    return layers


def _starts_with(model: keras.Model, is_trained: Predicate) -> bool:
    """Whether it is a stack of layers whose first is trained, which needs no call to tell."""
    if not isinstance(model, keras.Sequential) or not hasattr(model, "inputs"):
        return False
    takes_floats = keras.backend.is_float_dtype(model.inputs[0].dtype)
    return takes_floats and is_trained(model.layers[0]) and does_arithmetic(model.layers[0])


class _Division:
    """Sorts a model's calls into fixed and trained ones, and notes what passes between them.

    Attributes:
        fixed_layers: The layers whose calls are fixed.
        skipped, taken: As a `ModelSplit` has them.
        crossing: The fixed values that trained calls take, by their id.
    """

    def __init__(self, rows: list[np.ndarray]) -> None:
        self._n_rows = len(rows[0])
        self._fixed_values = list(rows)
        self.fixed_layers: list[keras.Layer] = []
        self.skipped: dict[int, Nested] = {}
        self.taken: dict[int, dict[int, int]] = {}
        self.crossing: dict[int, np.ndarray] = {}

    def add_fixed_call(self, number: int, call: Call) -> None:
        if isinstance(call.layer, keras.Layer):
            self.fixed_layers.append(call.layer)
        outputs = keras.tree.flatten(call.outputs)
        if all(map(self._has_rows, outputs)):
            self._fixed_values += outputs
            self.skipped[number] = keras.tree.map_structure(_first_row, call.outputs)

    def add_trained_call(self, number: int, fixed_arguments: dict[int, np.ndarray]) -> None:
        for index, values in fixed_arguments.items():
            if self._has_rows(values):
                self.crossing[id(values)] = values
                self.taken.setdefault(number, {})[index] = list(self.crossing).index(id(values))

    def features(self) -> list[np.ndarray]:
        """The values that cross, each in the shape in which it was first made."""
        return [self._as_first_made(values) for values in self.crossing.values()]

    def _as_first_made(self, values: np.ndarray) -> np.ndarray:
        for earlier in self._fixed_values:
            if _same(earlier, values):
                return earlier.astype(values.dtype)
        return values.astype(values.dtype)

    def _has_rows(self, values: np.ndarray | None) -> bool:
        return values is not None and values.shape[:1] == (self._n_rows,)


def _first_row(values: np.ndarray) -> np.ndarray:
    return values[:1].copy()


def _divide(
    caller: Caller, rows: list[np.ndarray], is_trained: Predicate
) -> tuple[TrainedPart | None, Trace]:
    """Return the trained part, if there is a fixed one, and a plain call of the whole model."""
    steps = _steps(caller.model, is_trained)
    trace = Trace(caller, rows, steps)
    nan_trace = Trace(caller, rows, steps, gives_nan=is_trained)
    division = _Division(rows)
    for number, (call, nan_call) in enumerate(zip(trace.calls, nan_trace.calls, strict=True)):
        fixed_arguments = {
            index: values
            for index, values in call.tensors.items()
            if _same(values, nan_call.tensors.get(index))
        }
        if len(fixed_arguments) == len(call.tensors) and not is_trained(call.layer):
            division.add_fixed_call(number, call)
        else:
            division.add_trained_call(number, fixed_arguments)

    example = division.features()
    if _are_inputs(example, rows) or _only_masks_ids(trace, division.taken):
        return None, trace
    crossing_ids = list(division.crossing)
    given = {
        number: _indices(trace.calls[number].outputs, crossing_ids) for number in division.skipped
    }
    split = ModelSplit(
        caller,
        steps=steps,
        shapes=[values.shape[1:] for values in division.crossing.values()],
        taken=division.taken,
        skipped=division.skipped,
        filler=[leaf[:1] for leaf in rows],
        fixed_weights=[weight for layer in division.fixed_layers for weight in layer.weights],
        given=given,
    )
    return TrainedPart(split, division.fixed_layers, example), trace


def _are_inputs(features: list[np.ndarray], rows: list[np.ndarray]) -> bool:
    """Whether every feature is only one of the inputs, as floats."""
    inputs = [leaf.astype(np.float32) for leaf in rows if leaf.dtype.kind != "O"]
    for feature in features:
        if feature.dtype.kind != "f" or not any(_same(feature, leaf) for leaf in inputs):
            return False
    return True


def _only_masks_ids(trace: Trace, taken: dict[int, dict[int, int]]) -> bool:
    """Whether embeddings take the inputs as they are, and all else that is taken is a mask.

    Masks are cheap to make again, and may be made only after trained layers have run.
    """
    embedded = set()
    for number, indices in taken.items():
        layer, tensors, _ = trace.calls[number]
        for index in indices:
            values = tensors[index]
            equal_inputs = {
                i for i, leaf in enumerate(trace.leaves) if np.array_equal(leaf, values)
            }
            if equal_inputs and _only_embeds(layer):
                embedded |= equal_inputs
            elif equal_inputs or not np.isin(values, (0, 1)).all():
                return False
    return len(embedded) == len(trace.leaves)


def _only_embeds(layer: keras.Operation) -> bool:
    parts = with_sublayers([layer])
    embeds = any(isinstance(part, keras.layers.Embedding) for part in parts)
    return embeds and not any(map(does_arithmetic, parts))


def _indices(outputs: Nested, wanted: list[int]) -> dict[int, int]:
    """For each output whose id is in `wanted`, map its index among the outputs to that there."""
    ids = map(id, keras.tree.flatten(outputs))
    return {index: wanted.index(each) for index, each in enumerate(ids) if each in wanted}


def _steps(model: keras.Model, is_trained: Predicate) -> list[keras.Operation]:
    """The layers and operations of `model`, with nested models that train opened up."""
    found: dict[int, keras.Operation] = {}
    for step in (*model.layers, *getattr(model, "operations", ())):
        if isinstance(step, keras.Model) and is_trained(step):
            found.update({id(inner): inner for inner in _steps(step, is_trained)})
        else:
            found[id(step)] = step
    return [step for step in found.values() if not isinstance(step, keras.layers.InputLayer)]


def has_learned_weights(layer: keras.Operation) -> bool:
    """Whether it holds weights other than the statistics of preprocessing or normalisation."""
    for part in with_sublayers([layer]):
        module = type(part).__module__
        holds_statistics = "preprocessing" in module or "normalization" in module
        if part.weights and not keras_internals.all_layers(part) and not holds_statistics:
            return True
    return False


def _starts_sequence(layer: keras.Operation) -> bool:
    parts = with_sublayers([layer])
    return any(isinstance(part, keras.layers.Embedding | keras.layers.Masking) for part in parts)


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
