"""Losses that users write themselves. Nothing but their code says what the targets mean."""

import keras
from keras import ops

UNKNOWN_NUMBER = -999.0


class OwnLoss(keras.losses.Loss):
    def __init__(self, function):
        super().__init__(name="own_loss")
        self.function = function

    def call(self, y_true, y_pred):
        return self.function(y_true, y_pred)


def column(values):
    return ops.reshape(values, (-1, 1))


def as_float(condition):
    return ops.cast(condition, "float32")


def masked_mean(values, known):
    return ops.sum(values * known) / ops.maximum(ops.sum(known), 1.0)


def chance_of_label(labels, y_pred):
    chosen = ops.one_hot(ops.cast(labels, "int32"), y_pred.shape[-1])
    return ops.sum(chosen * y_pred, axis=-1) + 1e-7


def cross_entropy(y_true, y_pred):
    return -ops.log(chance_of_label(ops.reshape(y_true, (-1,)), y_pred))


def focal(y_true, y_pred):
    chance = chance_of_label(ops.reshape(y_true, (-1,)), y_pred)
    return -ops.square(1 - chance) * ops.log(chance)


def summed_cross_entropy(y_true, y_pred):
    return ops.sum(cross_entropy(y_true, y_pred))


def known_classes(y_true, y_pred):
    labels = ops.reshape(y_true, (-1,))
    return masked_mean(cross_entropy(ops.maximum(labels, 0), y_pred), as_float(labels >= 0))


def known_tags(y_true, y_pred):
    losses = ops.binary_crossentropy(ops.maximum(y_true, 0), y_pred)
    return masked_mean(losses, as_float(y_true >= 0))


def unpadded_tokens(y_true, y_pred):
    return -ops.log(chance_of_label(y_true, y_pred)) * as_float(y_true > 0)


def smooth_absolute(y_true, y_pred):
    return ops.sqrt(1 + ops.square(column(y_true) - y_pred))[:, 0] - 1


def numbers_but_nan(y_true, y_pred):
    missing = ops.isnan(column(y_true))
    errors = ops.where(missing, 0.0, column(y_true)) - y_pred
    return masked_mean(ops.square(errors), 1 - as_float(missing))


def numbers_but_code(y_true, y_pred):
    known = as_float(column(y_true) > UNKNOWN_NUMBER)
    return masked_mean(ops.square(column(y_true) - y_pred), known)


def pairs(y_true, y_pred):
    """The squared distance of each pair of rows, and whether they share a class."""
    distances = ops.sum(ops.square(y_pred[:, None] - y_pred[None]), axis=-1)
    same = as_float(ops.equal(column(y_true), ops.transpose(column(y_true))))
    return distances, same


def contrastive(y_true, y_pred):
    distances, same = pairs(y_true, y_pred)
    return ops.mean(same * distances + (1 - same) * ops.relu(1 - distances))


def triplet(y_true, y_pred):
    distances, same = pairs(y_true, y_pred)
    margins = ops.relu(1 + distances[:, :, None] - distances[:, None, :])
    return masked_mean(margins, same[:, :, None] * (1 - same[:, None, :]))


def cox(y_true, y_pred):
    times = y_true[:, 0]
    at_risk = as_float(times[None] >= times[:, None])
    total = ops.sum(at_risk * ops.exp(y_pred[:, 0])[None], axis=1)
    return masked_mean(ops.log(total) - y_pred[:, 0], y_true[:, 1])


def ranking(y_true, y_pred):
    above = as_float(column(y_true) > ops.transpose(column(y_true)))
    return masked_mean(ops.softplus(ops.transpose(y_pred) - y_pred), above)


def quantiles(y_true, y_pred):
    levels = ops.convert_to_tensor([0.1, 0.5, 0.9])
    errors = column(y_true) - y_pred
    return ops.mean(ops.maximum(levels * errors, (levels - 1) * errors), axis=-1)


def gaussian(y_true, y_pred):
    variance = ops.softplus(y_pred[:, 1]) + 0.1
    return ops.log(variance) + ops.square(column(y_true)[:, 0] - y_pred[:, 0]) / variance


def ordinal(y_true, y_pred):
    passed = as_float(column(y_true) > ops.arange(y_pred.shape[-1], dtype="float32"))
    return ops.mean(ops.binary_crossentropy(passed, y_pred), axis=-1)
