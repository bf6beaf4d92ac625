"""Calls a model on a flat list of inputs, and leaves its state as it was."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.data import Dataset
from keras_dbc.data.outputs import choose_output
from keras_dbc.models import patches
from keras_dbc.models.losses import output_names
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.errors import describe, is_out_of_memory
from keras_dbc.utils.failures import Failure, explained, tolerating
from keras_dbc.utils.randomness import SavedStates

TRACED_ROWS = 7  # Few other axes have this length, so it marks the axis of rows.
_T = TypeVar("_T")


class Caller:
    """A model in inference mode.

    Args:
        model: The model.
        structure: The nesting of its inputs.
        output: Which of its outputs to return.
        ragged: The inputs that it takes as ragged tensors. They are given padded with zeros.

    Attributes:
        layers: Every layer of the model, at any depth.
        full_precision: Whether to compute in float32 what the model computes in less.
        traced_rows: The number of rows in a call that only finds out how the model behaves.
    """

    def __init__(
        self,
        model: keras.Model,
        structure: Nested,
        output: int | str | None,
        ragged: Sequence[int] = (),
    ) -> None:
        if type(model).call is keras.Model.call and "call" not in vars(model):
            raise ValueError(
                f"{type(model).__name__} has no call(), so its predictions cannot be measured. "
                "Add one that returns them, as in: def call(self, x): return self.network(x)."
            )
        self.layers = keras_internals.all_layers(model)
        for layer in self.layers:
            if getattr(layer, "stateful", False):
                raise ValueError(
                    f"Layer {layer.name!r} is a stateful RNN: its prediction depends on earlier "
                    "batches, so it has no fixed boundary. Use a copy with stateful=False."
                )
        self.model = model
        self.output = output
        self.runtime = backends.runtime_for(model)
        self.full_precision = True
        self.traced_rows = TRACED_ROWS
        self._structure = structure
        self._ragged = ragged
        self._draws_random_numbers: bool | None = None  # The first call will show.
        self._changed = set(map(id, model.trainable_weights))

    @classmethod
    def for_data(cls, model: keras.Model, data: Dataset, output: int | str | None) -> "Caller":
        ragged = [index for index, column in enumerate(data.columns) if column.is_ragged]
        if output is None:
            output = data.task.output
        return cls(model, data.structure, output, ragged)

    def chosen(self, outputs: Nested) -> Tensor:
        """The one of the model's outputs that is measured."""
        output = choose_output(outputs, self.output, output_names(self.model), "The model's output")
        return self.runtime.whole(output)

    def packed(self, leaves: Tensors, as_ragged: bool = True) -> Nested:
        """The inputs as the model takes them."""
        if as_ragged:
            leaves = [_ragged(x) if i in self._ragged else x for i, x in enumerate(leaves)]
        return keras.tree.pack_sequence_as(self._structure, leaves)

    def all_outputs(self, leaves: Tensors, training: bool = False) -> Nested:
        return self.model(self.packed(leaves), training=training)

    def _state_of(self, layer: keras.Layer) -> list[keras.Variable | Tensor]:
        return [*layer.weights, *self.runtime.buffers(layer)]

    def is_changed(self, layer: keras.Layer) -> bool:
        """Whether training changes anything in it. A frozen model may have unfrozen layers."""
        return any(id(value) in self._changed for value in self._state_of(layer))

    def note_statistics(self, leaves: Sequence[np.ndarray]) -> None:
        """Learn what a training step changes without gradients, from a call that is undone."""
        if any(map(self._may_keep_statistics, self.layers)):
            self._changed |= self.changed_by_a_training_call(leaves)

    def _may_keep_statistics(self, layer: keras.Layer) -> bool:
        """Whether it has state that is not yet known to change in training."""
        if "preprocessing" in type(layer).__module__:
            return False
        return bool(self._state_of(layer)) and not self.is_changed(layer)

    def changed_by_a_training_call(self, leaves: Sequence[np.ndarray]) -> set[int]:
        """The ids of the variables and buffers that a training call changes. The call is undone."""
        changed: set[int] = set()

        def call(inputs: Tensors) -> Tensors:
            with keras_internals.inner_scope([]) as scope:
                before = dict(keras_internals.assigned_in(scope))
                self.all_outputs([as_tensor(leaf) for leaf in inputs], training=True)
            after = keras_internals.assigned_in(scope)
            changed.update(key for key in after if after[key] is not before.get(key))
            return []

        saved = [(buffer, buffer.clone()) for buffer in self.runtime.buffers(self.model)]
        with Failure():
            self.runtime.run_once(call, leaves)
        for buffer, old in saved:
            if not buffer.equal(old):
                buffer.copy_(old)
                changed.add(id(buffer))
        return changed

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Every call of the model happens in here, so that training is left as it was."""
        saved = None if self._draws_random_numbers is False else SavedStates()
        try:
            with (
                self.runtime.measuring(),
                self._precision(),
                patches.deterministic([self.model, *self.layers], self.full_precision),
            ):
                yield
        finally:
            if saved is not None:
                has_drawn = saved.rewind()
                if not self._draws_random_numbers:
                    self._draws_random_numbers = has_drawn

    def _precision(self) -> contextlib.AbstractContextManager[object]:
        if self.full_precision:
            return self.runtime.full_precision()
        return contextlib.nullcontext()

    def with_fallbacks(self, call: Callable[[], _T]) -> _T:
        """Try a first call, and again with fewer rows, or in the model's own precision."""
        while True:
            with tolerating(self._fall_back), self.measuring():
                return call()

    def _fall_back(self, error: Exception) -> bool:
        """Ask less of the model after this error. Return False if nothing is left to try."""
        if is_out_of_memory(error):
            if self.traced_rows <= 2:
                return False
            self.traced_rows = max(2, self.traced_rows // 2)
            return True
        if not self.full_precision:
            return False
        self.full_precision = False
        return True

    @property
    def float_dtype(self) -> str:
        return "float64" if any(w.dtype == "float64" for w in self.model.weights) else "float32"

    def as_in_fit(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`fit` casts floats to the model's type, and leaves other inputs as they are."""
        dtype = self.float_dtype
        return [x.astype(dtype, copy=False) if x.dtype.kind == "f" else x for x in leaves]


def as_tensor(leaf: np.ndarray) -> Tensor:
    if leaf.dtype.kind != "O":
        return keras.ops.convert_to_tensor(leaf)
    if keras.config.backend() == "tensorflow":
        return keras.ops.convert_to_tensor(leaf, "string")
    return leaf  # Only TensorFlow has tensors of text.


def _ragged(padded: Tensor) -> Tensor:
    import tensorflow as tf

    padded = tf.convert_to_tensor(padded)
    return tf.RaggedTensor.from_tensor(padded, padding=tf.zeros(padded.shape[2:], padded.dtype))


def cannot_call(error: Exception, leaves: Sequence[np.ndarray]) -> Exception:
    """The error for a model that fails on rows of the data."""
    asks_for_output = isinstance(error, ValueError) and "`output=`" in str(error)
    if is_out_of_memory(error) or asks_for_output:
        return error
    kinds = []
    for leaf in leaves:
        dtype = "text" if leaf.dtype.kind == "O" else leaf.dtype
        kinds.append(f"{dtype} {(None, *leaf.shape[1:])}")
    return ValueError(
        f"The model cannot be called on rows of x, which are {', '.join(kinds)}. Pass inputs for "
        f"which model(x, training=False) gives predictions. It raised {describe(error)}"
    )


def build_if_needed(model: keras.Model, data: Dataset) -> None:
    """Create the weights of a model that `fit` has not called yet, as its first step would."""
    if model.built:
        return
    caller = Caller.for_data(model, data, None)
    leaves = caller.as_in_fit(data.take(data.order[:2]))
    with explained(lambda error: cannot_call(error, leaves)), keras.StatelessScope():
        caller.all_outputs([as_tensor(leaf) for leaf in leaves])
