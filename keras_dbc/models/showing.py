"""What the model's own `test_step` shows its loss, as predictions that can be scored again."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import keras
import numpy as np
from scipy import stats

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors
from keras_dbc.models.scoring import OutputLayout, Predicted
from keras_dbc.stopping.ranking import SURE
from keras_dbc.utils import threads
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy

LossCall = dict[str, Nested]
"""The arguments of one call of `compute_loss`."""


@contextlib.contextmanager
def noting_loss_calls(model: keras.Model) -> Iterator[list[LossCall]]:
    compute_loss = threads.seen_here(model, "compute_loss")
    calls = []

    def note(*args: Nested, **kwargs: Nested) -> Nested:
        calls.append(dict(zip(("x", "y", "y_pred", "sample_weight"), args, strict=False)) | kwargs)
        return compute_loss(*args, **kwargs)

    with threads.overridden(model, "compute_loss", note):
        yield calls


def shown_in(calls: list[LossCall]) -> Nested:
    """(targets, outputs, what is attached to those), if one call got them as plain tensors."""
    if len(calls) != 1:
        return None
    y = calls[0].get("y")
    weights = calls[0].get("sample_weight")
    outputs = calls[0].get("y_pred")
    targets = (y,) if weights is None else (y, weights)
    if not all(map(_is_plain, keras.tree.flatten((targets, outputs)))):
        return None
    attached = [keras_internals.attached_to(output) for output in keras.tree.flatten(outputs)]
    return targets, outputs, attached


def _is_plain(value: object) -> bool:
    is_special = any(word in type(value).__name__ for word in ("Ragged", "Sparse", "BCOO"))
    return keras.ops.is_tensor(value) and not is_special and "string" not in str(value.dtype)  # type: ignore[attr-defined]


def flattened(shown: Nested) -> tuple[Nested, Tensors, OutputLayout]:
    """The targets, and the outputs followed by what is attached to them."""
    targets, outputs, attached = shown
    attached = [tensor for pair in attached for tensor in pair]
    nesting = keras.tree.map_structure(lambda _: 0, outputs)
    layout = OutputLayout(nesting, tuple(tensor is not None for tensor in attached))
    leaves = [*keras.tree.flatten(outputs), *(each for each in attached if each is not None)]
    return targets, leaves, layout


def on_host(shown: Nested) -> Predicted | None:
    """None unless every target and output has an entry for each row."""
    targets, tensors, layout = flattened(shown)
    targets = keras.tree.map_structure(as_array, targets)
    leaves = [as_array(tensor) for tensor in tensors]
    lengths = {leaf.shape[:1] for leaf in (*keras.tree.flatten(targets), *leaves)}
    if len(lengths) > 1 or lengths == {()}:
        return None
    return Predicted(targets, [*leaves, np.zeros(len(leaves[0]), "float32")], layout)


def as_array(tensor: Nested) -> np.ndarray:
    """A copy, since a stream may fill the same memory again."""
    array = to_numpy(tensor)
    return np.array(array, "float32" if array.dtype == "float16" else None)


def without_outputs(n_rows: int) -> Predicted:
    return Predicted((), [np.zeros(n_rows, "float32")], OutputLayout((), ()))


def batch_losses(running: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From the mean so far, which is what a step logs."""
    return np.diff(running * np.cumsum(sizes), prepend=0) / sizes.clip(min=1)


def row_losses(
    losses: np.ndarray, sizes: np.ndarray, batches: np.ndarray, mean: float
) -> np.ndarray:
    """Where only each batch's loss is known, values that vary as much as its rows' must.

    `batches` has each row's.
    """
    deviations = ((losses - mean) * np.sqrt(sizes))[batches]
    n_batches = len(sizes)
    if n_batches > 1:  # A few batches tell little of their spread.
        deviations *= stats.t.ppf(0.95, n_batches - 1) / SURE
        deviations *= math.sqrt(n_batches / (n_batches - 1))
    return (mean + deviations - deviations.mean()).astype("float32")


def joined(parts: list[Predicted]) -> Predicted:
    """Batches of other lengths are padded to the longest, under a mask."""
    layout = parts[0].layout
    if any(part.layout != layout for part in parts):
        return without_outputs(sum(len(part.leaves[-1]) for part in parts))
    if len({tuple(leaf.shape[1:] for leaf in part.leaves) for part in parts}) > 1:
        parts = [_with_masks(part) for part in parts]
        layout = parts[0].layout
    masks = {mask for mask, _ in layout.attached_in(range(len(parts[0].leaves)))}
    leaves = [
        _padded(arrays, "constant" if index in masks else "edge")
        for index, arrays in enumerate(zip(*(part.leaves for part in parts), strict=True))
    ]
    all_targets = [part.targets for part in parts]
    targets = keras.tree.map_structure(lambda *arrays: _padded(arrays, "edge"), *all_targets)
    return Predicted(targets, leaves, layout)


def _with_masks(part: Predicted) -> Predicted:
    layout = part.layout
    outputs = part.leaves[: layout.n_outputs]
    attached = []
    for output, (mask, logits) in zip(outputs, layout.attached_in(part.leaves), strict=True):
        if mask is None and output.ndim > 2:
            mask = np.ones(output.shape[:-1], bool)
        attached += [mask, logits]
    leaves = [*outputs, *(each for each in attached if each is not None), part.leaves[-1]]
    is_attached = tuple(each is not None for each in attached)
    return Predicted(part.targets, leaves, OutputLayout(layout.nesting, is_attached))


def _padded(arrays: Sequence[np.ndarray], mode: str) -> np.ndarray:
    shape = np.max([array.shape[1:] for array in arrays], axis=0).astype(int)
    padded = []
    for array in arrays:
        widths = [(0, 0), *((0, gap) for gap in shape - array.shape[1:])]
        padded.append(array if array.shape[1:] == tuple(shape) else np.pad(array, widths, mode))  # type: ignore[call-overload]
    return np.concatenate(padded)
