"""Tells whether a metric is better when it is lower or when it is higher."""

import re

import keras

from keras_dbc.backends import keras_internals

_MIN_WORDS = (
    "loss logloss error errors err entropy crossentropy hinge distance divergence "
    "perplexity mae mse rmse mape msle"
)
_MAX_WORDS = "acc accuracy auc auroc auprc prauc rocauc precision recall f1 f1score fbeta iou r2"


def mode_by_name(key: str) -> str | None:
    """Either "min" or "max", by the last whole word of `key` that tells."""
    # A name in camel case, such as "BinaryAccuracy" or "valAUC", is split into its words.
    spaced = re.sub("(?<=[a-z])(?=[A-Z][a-z]|[A-Z]{3})", " ", key)
    words = re.findall("f1(?:score)?|r2|[a-z]+", spaced.lower())
    for word in reversed(words):
        if word in _MIN_WORDS.split():
            return "min"
        if word in _MAX_WORDS.split():
            return "max"
    return None


def mode_of_metric(key: str, model: keras.Model) -> str | None:
    """What the metric itself says, or else what its name does."""
    direction = keras_internals.direction_of(model, key)
    if direction == "up":
        return "max"
    if direction == "down":
        return "min"
    return mode_by_name(key)
