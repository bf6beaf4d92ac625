"""`tf.function` that compiles once per architecture, for a tuner's trials and for repeated fits.

TensorFlow optimises and compiles each function that it has traced. We know a function by its graph,
and run an equal one that is compiled already, on this model's variables.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.programs import PROGRAMS

Flat = Callable[..., Sequence[Tensor]]
"""Takes tensors, and gives a list of them."""

_NAME = re.compile(r'((?:name|input|value|control_output|ret \{\s+key): "\^?)([^":]+)')
_ARGUMENT_LABEL = re.compile(r'key: "_user_specified_name"\s+value \{[^}]*\}')


class Program:
    """A function, traced for tensors of these specs.

    Attributes:
        variables: Those that it reads or writes.
    """

    def __init__(self, function: Flat, specs: Sequence[tf.TensorSpec], xla: bool = False) -> None:
        # TensorFlow counts traces by code object, and would warn of retracing across models.
        traced = tf.function(functools.partial(function), autograph=False, jit_compile=xla)
        concrete = traced.get_concrete_function(*specs)
        self.variables: Sequence[tf.Variable] = concrete.variables
        self._captures = concrete.captured_inputs
        key = (_digest(concrete.graph), xla)
        self._compiled = PROGRAMS.get(key, lambda: concrete.inference_fn)

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        return self._compiled.call_flat(*tensors, *self._captures)

    def with_variables(self, replacements: Iterable[tuple[tf.Variable, tf.Variable]]) -> Flat:
        """The same program, on the second variable of each pair in place of the first."""
        handles = {id(old.handle): new.handle for old, new in replacements}
        captures = [handles.get(id(capture), capture) for capture in self._captures]
        return lambda *tensors: self._compiled.call_flat(*tensors, *captures)


def _digest(graph: tf.Graph) -> bytes:
    """A hash of the graph. Names differ from model to model, so each is replaced by a number."""
    numbers: dict[str, int] = {}

    def numbered(match: re.Match[str]) -> str:
        prefix, name = match.groups()
        number = numbers.setdefault(name, len(numbers))
        return f"{prefix}{number}"

    def without_names(text: str) -> str:
        return _NAME.sub(numbered, _ARGUMENT_LABEL.sub("", text))

    ends = [f'name: "{tensor.name}" {tensor.shape}' for tensor in (*graph.inputs, *graph.outputs)]
    definition = graph.as_graph_def()
    functions = {each.signature.name: str(each) for each in definition.library.function}
    del definition.library.function[:]
    parts = [without_names(f"{definition} {ends}")]
    while functions:
        # TensorFlow lists them in no fixed order, so they are taken as they are first mentioned.
        name = min(functions, key=lambda name: numbers.get(name, len(numbers)))
        parts.append(without_names(functions.pop(name)))
    return hashlib.sha256("".join(parts).encode()).digest()
