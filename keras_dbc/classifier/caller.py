"""Calls a model on a flat list of inputs, and leaves its state as it was."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.classifier import patches
from keras_dbc.classifier.losses import output_names
from keras_dbc.data import Dataset
from keras_dbc.data.convert import to_numpy
from keras_dbc.data.labels import choose_output
from keras_dbc.data.randomness import SavedStates
from keras_dbc.utils import keras_internals
from keras_dbc.utils.errors import describe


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
        for layer in keras_internals.all_layers(model):
            if getattr(layer, "stateful", False):
                raise ValueError(
                    f"Layer {layer.name!r} is a stateful RNN: its prediction depends on earlier "
                    "batches, so it has no fixed boundary. Use a copy with stateful=False."
                )
        self.model, self.output, self.runtime = model, output, backends.runtime_for(model)
        self._structure, self._ragged = structure, ragged
        self.full_precision = True
        self._draws_random_numbers = True  # until a call has shown that it does not

    @classmethod
    def for_data(cls, model: Any, data: Dataset, output: int | str | None) -> "Caller":
        ragged = [index for index, column in enumerate(data.columns) if column.is_ragged]
        return cls(model, data.structure, output, ragged)

    def __call__(self, leaves: Sequence[Any]) -> Any:
        names = output_names(self.model)
        return choose_output(self.all_outputs(leaves), self.output, names, "The model's output")

    def all_outputs(self, leaves: Sequence[Any]) -> Any:
        leaves = [_ragged(x) if i in self._ragged else x for i, x in enumerate(leaves)]
        return self.model(keras.tree.pack_sequence_as(self._structure, leaves), training=False)

    def eager(
        self, leaves: Sequence[np.ndarray], values: Sequence[tuple[Any, Any]] = ()
    ) -> np.ndarray:
        """The output for NumPy inputs. `values` are (variable, value) pairs to use instead."""
        with keras.StatelessScope(list(values)):
            return to_numpy(self([as_tensor(leaf) for leaf in leaves])).astype(np.float64)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Every call of the model happens in here, so that training is left as it was."""
        saved = SavedStates() if self._draws_random_numbers else None
        try:
            with self.runtime.measuring(), patches.deterministic(self.model, self.full_precision):
                yield
        finally:
            self._draws_random_numbers = saved is not None and saved.rewind()

    @property
    def float_dtype(self) -> str:
        return "float64" if any(w.dtype == "float64" for w in self.model.weights) else "float32"

    def as_in_fit(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`fit` casts floats to the model's type, and leaves other inputs as they are."""
        real = self.float_dtype
        return [x.astype(real, copy=False) if x.dtype.kind == "f" else x for x in leaves]


def as_tensor(leaf: np.ndarray) -> Any:
    if leaf.dtype.kind != "O":
        return keras.ops.convert_to_tensor(leaf)
    # Only TensorFlow has tensors of text.
    return (
        keras.ops.convert_to_tensor(leaf, "string")
        if keras.config.backend() == "tensorflow"
        else leaf
    )


def _ragged(padded: Any) -> Any:
    import tensorflow as tf

    padded = tf.convert_to_tensor(padded)
    return tf.RaggedTensor.from_tensor(padded, padding=tf.zeros(padded.shape[2:], padded.dtype))


def cannot_call(error: Exception, leaves: Sequence[np.ndarray]) -> ValueError:
    """The error for a model that fails on rows of the data."""
    if isinstance(error, ValueError) and "`output=`" in str(error):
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
