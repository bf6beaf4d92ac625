"""What a model's features are like, given what the user and the model say of its inputs."""

from collections.abc import Mapping

import keras
import numpy as np

from keras_dbc.data.profile import DataProfile
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import InputKey, StandInNames


def profile_of(features: Features, seed: int, stand_ins: StandInNames | None) -> DataProfile:
    named: dict[int, str] = {}
    if isinstance(stand_ins, Mapping):
        for input_index, name in _by_input(features, stand_ins).items():
            named |= dict.fromkeys(_made_from(features, input_index), name)
    elif stand_ins:
        named = dict.fromkeys(range(len(features.data.columns)), stand_ins)
    discrete = features.classifier.discrete
    return DataProfile(features.data, discrete, seed, named, _mask_value(features))


def _mask_value(features: Features) -> float | None:
    """What the model takes for padding in a sequence of numbers."""
    for layer in features.caller.layers:
        if isinstance(layer, keras.layers.Masking):
            return layer.mask_value
    return None


def _input_names(features: Features) -> dict[InputKey, int]:
    """Each input's index, by its key or index in `x`, and by the name of its `Input`."""
    paths = [path for path, _ in keras.tree.flatten_with_path(features.inputs.structure)]
    declared = keras.tree.flatten(getattr(features.caller.model, "inputs", None) or [])
    names = {tensor.name: index for index, tensor in enumerate(declared[: len(paths)])}
    return names | {path[-1]: index for index, path in enumerate(paths) if path}


def _by_input(features: Features, stand_ins: Mapping[InputKey, str]) -> dict[int, str]:
    """The user's choice of stand-ins, by the index of each input."""
    names = _input_names(features)
    for key in stand_ins:
        if key not in names:
            raise ValueError(f"`stand_ins` names the input {key!r}. Pass one of {list(names)}.")
    return {names[key]: name for key, name in stand_ins.items()}


def _made_from(features: Features, index: int) -> list[int]:
    """The features that change with this input."""
    trained = features.trained
    if trained is None:
        return [index]
    order = features.inputs.order
    rows = order[:: max(1, len(order) // 16)]
    original = features.inputs.take(rows)
    altered = list(original)
    altered[index] = np.roll(original[index], len(rows) // 2, axis=0)
    pairs = zip(trained.features(original), trained.features(altered), strict=True)
    return [i for i, (before, after) in enumerate(pairs) if not np.array_equal(before, after)]
