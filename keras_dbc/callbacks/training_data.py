"""Finds the data that a fit trains on."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from keras_dbc import data
from keras_dbc.classifier.model_options import ModelOptions
from keras_dbc.data.convert import to_numpy
from keras_dbc.data.sampling import Sampler
from keras_dbc.data.streams import is_stream
from keras_dbc.utils.keras_internals import FitCall, find_fit


def read_training_data(
    model: Any, options: ModelOptions, given: tuple[Any, Any], groups: Any
) -> tuple["data.Dataset | GeneratorCopy", bool]:
    """The data, and whether it is a stream. The callback's `given` x and y come before fit's."""
    (x, y), fit = given, find_fit(model)
    class_weight = fit.class_weight if fit else None
    if x is not None:
        steps, weights = (
            (fit.steps_per_epoch, fit.sample_weight) if fit and fit.x is x else (None, None)
        )
        more = {"steps": steps, "sample_weight": weights, "groups": groups}
        return options.load(model, x, y, class_weight, **more), is_stream(x)
    if fit is None:
        raise ValueError(
            "DBCCallback cannot find the training data, because it was not started by Keras's "
            "own `fit`. Pass the data yourself: DBCCallback(x, y)."
        )
    labels = options.label_format(model, class_weight)
    if isinstance(fit.x, Iterator) and groups is None:
        return GeneratorCopy(fit, lambda: Sampler(labels, "generator")), True
    x = list(fit.x) if fit.y is None and isinstance(fit.x, tuple) else fit.x  # inputs, not labels
    if groups is not None and fit.validation_split:  # which has cut off the last rows
        groups = to_numpy(groups)[: math.floor(len(groups) * (1 - fit.validation_split))]
    more = {"label_format": labels, "steps": fit.steps_per_epoch, "groups": groups}
    return data.load(x, fit.y, fit.sample_weight, **more), is_stream(x)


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
