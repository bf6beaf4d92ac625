"""The weights that the user would end with, and ways to hold others for a while."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.utils import keras_internals


@contextlib.contextmanager
def holding(values: Iterable[tuple[Any, Any]]) -> Iterator[None]:
    """Give each weight of these (weight, value) pairs its value, and then its own again."""
    with contextlib.ExitStack() as restore:
        for weight, value in values:
            restore.callback(weight.assign, np.array(keras.ops.convert_to_numpy(weight)))
            weight.assign(value)
        yield


def as_if_ended(model: Any, callbacks: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """With `use_ema=True`, `fit` ends by replacing the weights with their moving averages."""
    averages = keras_internals.moving_averages(model, callbacks)
    return holding((weight, keras.ops.convert_to_numpy(average)) for weight, average in averages)
