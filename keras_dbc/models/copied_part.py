"""The part of a model that its copies must run, and what that costs."""

import math
from typing import NamedTuple

import keras

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors, overrides
from keras_dbc.models import patches
from keras_dbc.models.caller import as_tensor
from keras_dbc.models.features import Features
from keras_dbc.models.fixed_part import TrainedPart, find_trained_part, with_sublayers
from keras_dbc.models.inputs import trace_inputs
from keras_dbc.models.trace import rows_to_trace
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import TrainingCost
from keras_dbc.utils.errors import NoFoldsError


class CopiedPart(NamedTuple):
    trained: TrainedPart | None  # None means that the whole model is copied.
    cost: TrainingCost


def find_copied_part(features: Features) -> CopiedPart:
    """What follows a frozen backbone or the encoding of text, from the first random layer on."""
    model = features.caller.model
    has_text = features.inputs.has_text
    needs_inputs = overrides(model, "train_step") or overrides(model, "compute_loss")
    trained = features.trained
    if not has_text and (features.backbone is None or needs_inputs):
        trained = None
    if trained is not None:
        random_layers = _random_in_training(features, trained.fixed_layers)
        if random_layers:
            rows = rows_to_trace(features.inputs)
            trained = find_trained_part(features.caller, rows, also_trained=random_layers)
    if has_text and trained is None and keras.config.backend() != "tensorflow":
        raise NoFoldsError("the model's text cannot be encoded apart from it. Pass token ids")
    return CopiedPart(trained, _cost(features, trained))


def _random_in_training(features: Features, fixed_layers: list[keras.Layer]) -> list[keras.Layer]:
    """Dropout and augmentation go on in frozen layers, unless those get `training=False`."""
    caller = features.caller
    candidates = [layer for layer in with_sublayers(fixed_layers) if _may_draw(layer)]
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
        bytes_per_row=4 * sum(leaf[0].size for leaf in inputs),
    )
