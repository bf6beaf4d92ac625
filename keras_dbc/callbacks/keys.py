"""The keys that `DBCCallback` adds to the logs, and which way any key is better."""

import re
from typing import Any

from keras_dbc.backends import keras_internals
from keras_dbc.models.losses import output_names
from keras_dbc.stopping.curves import CV_PREFIX

# Each key, and the attribute of `LocalDBC` that it logs.
KEYS = {
    "dbc": "mean",
    "dbc_stderr": "stderr",
    "dbc_median": "median",
    "dbc_valid": "valid_fraction",
    "dbc_bend": "bend",
    "dbc_risk": "risk",
}
BOUNDARY_KEYS = [key for key in KEYS if key != "dbc_risk"]

_WORDS = {
    "min": "loss logloss error errors err entropy crossentropy hinge distance divergence "
    "perplexity mae mse rmse mape msle",
    "max": "acc accuracy auc auroc auprc prauc rocauc precision recall f1 f1score fbeta iou",
}
_MODES = {word: mode for mode, words in _WORDS.items() for word in words.split()}


def metric_names(model: Any) -> set[str]:
    """The keys that a model's metrics log, without its losses."""
    losses = {"loss", *(f"{name}_loss" for name in output_names(model))}
    try:
        return model.get_metrics_result().keys() - losses
    except ValueError:  # a loop of the user's own has not updated them
        return set()


def is_our_key(key: object, model: Any) -> bool:
    """A key that starts with "cv_" may also be one that the user logs."""
    if not isinstance(key, str):
        return False
    if not key.startswith(CV_PREFIX):
        return key in KEYS
    return bool(mode_by_name(key)) or keras_internals.metric_behind(model, key) is not None


def mode_by_name(key: str) -> str | None:
    """ "min" or "max", by the last whole word of `key` that tells."""
    if key in KEYS:
        return "max" if key == "dbc_valid" else "min"
    spaced = re.sub("(?<=[a-z])(?=[A-Z][a-z]|[A-Z]{3})", " ", key)
    words = re.findall("f1(?:score)?|[a-z]+", spaced.lower())
    return next((_MODES[word] for word in reversed(words) if word in _MODES), None)


def mode_of(key: str, model: Any) -> str:
    """What the metric itself says, or else what its name does."""
    direction = None if key in KEYS else keras_internals.direction_of(model, key)
    if mode := {"up": "max", "down": "min", None: mode_by_name(key)}[direction]:
        return mode
    raise ValueError(
        f'Cannot tell whether {key!r} should fall or rise. Pass mode="min" or mode="max".'
    )
