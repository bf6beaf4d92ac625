"""The model's own loss and metrics, on predictions that are pooled from all folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Runtime, Tensors
from keras_dbc.models.recipe import ModelRecipe
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import DivergedError

Scores = dict[str, Any]
"""By Keras's key: a float, or an array for a metric that has a value for each class."""


class Scorer:
    """Leaves the state of the model's metrics as it was.

    Args:
        recipe, runtime: The model.
        targets: The labels and weights of all the rows, as a flat list.
    """

    def __init__(
        self, recipe: ModelRecipe, runtime: Runtime, targets: Sequence[np.ndarray]
    ) -> None:
        self.recipe = recipe
        self._targets = targets
        self._runtime = runtime
        self.keys: list[str] = []
        self._compiled = runtime.compile(self._score)

    def __call__(self, rows: np.ndarray, predicted: Sequence[np.ndarray]) -> Scores:
        """`predicted` is as `ModelRecipe.predict` gives it, for these rows."""
        with self._runtime.measuring():
            results = self._compiled([], [*(leaf[rows] for leaf in self._targets), *predicted])
        values = [to_numpy(result) for result in results]
        values = [value.item() if value.ndim == 0 else value for value in values]
        return dict(zip(self.keys, values, strict=True))

    def _score(self, _: Tensors, tensors: Tensors) -> Tensors:
        model = self.recipe.model
        y, weights = self.recipe.unpack_targets(tensors[: len(self._targets)])
        predicted = tensors[len(self._targets) :]
        for output, attached in zip(predicted, self.recipe.attached_in(predicted), strict=False):
            keras_internals.attach(output, *attached)
        y_pred = self.recipe.outputs_in(predicted)
        with keras_internals.inner_scope([]):
            model.reset_metrics()
            loss = keras_internals.compiled_loss(model, y, y_pred, weights)
            model.compute_metrics(None, y, y_pred, weights)
            results = keras_internals.compiled_results(model)
        results["loss"] = ops.cast(loss, "float32") + ops.mean(predicted[-1])
        self.keys = sorted(results)
        return [ops.convert_to_tensor(results[key]) for key in self.keys]


@dataclass(frozen=True)
class HeldOut:
    """One prediction for each of `rows`, by a fold that did not train on it."""

    rows: np.ndarray
    predicted: list[np.ndarray]
    scorer: Scorer

    @property
    def outputs(self) -> Any:
        """Nested as the model gives them."""
        return self.scorer.recipe.outputs_in(self.predicted)

    def scores(self, which: np.ndarray | slice = slice(None)) -> Scores:
        if not all(np.isfinite(output).all() for output in keras.tree.flatten(self.outputs)):
            raise DivergedError
        return self.scorer(self.rows[which], [leaf[which] for leaf in self.predicted])
