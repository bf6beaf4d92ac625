"""Which way a metric is better."""

import re

import keras

from keras_dbc.backends import keras_internals

_WORDS = {
    "min": "loss logloss error errors err entropy crossentropy hinge distance divergence "
    "perplexity mae mse rmse mape msle",
    "max": "acc accuracy auc auroc auprc prauc rocauc precision recall f1 f1score fbeta iou r2",
}
_MODES = {word: mode for mode, words in _WORDS.items() for word in words.split()}


def mode_by_name(key: str) -> str | None:
    """Either "min" or "max", by the last whole word of `key` that tells."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z][a-z]|[A-Z]{3})", " ", key)
    words = re.findall("f1(?:score)?|r2|[a-z]+", spaced.lower())
    return next((_MODES[word] for word in reversed(words) if word in _MODES), None)


def mode_of_metric(key: str, model: keras.Model) -> str | None:
    """What the metric itself says, or else what its name does."""
    direction = keras_internals.direction_of(model, key)
    return {"up": "max", "down": "min"}.get(direction or "") or mode_by_name(key)
