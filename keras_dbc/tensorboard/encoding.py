"""Arrays as they stand in a JSON record."""

import base64
import zlib
from typing import Any

import numpy as np

from keras_dbc.legacy.events import StandInScore
from keras_dbc.stopping.ranking import Bootstrap
from keras_dbc.tensorboard import schema


def rounded(values: Any, digits: int = 6) -> list[float | None]:
    """A vector as a JSON list, with None for what is not finite."""
    return [round(float(value), digits) if np.isfinite(value) else None for value in values]


def packed(bootstrap: Bootstrap) -> schema.BootstrapRecord:
    deviations = [float(f"{value:.5g}") for value in np.nan_to_num(bootstrap.deviations)]
    return {
        "error": float(np.nan_to_num(bootstrap.error, nan=schema.NO_SCORE)),
        "deviations": deviations,
    }


def unpacked(record: schema.BootstrapRecord) -> Bootstrap:
    return Bootstrap(record["error"], np.array(record["deviations"]))


def unpacked_from_format_3(record: schema.StandInsRecord) -> StandInScore:
    answers = np.frombuffer(zlib.decompress(base64.b64decode(record["answers"])), np.uint8)
    parts = np.array(record["parts"])
    shares = np.array(record["shares"])
    return StandInScore(record["error"], parts, shares, answers, record["least_lead"])
