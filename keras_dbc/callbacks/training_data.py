"""Finds the data that a fit trains on."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from keras_dbc import data
from keras_dbc.classifier.options import ModelOptions
from keras_dbc.data.sampling import Sampler
from keras_dbc.utils.keras_internals import FitCall


def read_training_data(
    model: Any, options: ModelOptions, given: tuple[Any, Any], fit: FitCall | None
) -> "data.Dataset | GeneratorCopy":
    """`given` is the callback's own `x` and `y`, which come before the fit's."""
    x, y = given
    if x is not None:
        return options.load(model, x, y, fit.steps_per_epoch if fit and fit.x is x else None)
    if fit is None:
        raise ValueError(
            "DBCCallback cannot find the training data, because it was not started by Keras's "
            "own `fit`. Pass the data yourself: DBCCallback(x, y)."
        )
    if isinstance(fit.x, Iterator):
        return GeneratorCopy(fit, lambda: Sampler(options.label_format(model), "generator"))
    x = list(fit.x) if fit.y is None and isinstance(fit.x, tuple) else fit.x  # inputs, not labels
    label_format = options.label_format(model)
    return data.load(
        x, fit.y, fit.sample_weight, label_format=label_format, steps=fit.steps_per_epoch
    )


class GeneratorCopy:
    """Copies the batches that the first epoch draws from a generator, and draws none itself.

    Attributes:
        first_rows: The batches that Keras has already drawn, to check the model against early.
    """

    def __init__(self, fit: FitCall, new_sampler: Callable[[], Sampler]) -> None:
        first, self._sampler = new_sampler(), new_sampler()
        for batch in fit.first_batches:
            first.add(batch)
        self.first_rows = first.dataset()
        self._batches_left = fit.steps_per_epoch or math.inf
        self._error: Exception | None = None
        fit.watch_generator(self._copy)

    def _copy(self, batch: Any) -> None:
        if self._batches_left > 0:
            self._batches_left -= 1
            try:
                self._sampler.add(batch)
            except Exception as error:  # it must not reach training
                self._error, self._batches_left = error, 0

    def dataset(self) -> data.Dataset:
        """Call it once, after the first epoch."""
        self._batches_left = 0
        if self._error:
            raise self._error
        dataset = self._sampler.dataset()
        dataset.require_two_classes()
        return dataset
