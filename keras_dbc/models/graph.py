"""A model as a list of calls, which can be made again with other layers."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.models.caller import as_tensor
from keras_dbc.models.examples import example_of, is_graph
from keras_dbc.models.patches import Arguments
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.failures import attempt

_TOLERANCE = 1e-5


class Step(NamedTuple):
    operation: keras.Operation
    arguments: Arguments
    outputs: Nested


class Graph(NamedTuple):
    """Its tensors are symbolic, and its steps are in an order in which they can run."""

    inputs: Nested
    steps: list[Step]
    outputs: Nested

    def run(self, inputs: Nested, call: Callable[[Step, Arguments], Nested]) -> Nested:
        """`call` makes each step, with the arguments that follow from these `inputs`."""
        known: dict[int, keras.KerasTensor] = {}

        def note(own: Nested, new: Nested) -> None:
            own_ids = map(id, keras.tree.flatten(own))
            known.update(zip(own_ids, keras.tree.flatten(new), strict=True))

        def replaced(value: object) -> object:
            return known[id(value)] if isinstance(value, keras.KerasTensor) else value

        note(self.inputs, inputs)
        for step in self.steps:
            note(step.outputs, call(step, keras.tree.map_structure(replaced, step.arguments)))
        return keras.tree.map_structure(replaced, self.outputs)


def graph_of(model: keras.Model) -> Graph:
    """For a model that `is_graph`."""
    steps = []

    def record(operation: keras.Operation, *args: Nested, **kwargs: Nested) -> Nested:
        outputs = operation(*args, **kwargs)
        steps.append(Step(operation, (args, kwargs), outputs))
        return outputs

    # Keras shows the calls only of a functional model, and would compile a compiled one's clone.
    if isinstance(model, keras.Sequential):
        plain = keras.Model(model.inputs[0], model.outputs)
    else:
        plain = keras.Model(model.input, model.output)
    clone = keras.models.clone_model(plain, clone_function=lambda op: op, call_function=record)
    if isinstance(model, keras.Sequential):
        return Graph(clone.input, steps, steps[-1].outputs)
    # A model that is called gives a list's only output by itself.
    is_single = isinstance(clone.output, list | tuple) and len(clone.output) == 1
    return Graph(clone.input, steps, clone.output[0] if is_single else clone.output)


def new_inputs(model: keras.Model) -> Nested:
    """An `Input` for each of the model's, for batches of any size."""
    if not is_graph(model):
        return _inputs_like(example_of(model), model)
    optional = {layer.name for layer in model.layers if getattr(layer, "optional", False)}

    def like(tensor: keras.KerasTensor) -> keras.KerasTensor:
        return keras.Input(
            tensor.shape[1:],
            dtype=tensor.dtype,
            sparse=tensor.sparse,
            ragged=tensor.ragged,
            name=tensor.name,
            optional=tensor.name in optional,
        )

    own = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    return keras.tree.map_structure(like, own)


def _inputs_like(example: Nested, model: keras.Model) -> Nested:
    if example is None:
        raise ValueError(
            f"The model {model.name!r} does not say what its inputs are, and none have been seen. "
            "Pass `inputs=`, with a keras.Input for each, nested as `x` is."
        )
    inputs = []
    for path, rows in keras.tree.flatten_with_path(example):
        dtype = "string" if rows.dtype.kind in "OSU" else rows.dtype.name
        name = "_".join(map(str, path)) if isinstance(example, dict) else None
        inputs.append(keras.Input(rows.shape[1:], dtype=dtype, name=name))
    return keras.tree.pack_sequence_as(example, inputs)


def as_graph(model: keras.Model, inputs: Nested) -> Graph:
    """A subclassed model whose `call` cannot be followed is a single step."""
    if is_graph(model):
        return graph_of(model)
    traced = None if example_of(model) is None else attempt(lambda: _traced(model, inputs))
    if traced is not None:
        return traced
    outputs = model.compute_output_spec(inputs)
    return Graph(inputs, [Step(model, ((inputs,), {}), outputs)], outputs)


def _traced(model: keras.Model, inputs: Nested) -> Graph | None:
    """What `call` does to symbolic inputs, if that gives the model's outputs for real ones."""
    options = {"training": False} if "training" in inspect.signature(model.call).parameters else {}
    traced = keras.Model(inputs, model.call(inputs, **options))
    graph = graph_of(traced)
    # A weight that is used outside a layer's call would be a constant, and so alike in all copies.
    arguments = keras.tree.flatten([step.arguments for step in graph.steps])
    if any(isinstance(each, keras.Variable) or keras.ops.is_tensor(each) for each in arguments):
        return None
    rows = keras.tree.map_structure(as_tensor, example_of(model))
    with keras.StatelessScope():
        expected = keras.tree.flatten(model(rows, training=False))
        found = keras.tree.flatten(traced(rows, training=False))
    for first, second in zip(expected, found, strict=True):
        if not np.allclose(to_numpy(first), to_numpy(second), _TOLERANCE, _TOLERANCE, True):
            return None
    return graph
