"""The weights of the folds that a model's fit trained."""

import keras
import numpy as np

from keras_dbc.folds import memory
from keras_dbc.models.copier import Values, buffers_of, weights_of
from keras_dbc.utils.convert import to_numpy


def fold_weights(model: keras.Model) -> list[Values]:
    """Each fold's, at the epoch that the model holds. Empty if no folds were kept for that epoch.

    Weights that the folds share with the model are absent.
    """
    record = memory.last_record(model)
    epoch = record.epoch_of(model) if record else None
    if record is None or epoch is None:
        return []
    variables = [*model.variables, *buffers_of(model)]
    by_index = record.checkpoints[epoch].weights.on_host().weights
    weight_ids = set(map(id, weights_of(model)))
    stacked = {
        id(variables[index]): values
        for index, values in by_index.items()
        if id(variables[index]) in weight_ids and np.any(values != to_numpy(variables[index]))
    }
    return [
        {key: values[fold] for key, values in stacked.items()}
        for fold in range(len(record.splits.folds))
    ]
