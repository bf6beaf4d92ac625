"""Finds the data that a fit trains on."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from keras_dbc import data
from keras_dbc.classifier.options import ModelOptions
from keras_dbc.data.sampling import Sampler
from keras_dbc.data.streams import is_stream
from keras_dbc.utils.keras_internals import FitCall, find_fit


def read_training_data(
    model: Any, options: ModelOptions, x: Any, y: Any
) -> tuple["data.Dataset | GeneratorCopy", bool]:
    """The data, and whether it is a stream. The callback's own `x` and `y` come before fit's."""
    fit, labels = find_fit(model), options.label_format(model)
    if x is not None:
        steps = fit.steps_per_epoch if fit and fit.x is x else None
        return options.load(model, x, y, steps), is_stream(x)
    if fit is None:
        raise ValueError(
            "DBCCallback cannot find the training data, because it was not started by Keras's "
            "own `fit`. Pass the data yourself: DBCCallback(x, y)."
        )
    if isinstance(fit.x, Iterator):
        return GeneratorCopy(fit, lambda: Sampler(labels, "generator")), True
    x = list(fit.x) if fit.y is None and isinstance(fit.x, tuple) else fit.x  # inputs, not labels
    rows = data.load(x, fit.y, fit.sample_weight, label_format=labels, steps=fit.steps_per_epoch)
    return rows, is_stream(x)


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
