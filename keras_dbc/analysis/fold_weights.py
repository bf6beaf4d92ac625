"""The weights of the folds that a model's fit trained."""

import keras
import numpy as np

from keras_dbc.folds import memory


def fold_weights(model: keras.Model) -> list[dict[int, np.ndarray]] | None:
    """For each fold, its values by index in `model.weights`, at the epoch that the model holds.

    Weights that the folds share with the model are absent. None if no folds were kept for the
    model's present weights.
    """
    record = memory.last_record(model)
    epoch = record.epoch_of(model) if record else None
    if record is None or epoch is None:
        return None
    by_position = record.checkpoints[epoch].weights.on_host().weights
    position_of = {id(variable): position for position, variable in enumerate(model.variables)}
    indices = [position_of[id(weight)] for weight in model.weights]
    stacked = {
        index: by_position[position]
        for index, position in enumerate(indices)
        if position in by_position
    }
    return [
        {index: np.array(values[fold]) for index, values in stacked.items()}
        for fold in range(len(record.splits.folds))
    ]
