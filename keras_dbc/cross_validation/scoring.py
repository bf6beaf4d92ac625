"""The model's own loss and metrics, on predictions that are pooled from all folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors
from keras_dbc.models.recipe import OutputLayout, unpack_targets
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy

Scores = dict[str, Any]
"""By Keras's key: a float, or an array for a metric that has a value for each class."""

Part = tuple[np.ndarray, Sequence[np.ndarray]]
"""Some rows, and what `ModelRecipe.predict` gave for them."""


@dataclass(frozen=True)
class HeldOut:
    """Predictions by folds that did not train on the rows.

    Attributes:
        rows, predicted: As in a `Part`.
        share: Of all the held-out rows. Where their predictions would not fit, it is below 1.
        scores: Of them all.
    """

    rows: np.ndarray
    predicted: list[np.ndarray]
    layout: OutputLayout
    share: float
    scores: Scores

    @property
    def outputs(self) -> Nested:
        """Nested as the model gives them."""
        return self.layout.outputs_in(self.predicted)

    def part(self, which: np.ndarray | slice = slice(None)) -> Part:
        """Some of the predictions, as a `Scorer` takes them."""
        return self.rows[which], [leaf[which] for leaf in self.predicted]


class Scorer:
    """Leaves the state of the model's metrics as it was.

    Args:
        model: It must be compiled.
        targets: `(y,)` or `(y, sample_weight)`, of all the rows.
        layout: Of the predictions.
    """

    def __init__(
        self, model: keras.Model, targets: tuple[Nested, ...], layout: OutputLayout
    ) -> None:
        self._model = model
        self._nesting = targets
        self._targets = keras.tree.flatten(targets)
        self._layout = layout
        self._keys: list[str] = []
        self._runtime = backends.runtime_for(model)
        self._compiled = self._runtime.compile(self._add_part)

    def __call__(self, parts: Iterable[Part]) -> Scores:
        """Each part is dropped before the next is read."""
        state: Tensors = []
        losses = []
        sizes = []
        for rows, predicted in parts:
            targets = [leaf[rows] for leaf in self._targets]
            if not self._keys:
                y, _ = unpack_targets(self._nesting, targets)
                keras_internals.build_metrics(self._model, y, self._layout.outputs_in(predicted))
            with self._runtime.measuring():
                loss, *rest = self._compiled(state, [*targets, *predicted])
            state = rest[len(self._keys) :]
            losses.append(to_numpy(loss))
            sizes.append(len(rows))
        values = [to_numpy(result) for result in rest[: len(self._keys)]]
        values = [value.item() if value.ndim == 0 else value for value in values]
        scores = dict(zip(self._keys, values, strict=True))
        return scores | {"loss": float(np.average(losses, weights=sizes))}

    def _add_part(self, state: Tensors, tensors: Tensors) -> Tensors:
        """Gives this part's loss, the metrics' results so far, and their variables."""
        model = self._model
        y, weights = unpack_targets(self._nesting, tensors[: len(self._targets)])
        predicted = tensors[len(self._targets) :]
        for output, attached in zip(predicted, self._layout.attached_in(predicted), strict=False):
            keras_internals.attach(output, *attached)
        y_pred = self._layout.outputs_in(predicted)
        variables = model.metrics_variables
        with keras_internals.inner_scope(zip(variables, state, strict=False)):
            if not state:
                model.reset_metrics()
            loss = keras_internals.compiled_loss(model, y, y_pred, weights)
            model.compute_metrics(None, y, y_pred, weights)
            results = keras_internals.compiled_results(model)
            state = [variable.value for variable in variables]
        self._keys = list(results)
        loss = ops.cast(loss, "float32") + ops.mean(predicted[-1])
        return [ops.convert_to_tensor(value) for value in (loss, *results.values(), *state)]
