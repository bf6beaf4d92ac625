"""The keys that `DBCCallback` adds to the logs, and which way any key is better."""

import keras

from keras_dbc.backends import keras_internals
from keras_dbc.models import directions
from keras_dbc.models.losses import output_names
from keras_dbc.stopping.curves import AUTO, CV_PREFIX, HELD_OUT_ERROR

# Each key logs an attribute of `LocalDBC`.
KEYS = {
    "dbc": "mean",
    "dbc_stderr": "stderr",
    "dbc_median": "median",
    "dbc_valid": "valid_fraction",
    "dbc_bend": "bend",
    "dbc_risk": "risk",
}
BOUNDARY_KEYS = [key for key in KEYS if key != "dbc_risk"]
FIXED_KEYS = [*KEYS, HELD_OUT_ERROR]  # The folds' keys depend on the model's metrics.


def metric_names(model: keras.Model) -> set[str]:
    """The keys that a model's metrics log, without its losses."""
    losses = {"loss", *(f"{name}_loss" for name in output_names(model))}
    try:
        return model.get_metrics_result().keys() - losses
    except ValueError:  # A training loop of the user's own has not updated the metrics.
        return set()


def is_our_key(key: object, model: keras.Model) -> bool:
    """Whether we may log it. A "cv_" key that names no metric is taken to be the user's own."""
    if not isinstance(key, str):
        return False
    if not key.startswith(CV_PREFIX):
        return key in FIXED_KEYS
    return bool(mode_by_name(key)) or keras_internals.metric_behind(model, key) is not None


def mode_by_name(key: str) -> str | None:
    """Either "min" or "max", by the last whole word of `key` that tells, or else None."""
    if key in KEYS or key == AUTO:
        return "max" if key == "dbc_valid" else "min"
    return directions.mode_by_name(key)


def mode_of(key: str, model: keras.Model) -> str:
    """Either "min" or "max". It raises if neither the model's metrics nor the name tells."""
    mode = mode_by_name(key) if key in (*KEYS, AUTO) else directions.mode_of_metric(key, model)
    if mode is None:
        raise ValueError(
            f'Cannot tell whether {key!r} should fall or rise. Pass mode="min" or mode="max".'
        )
    return mode
