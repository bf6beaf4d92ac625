"""Two rows of a subclassed model's inputs, since nothing in it tells their dtypes."""

import weakref
from collections.abc import Callable

import keras
import numpy as np

from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import is_ragged, to_numpy
from keras_dbc.utils.failures import Failure

# They live as long as their model, and are never stored.
_EXAMPLES: weakref.WeakKeyDictionary[keras.Model, Nested] = weakref.WeakKeyDictionary()


def is_graph(layer: keras.Operation) -> bool:
    """Whether it is a functional or Sequential model that runs just the graph of its layers."""
    if not isinstance(layer, keras.Model) or not hasattr(layer, "inputs"):
        return False
    return type(layer).call.__module__.startswith("keras.")


def note_example(model: keras.Model, read_batch: Callable[[], Nested]) -> None:
    """It raises nothing, as a fit has no need of the example."""
    if is_graph(model):
        return
    with Failure():
        batch = read_batch()
        if not any(map(is_ragged, keras.tree.flatten(batch))):
            _EXAMPLES[model] = keras.tree.map_structure(_first_rows, batch)


def _first_rows(leaf: Nested) -> np.ndarray:
    rows = to_numpy(leaf)[:2]
    is_float = rows.dtype.kind == "f"
    return rows.astype(keras.config.floatx() if is_float else rows.dtype)


def example_of(model: keras.Model) -> Nested:
    """None if no rows have been seen."""
    return _EXAMPLES.get(model)
