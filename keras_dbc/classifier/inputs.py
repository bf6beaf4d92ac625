"""Which of a model's inputs are discrete, and the dtype in which each is fed."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_dbc.classifier.trace import Caller
from keras_dbc.utils import keras_internals


def input_dtypes(caller: Caller, leaves: Sequence[np.ndarray]) -> tuple[list[str], list[bool]]:
    """Feed floats wherever the model feels a fraction, as it does for uint8 pixels."""
    model = caller.model
    real = "float64" if any(w.dtype == "float64" for w in model.weights) else "float32"
    own = [{"b": "bool", "f": real}.get(leaf.dtype.kind, "int32") for leaf in leaves]
    embeds = any(isinstance(x, keras.layers.Embedding) for x in keras_internals.all_layers(model))
    dtypes, discrete = list(own), [False] * len(leaves)
    fed = [leaf.astype(dtype) for leaf, dtype in zip(leaves, own, strict=True)]
    before = None
    for index, leaf in enumerate(leaves):
        values = leaf.astype(real)
        if (values != np.rint(values)).any():
            continue
        try:
            before = caller.eager(fed) if before is None else before
        except Exception:  # the model takes floats only
            return [real] * len(leaves), discrete
        shifted = np.where(values == 0, values, values + 0.25)  # zero may mean padding
        try:
            after = caller.eager([*fed[:index], shifted, *fed[index + 1 :]])
        except Exception:
            discrete[index] = True
        else:
            # A model that is still constant ignores any change, ids or not.
            informative = np.ptp(before, axis=0).max() > 0 and (shifted != values).any()
            discrete[index] = np.array_equal(before, after) and bool(informative or embeds)
        dtypes[index] = own[index] if discrete[index] else real
    return dtypes, discrete
