"""The keys that `DBCCallback` adds to the logs, and which way any key is better."""

from typing import Any

from keras_dbc.backends import keras_internals
from keras_dbc.models import directions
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
    return directions.mode_by_name(key)


def mode_of(key: str, model: Any) -> str:
    mode = mode_by_name(key) if key in KEYS else directions.mode_of_metric(key, model)
    if mode is None:
        raise ValueError(
            f'Cannot tell whether {key!r} should fall or rise. Pass mode="min" or mode="max".'
        )
    return mode
