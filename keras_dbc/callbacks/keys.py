"""The keys that `DBCCallback` adds to the logs, and which way any key is better."""

from collections.abc import Collection
from dataclasses import dataclass

import keras

from keras_dbc.backends import keras_internals
from keras_dbc.models import directions
from keras_dbc.models.losses import output_names
from keras_dbc.stopping.curves import AUTO, CV_PREFIX
from keras_dbc.utils.keys import split_key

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


def metric_names(model: keras.Model) -> set[str]:
    """The keys that a model's metrics log, without its losses."""
    losses = {"loss", *(f"{name}_loss" for name in output_names(model))}
    try:
        return model.get_metrics_result().keys() - losses
    except ValueError:  # A training loop of the user's own has not updated the metrics.
        return set()


@dataclass(frozen=True)
class OurKeys:
    """Those that the `DBCCallback`s of one list may log. The prefix of an unnamed one is empty."""

    model: keras.Model
    prefixes: Collection[str]
    fixed: Collection[str]  # all but those of the folds

    def __contains__(self, key: object) -> bool:
        """A "cv_" key that names no metric is taken to be the user's own."""
        if not isinstance(key, str):
            return False
        prefix, plain = split_key(key)
        if prefix not in self.prefixes:
            return False
        if not key.startswith(CV_PREFIX):
            return plain in self.fixed
        return bool(mode_by_name(key)) or keras_internals.metric_behind(self.model, key) is not None


def _is_dbc_key(key: str) -> bool:
    return split_key(key)[1] in KEYS


def mode_by_name(key: str) -> str | None:
    """Either "min" or "max", by the last whole word of `key` that tells, or else None."""
    if _is_dbc_key(key) or key == AUTO:
        return "max" if key.endswith("dbc_valid") else "min"
    return directions.mode_by_name(key)


def mode_of(key: str, model: keras.Model) -> str:
    """Either "min" or "max". It raises if neither the model's metrics nor the name tells."""
    is_ours = _is_dbc_key(key) or key == AUTO
    mode = mode_by_name(key) if is_ours else directions.mode_of_metric(key, model)
    if mode is None:
        raise ValueError(
            f'Cannot tell whether {key!r} should fall or rise. Pass mode="min" or mode="max".'
        )
    return mode
