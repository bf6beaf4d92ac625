"""How a model trains and predicts, in the terms that its copies need."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors, overrides
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.models.fixed_part import TrainedPart
from keras_dbc.utils.aliases import Nested


def unpack_targets(nesting: tuple[Nested, ...], leaves: Tensors) -> tuple[Nested, Nested]:
    """`y`, and `sample_weight` or None."""
    y, *weights = keras.tree.pack_sequence_as(nesting, leaves)
    sample_weight = weights[0] if weights else None
    return y, sample_weight


class OutputLayout(NamedTuple):
    """How to read the flat list that `ModelRecipe.predict` gives.

    Attributes:
        nesting: That of the model's outputs.
        is_attached: For each output in turn, whether it has a mask, and then whether it has logits.
    """

    nesting: Nested
    is_attached: tuple[bool, ...]

    @property
    def n_outputs(self) -> int:
        return len(self.is_attached) // 2

    def outputs_in(self, predicted: Tensors) -> Nested:
        """The outputs, nested as the model gives them."""
        return keras.tree.pack_sequence_as(self.nesting, predicted[: self.n_outputs])

    def attached_in(self, predicted: Tensors) -> list[tuple[Tensor, Tensor]]:
        """Each output's mask and logits. Either may be None."""
        rest = iter(predicted[self.n_outputs :])
        attached = [next(rest) if is_attached else None for is_attached in self.is_attached]
        return list(zip(attached[::2], attached[1::2], strict=True))


class ModelRecipe:
    """The `backends.copies.Recipe` of a Keras model.

    Args:
        caller: The whole model.
        trained: Its trained part, if the batches hold features in place of inputs.
        targets: The nesting of `(y, sample_weight)`.
        example: Two rows of the whole model's inputs, and then of the targets.

    Attributes:
        layout: The layout of what `predict` gave last.
        n_weights: How many of `variables` are the model's. The optimizer's follow.
        places: The place of each of those among all the model's variables and buffers.
        as_ended: For each of `variables`, the index of its moving average, or else its own index.
    """

    def __init__(
        self,
        caller: Caller,
        trained: TrainedPart | None,
        targets: tuple[Nested, ...],
        example: Sequence[np.ndarray],
    ) -> None:
        model = caller.model
        self.model = model
        self.has_own_step = overrides(model, "train_step")
        self._caller = caller
        self._part = trained or caller
        self._targets = targets
        self._n_targets = len(keras.tree.flatten(targets))
        self.layout = OutputLayout(0, (False, False))
        self._build(example)

        rate = model.optimizer.learning_rate
        self.rate = rate if isinstance(rate, keras.Variable) else None
        everything = [*model.variables, *caller.runtime.buffers(model)]
        unchanged = self._unchanged_weights(example[: -self._n_targets])
        self.places = [i for i, variable in enumerate(everything) if id(variable) not in unchanged]
        self.n_weights = len(self.places)
        self.variables = [everything[place] for place in self.places]
        self.variables += [v for v in model.optimizer.variables if v is not self.rate]

        place_of = {id(variable): place for place, variable in enumerate(self.variables)}
        self.as_ended = list(range(len(self.variables)))
        for weight, average in keras_internals.moving_averages(model, ()):
            self.as_ended[place_of[id(weight)]] = place_of[id(average)]

    def _build(self, example: Sequence[np.ndarray]) -> None:
        inputs, y, weights = self._unpack(example)
        inputs = [as_tensor(leaf) if leaf.dtype.kind == "O" else leaf for leaf in inputs]
        x = self._caller.packed(inputs, as_ragged=False)
        keras_internals.build_for_training(self.model, (x, y, weights))

    def _unchanged_weights(self, inputs: Sequence[np.ndarray]) -> set[int]:
        """Copies share these with the model, and so follow a callback that sets them."""
        weights = {id(weight) for weight in self.model.non_trainable_weights}
        if self.has_own_step or not weights:
            return set()
        with self._caller.measuring():
            return weights - self._caller.changed_by_a_training_call(inputs)

    def _unpack(self, batch: Tensors) -> tuple[Tensors, Nested, Nested]:
        y, weights = unpack_targets(self._targets, batch[-self._n_targets :])
        return batch[: -self._n_targets], y, weights

    def _x(self, inputs: Tensors) -> Nested:
        """The `x` of `train_step` and `compute_loss`, or None if the batches hold features."""
        return self._caller.packed(inputs) if self._part is self._caller else None

    def data(self, batch: Tensors) -> tuple[Nested, ...]:
        inputs, y, weights = self._unpack(batch)
        return keras.utils.pack_x_y_sample_weight(self._x(inputs), y, weights)

    def loss(self, batch: Tensors) -> Tensor:
        inputs, y, weights = self._unpack(batch)
        y_pred = self._part.all_outputs(inputs, training=True)
        loss = keras_internals.total_loss(
            self.model, self._x(inputs), y, y_pred, weights, training=True
        )
        return self.model.optimizer.scale_loss(loss)

    def predict(self, batch: Tensors) -> Tensors:
        """The outputs, what is attached to them, and last what penalties add to the loss."""
        inputs, y, weights = self._unpack(batch)
        y_pred = self._part.all_outputs(inputs, training=False)
        outputs = keras.tree.flatten(y_pred)
        attached = []
        for output in outputs:
            attached += keras_internals.attached_to(output)
        nesting = keras.tree.map_structure(lambda _: 0, y_pred)
        self.layout = OutputLayout(nesting, tuple(tensor is not None for tensor in attached))

        penalty = self._penalty(inputs, y, y_pred, weights)
        tensors = [*outputs, *(tensor for tensor in attached if tensor is not None), penalty]
        return [_without_half_precision(tensor) for tensor in tensors]

    def _penalty(self, inputs: Tensors, y: Nested, y_pred: Nested, weights: Nested) -> Tensor:
        """What the model adds to its compiled loss for this batch, repeated for each row."""
        model = self.model
        if overrides(model, "compute_loss"):
            total = keras_internals.total_loss(
                model, self._x(inputs), y, y_pred, weights, training=False
            )
            penalties = [total - keras_internals.compiled_loss(model, y, y_pred, weights)]
        else:
            penalties = model.losses
        penalty = ops.zeros(ops.shape(inputs[0])[:1], "float32")
        for term in penalties:
            penalty += ops.sum(ops.cast(term, "float32"))
        return penalty


def _without_half_precision(tensor: Tensor) -> Tensor:
    return ops.cast(tensor, "float32") if "float16" in str(tensor.dtype) else tensor
