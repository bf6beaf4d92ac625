"""Calls a model on a flat list of inputs, and leaves its state as it was."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors
from keras_dbc.data import Dataset
from keras_dbc.data.outputs import choose_output
from keras_dbc.models import patches
from keras_dbc.models.losses import output_names
from keras_dbc.utils.errors import describe, is_out_of_memory
from keras_dbc.utils.failures import Failure
from keras_dbc.utils.randomness import SavedStates

TRACED_ROWS = 7  # few other axes have this length, so it marks the axis of rows
_T = TypeVar("_T")


class Caller:
    """A model in inference mode.

    Args:
        model: The model.
        structure: The nesting of its inputs.
        output: Which of its outputs to return.
        ragged: The inputs that it takes as ragged tensors. They are given padded with zeros.
    """

    def __init__(
        self, model: Any, structure: Any, output: int | str | None, ragged: Sequence[int] = ()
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
        self.model, self.output, self.runtime = model, output, backends.runtime_for(model)
        self._structure, self._ragged = structure, ragged
        self.full_precision, self.traced_rows = True, TRACED_ROWS
        self._draws_random_numbers: bool | None = None  # until the first call has shown
        self._changed = set(map(id, model.trainable_weights))

    @classmethod
    def for_data(cls, model: Any, data: Dataset, output: int | str | None) -> "Caller":
        ragged = [index for index, column in enumerate(data.columns) if column.is_ragged]
        return cls(model, data.structure, data.task.output if output is None else output, ragged)

    def chosen(self, outputs: Any) -> Any:
        names = output_names(self.model)
        return self.runtime.whole(choose_output(outputs, self.output, names, "The model's output"))

    def packed(self, leaves: Sequence[Any], as_ragged: bool = True) -> Any:
        """The inputs as the model takes them."""
        if as_ragged:
            leaves = [_ragged(x) if i in self._ragged else x for i, x in enumerate(leaves)]
        return keras.tree.pack_sequence_as(self._structure, leaves)

    def all_outputs(self, leaves: Sequence[Any], training: bool = False) -> Any:
        return self.model(self.packed(leaves), training=training)

    def _state_of(self, layer: Any) -> list[Any]:
        return [*layer.weights, *self.runtime.buffers(layer)]

    def is_changed(self, layer: Any) -> bool:
        """Whether training changes anything in it. A frozen model may have unfrozen layers."""
        return any(id(value) in self._changed for value in self._state_of(layer))

    def note_statistics(self, leaves: Sequence[np.ndarray]) -> None:
        """Learn what a training step changes without gradients, from a call that is undone."""
        unsure = (x for x in self.layers if "preprocessing" not in type(x).__module__)
        if not any(self._state_of(x) and not self.is_changed(x) for x in unsure):
            return
        self._changed |= self.changed_by_a_training_call(leaves)

    def changed_by_a_training_call(self, leaves: Sequence[np.ndarray]) -> set[int]:
        """The ids of those variables and buffers. The call is undone."""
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
                changed.add(id(buffer.copy_(old)))
        return changed

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Every call of the model happens in here, so that training is left as it was."""
        saved = None if self._draws_random_numbers is False else SavedStates()
        try:
            fixed = patches.deterministic([self.model, *self.layers], self.full_precision)
            exact = self.runtime.full_precision if self.full_precision else contextlib.nullcontext
            with self.runtime.measuring(), exact(), fixed:
                yield
        finally:
            if saved is not None:
                self._draws_random_numbers = saved.rewind() or bool(self._draws_random_numbers)

    def as_it_can(self, attempt: Callable[[], _T]) -> _T:
        """Try a first call, and again with fewer rows, or in the model's own precision."""
        while True:
            try:
                with self.measuring():
                    return attempt()
            except Exception as error:
                if is_out_of_memory(error) and self.traced_rows > 2:
                    self.traced_rows = max(2, self.traced_rows // 2)
                elif self.full_precision and not is_out_of_memory(error):
                    self.full_precision = False
                else:
                    raise

    @property
    def float_dtype(self) -> str:
        return "float64" if any(w.dtype == "float64" for w in self.model.weights) else "float32"

    def as_in_fit(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`fit` casts floats to the model's type, and leaves other inputs as they are."""
        real = self.float_dtype
        return [x.astype(real, copy=False) if x.dtype.kind == "f" else x for x in leaves]


def as_tensor(leaf: np.ndarray) -> Any:
    if leaf.dtype.kind == "O" and keras.config.backend() != "tensorflow":
        return leaf  # only TensorFlow has tensors of text
    return keras.ops.convert_to_tensor(leaf, "string" if leaf.dtype.kind == "O" else None)


def _ragged(padded: Any) -> Any:
    import tensorflow as tf

    padded = tf.convert_to_tensor(padded)
    return tf.RaggedTensor.from_tensor(padded, padding=tf.zeros(padded.shape[2:], padded.dtype))


def cannot_call(error: Exception, leaves: Sequence[np.ndarray]) -> Exception:
    """The error for a model that fails on rows of the data."""
    if is_out_of_memory(error) or (isinstance(error, ValueError) and "`output=`" in str(error)):
        return error
    kinds = [f"{'text' if x.dtype.kind == 'O' else x.dtype} {(None, *x.shape[1:])}" for x in leaves]
    return ValueError(
        f"The model cannot be called on rows of x, which are {', '.join(kinds)}. Pass inputs for "
        f"which model(x, training=False) gives predictions. It raised {describe(error)}"
    )


def build_if_needed(model: Any, data: Dataset) -> None:
    """Create the weights of a model that `fit` has not called yet, as its first step would."""
    if not model.built:
        caller = Caller.for_data(model, data, None)
        leaves = caller.as_in_fit(data.take(data.order[:2]))
        try:
            with keras.StatelessScope():
                caller.all_outputs([as_tensor(leaf) for leaf in leaves])
        except Exception as error:
            raise cannot_call(error, leaves) from error
