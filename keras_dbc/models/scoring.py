"""The model's own loss and metrics, on predictions that it has made earlier."""

from collections.abc import Iterable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Kernel, Tensors
from keras_dbc.held_out import Scores
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy


def unpack_targets(nesting: tuple[Nested, ...], leaves: Tensors) -> tuple[Nested, Nested]:
    """`y`, and `sample_weight` or None."""
    y, *weights = keras.tree.pack_sequence_as(nesting, leaves)
    sample_weight = weights[0] if weights else None
    return y, sample_weight


class OutputLayout(NamedTuple):
    """How to read a flat list of outputs and of what is attached to them.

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


class Predicted(NamedTuple):
    """Some rows' targets and predictions.

    Attributes:
        targets: `(y,)` or `(y, sample_weight)`. It is empty if `layout` has no outputs.
        leaves: The outputs, what is attached to them, and last any loss that only the model's
            own step can compute.
    """

    targets: tuple[Nested, ...]
    leaves: list[np.ndarray]
    layout: OutputLayout

    def take(self, which: np.ndarray | slice) -> "Predicted":
        targets = keras.tree.map_structure(lambda leaf: leaf[which], self.targets)
        return Predicted(targets, [leaf[which] for leaf in self.leaves], self.layout)

    @property
    def outputs(self) -> Nested:
        """Nested as the model gives them."""
        return self.layout.outputs_in(self.leaves)


class Scorer:
    """For a compiled model. It leaves the state of its metrics as it was."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._runtime = backends.runtime_for(model)
        self._keys: list[str] = []
        self._kernels: dict[tuple[bool, int], Kernel] = {}

    def __call__(self, parts: Iterable[Predicted]) -> Scores:
        """Each part is dropped before the next is read."""
        state: Tensors = []
        losses = []
        sizes = []
        results: Tensors = []
        for part in parts:
            loss, *rest = self._run(part, state, with_metrics=True)
            results = rest[: len(self._keys)]
            state = rest[len(self._keys) :]
            losses.append(to_numpy(loss) + part.leaves[-1].mean())
            sizes.append(len(part.leaves[-1]))
        values = [to_numpy(result) for result in results]
        values = [value.item() if value.ndim == 0 else value for value in values]
        scores = dict(zip(self._keys, values, strict=True))
        return scores | {"loss": float(np.average(losses, weights=sizes))}

    def compiled_loss(self, part: Predicted) -> float:
        """With no penalty."""
        return float(to_numpy(self._run(part, [], with_metrics=False)[0]))

    def _run(self, part: Predicted, state: Tensors, with_metrics: bool) -> Tensors:
        if not part.layout.n_outputs:
            return [np.zeros(())]
        key = with_metrics, len(part.targets)
        if key not in self._kernels:
            keras_internals.build_metrics(self._model, part.targets[0], part.outputs)
            self._kernels[key] = self._compile(part, with_metrics)
        with self._runtime.measuring():
            return self._kernels[key](state, [*keras.tree.flatten(part.targets), *part.leaves[:-1]])

    def _compile(self, like: Predicted, with_metrics: bool) -> Kernel:
        model = self._model
        layout = like.layout
        nesting = keras.tree.map_structure(lambda _: 0, like.targets)
        n_targets = len(keras.tree.flatten(nesting))

        def add_part(state: Tensors, tensors: Tensors) -> Tensors:
            """Gives this part's loss, the metrics' results so far, and their variables."""
            tensors = [ops.convert_to_tensor(tensor) for tensor in tensors]
            y, weights = unpack_targets(nesting, tensors[:n_targets])
            leaves = tensors[n_targets:]
            for output, attached in zip(leaves, layout.attached_in(leaves), strict=False):
                keras_internals.attach(output, *attached)
            y_pred = layout.outputs_in(leaves)
            variables = model.metrics_variables
            with keras_internals.inner_scope(zip(variables, state, strict=False)):
                if not state:
                    model.reset_metrics()
                loss = ops.cast(keras_internals.compiled_loss(model, y, y_pred, weights), "float32")
                if not with_metrics:
                    return [loss]
                keras_internals.update_metrics(model, y, y_pred, weights)
                results = keras_internals.compiled_results(model)
                state = [variable.value for variable in variables]
            self._keys = list(results)
            return [ops.convert_to_tensor(value) for value in (loss, *results.values(), *state)]

        # Several devices would each score a share of the rows, and their scores do not add up.
        return add_part if self._runtime.is_distributed else self._runtime.compile(add_part)
