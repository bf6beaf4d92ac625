"""Lets a batch of one shape stand for a smaller one, by masking its last rows as padding is.

That is exact for most models, and not for all. `proof.py` tells which.
"""

import contextlib
from collections.abc import Iterator, Sequence

import keras
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.models import patches
from keras_dbc.utils import threads
from keras_dbc.utils.aliases import Nested


@contextlib.contextmanager
def masking_rows_after(count: Tensor, size: int, model: keras.Model) -> Iterator[None]:
    """The loss and batch normalisation then see only the first `count` of a batch's `size` rows."""
    is_own = ops.arange(size) < count
    compute_loss = threads.seen_here(model, "compute_loss")

    def masked_loss(
        x: Nested, y: Nested, y_pred: Nested, *args: Nested, **kwargs: Nested
    ) -> Tensor:
        for output in keras.tree.flatten(y_pred):
            mask = _joined(is_own, keras_internals.mask_of(output), output.shape[:-1])
            keras_internals.attach(output, mask, None)
        return compute_loss(x, y, y_pred, *args, **kwargs)

    def masked_norm(
        _: int, layer: keras.Layer, call: patches.LayerCall, arguments: patches.Arguments
    ) -> Nested:
        args, kwargs = arguments
        mask = _joined(is_own, kwargs.get("mask"), args[0].shape[:-1])
        return call(*args, **kwargs | {"mask": mask})

    layers = keras_internals.all_layers(model)
    norms = [layer for layer in layers if type(layer) is keras.layers.BatchNormalization]
    with (
        threads.overridden(model, "compute_loss", masked_loss),
        patches.intercepted(
            [layer for layer in norms if layer.trainable], masked_norm, nested=True
        ),
    ):
        yield


def _joined(is_own: Tensor, mask: Tensor | None, shape: Sequence[int]) -> Tensor:
    shape = tuple(shape if mask is None else mask.shape) or tuple(is_own.shape)
    by_row = ops.reshape(is_own, (-1, *[1] * (len(shape) - 1)))
    return ops.broadcast_to(by_row, shape) if mask is None else ops.logical_and(by_row, mask)
