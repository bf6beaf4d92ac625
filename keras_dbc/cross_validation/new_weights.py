"""New starting weights for a trained model's folds, and the sign that its own were not new."""

import random

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.cross_validation.fold_models import FoldModels
from keras_dbc.cross_validation.memory import FoldState
from keras_dbc.models.caller import build_if_needed
from keras_dbc.models.features import Features
from keras_dbc.utils.seeds import Seed

_PRETRAINED = 5  # times as large as new weights grow


def new_state(features: Features, models: FoldModels, seed: int) -> FoldState:
    """Only what training changes is new, so frozen and adapted weights stay as they are."""
    model = features.caller.model
    # Keras seeds an initializer from Python's generator.
    random.seed(int(Seed.NEW_WEIGHTS.rng(seed).integers(2**31)))
    twin = _twin(model)
    build_if_needed(twin, features.inputs)
    optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    optimizer.build(twin.trainable_variables)
    n_folds = len(models.splits.folds)

    def for_each_fold(variable: keras.Variable) -> np.ndarray:
        return np.stack([keras.ops.convert_to_numpy(variable)] * n_folds)

    variables = twin.variables
    if [v.shape for v in variables] != [v.shape for v in model.variables]:
        raise ValueError("its config builds other weights than it has")
    if features.caller.runtime.buffers(model) or any(
        map(_wraps_a_module, keras_internals.all_layers(model))
    ):
        raise ValueError("a wrapped module's config holds its trained weights")
    weights = {place: for_each_fold(variables[place]) for place in models.recipe.places}
    slots = [v for v in optimizer.variables if v is not optimizer.learning_rate]
    return FoldState(weights, [for_each_fold(slot) for slot in slots])


def _wraps_a_module(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.TorchModuleWrapper) and bool(layer.trainable_weights)


def _twin(model: keras.Model) -> keras.Model:
    """Layers that do not train are shared, which spares building a backbone."""

    def renewed(layer: keras.Layer) -> keras.Layer:
        if not getattr(layer, "trainable_weights", None):
            return layer
        return _twin(layer) if isinstance(layer, keras.Model) else _from_config(layer)

    if isinstance(model, keras.Sequential) or hasattr(model, "operations"):
        return keras.models.clone_model(model, clone_function=renewed)
    return _from_config(model)


def _from_config(layer: keras.Layer) -> keras.Layer:
    return type(layer).from_config(layer.get_config())


def pretrained_weight(model: keras.Model, trained: FoldState, new: FoldState) -> str | None:
    """The path of a weight that looks pretrained, beside the folds that began from new weights.

    Pretrained weights show by their size: biases, above all, are far from their first zeros.
    """
    variables = model.variables
    head = model.trainable_weights[-2:]
    ignored = {id(weight) for weight in (*head, *_normalised_biases(model))}
    for place, values in trained.weights.items():
        variable = variables[place]
        if variable.trainable and id(variable) not in ignored and values[0].size >= 8:
            own_size = np.sqrt(np.mean(np.square(values)))
            new_size = np.sqrt(np.mean(np.square(new.weights[place])))
            if new_size > 1e-3 and own_size > _PRETRAINED * new_size:
                return variable.path
    return None


def _normalised_biases(model: keras.Model) -> list[keras.Variable]:
    """Batch normalisation cancels these, so only rounding moves them."""
    layers = [layer for layer in keras_internals.all_layers(model) if hasattr(layer, "output")]
    normalised = {
        id(layer.input) for layer in layers if isinstance(layer, keras.layers.BatchNormalization)
    }
    before = [layer for layer in layers if id(layer.output) in normalised]
    return [layer.bias for layer in before if getattr(layer, "bias", None) is not None]
