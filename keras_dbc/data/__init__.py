"""What users pass, as inputs and integer labels."""

from typing import Any

from keras_dbc.data.arrays import from_arrays
from keras_dbc.data.dataset import Dataset
from keras_dbc.data.streams import from_stream, is_stream

__all__ = ["Dataset", "load"]


def load(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    output: int | str | None = None,
    output_names: tuple[str, ...] = (),
    steps: int | None = None,
) -> Dataset:
    """Read arrays or a stream of batches.

    Args:
        x, y, sample_weight: As `fit` takes them. `x` may also be an `(x, y)` or
            `(x, y, sample_weight)` tuple when `y` is omitted.
        output: Which of several targets to use.
        output_names: The names of the model's outputs, in order, where it has them.
        steps: `fit`'s `steps_per_epoch`, which marks a stream as possibly endless.
    """
    if is_stream(x):
        if y is not None:
            raise ValueError(
                f"`y` was passed with a {type(x).__name__}. Labels read separately may not match "
                "its rows. Leave `y` out, and have the data set yield (inputs, labels)."
            )
        return from_stream(x, output, output_names, steps)
    if y is None and isinstance(x, tuple) and len(x) in (2, 3):
        x, y, sample_weight = (*x, None)[:3]
    if y is None:
        raise ValueError(
            f"Received x of type {type(x).__name__} and no labels. The boundary is searched "
            "between rows of different classes. Pass `y`, or a data set that yields (x, y)."
        )
    return from_arrays(x, y, sample_weight, output, output_names)
