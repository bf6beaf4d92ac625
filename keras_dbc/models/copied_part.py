"""The part of a model that its copies must run, and what that costs."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors, overrides
from keras_dbc.models import patches
from keras_dbc.models.caller import as_tensor
from keras_dbc.models.features import Features
from keras_dbc.models.fixed_part import (
    TrainedPart,
    find_trained_part,
    has_learned_weights,
    with_sublayers,
)
from keras_dbc.models.inputs import trace_inputs
from keras_dbc.models.trace import rows_to_trace
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import TrainingCost

_READ_INPUTS = ("train_step", "test_step", "compute_loss", "compute_metrics")


class CopiedPart(NamedTuple):
    trained: TrainedPart | None  # None means that the whole model is copied.
    cost: TrainingCost


def find_copied_part(
    features: Features, also_trained: Collection[keras.Layer] = (), is_whole: bool = False
) -> CopiedPart:
    """What follows a frozen backbone, from the first layer on that is random or adds a loss."""
    model = features.caller.model
    trained = features.trained
    if is_whole or features.backbone is None or any(overrides(model, m) for m in _READ_INPUTS):
        trained = None
    if trained is not None:
        fixed = with_sublayers(trained.fixed_layers)
        live = [layer for layer in fixed if layer in also_trained or _adds_a_loss(layer)]
        live += _random_in_training(features, trained)
        if live:
            rows = rows_to_trace(features.inputs)
            trained = find_trained_part(features.caller, rows, also_trained=live)
    if trained is not None and trained.backbone is None:
        trained = None
    return CopiedPart(trained, _cost(features, trained))


def _adds_a_loss(layer: keras.Layer) -> bool:
    return layer.activity_regularizer is not None


def _random_in_training(features: Features, trained: TrainedPart) -> list[keras.Layer]:
    """Those of the fixed layers, but for the backbone's own dropout, which the folds leave off.

    Dropout and augmentation go on in frozen layers, unless those get `training=False`.
    """
    fixed = trained.fixed_layers
    learned = [index for index, layer in enumerate(fixed) if has_learned_weights(layer)]
    in_backbone = with_sublayers(fixed[learned[0] : learned[-1] + 1])
    caller = features.caller
    candidates = [
        layer
        for layer in with_sublayers(fixed)
        if _may_draw(layer) and (layer not in in_backbone or is_preprocessing(layer))
    ]
    if not candidates:
        return []
    found = []

    def note(
        _: int, layer: keras.Layer, call: patches.LayerCall, arguments: patches.Arguments
    ) -> Nested:
        args, kwargs = arguments
        if kwargs.get("training", True):
            found.append(layer)
        return call(*args, **kwargs)

    def call_in_training(inputs: Tensors) -> Tensors:
        with patches.intercepted(candidates, note, nested=True), keras_internals.inner_scope([]):
            caller.all_outputs([as_tensor(leaf) for leaf in inputs], training=True)
        return []

    with caller.measuring():
        caller.runtime.run_once(call_in_training, caller.as_in_fit(rows_to_trace(features.inputs)))
    return found


def is_preprocessing(layer: keras.Layer) -> bool:
    return "preprocessing" in type(layer).__module__


def _may_draw(layer: keras.Layer) -> bool:
    """Whether the layer has a seed, and its rates of dropout, if it has any, are not all zero."""
    has_seed = any(isinstance(value, keras.random.SeedGenerator) for value in vars(layer).values())
    rates = [getattr(layer, name, None) for name in ("rate", "dropout", "recurrent_dropout")]
    rates = [rate for rate in rates if isinstance(rate, float | int)]
    return has_seed and (not rates or any(rates))


def _cost(features: Features, trained: TrainedPart | None) -> TrainingCost:
    caller = features.caller
    work = features.classifier.work_per_row
    values = features.classifier.values_per_row
    skips_backbone = trained is not None and trained.backbone is features.backbone
    if features.backbone is not None and not skips_backbone:
        _, trace = trace_inputs(caller, rows_to_trace(features.inputs))
        # Training costs three passes, but only one in the backbone, which gets no gradient.
        work += (trace.work_per_row - work) // 3
        values = trace.values_per_row
    inputs = trained.example if trained else features.inputs.take(features.inputs.order[:1])
    return TrainingCost(
        work_per_row=work,
        values_per_row=values,
        fixed_work_per_row=features.fixed_work_per_row,
        n_weights=sum(math.prod(weight.shape) for weight in caller.model.trainable_weights),
        n_variables=len(caller.model.trainable_weights),
        bytes_per_row=bytes_per_row(inputs),
    )


def bytes_per_row(leaves: Sequence[np.ndarray]) -> int:
    """As `fit` feeds them, which is with floats in `floatx`."""
    float_size = np.dtype(keras.config.floatx()).itemsize
    sizes = [float_size if leaf.dtype.kind == "f" else leaf.itemsize for leaf in leaves]
    return sum(size * math.prod(leaf.shape[1:]) for size, leaf in zip(sizes, leaves, strict=True))
