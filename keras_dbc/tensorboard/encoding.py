"""Arrays as they stand in a JSON record."""

import base64
import zlib
from typing import Any

import numpy as np

from keras_dbc.legacy.events import StoredStanding
from keras_dbc.stopping.standing import Standing
from keras_dbc.tensorboard import schema


def rounded(values: Any, digits: int = 6) -> list[float | None]:
    """A vector as a JSON list, with None for what is not finite."""
    return [round(float(value), digits) if np.isfinite(value) else None for value in values]


def packed(standing: Standing) -> schema.StandingRecord:
    deviations = [float(f"{value:.5g}") for value in np.nan_to_num(standing.deviations)]
    return {
        "error": float(np.nan_to_num(standing.error, nan=schema.NO_SCORE)),
        "deviations": deviations,
    }


def unpacked(record: schema.StandingRecord) -> Standing:
    return Standing(record["error"], np.array(record["deviations"]))


def unpacked_from_format_3(record: schema.StandInsRecord) -> StoredStanding:
    answers = np.frombuffer(zlib.decompress(base64.b64decode(record["answers"])), np.uint8)
    parts = np.array(record["parts"])
    shares = np.array(record["shares"])
    return StoredStanding(record["error"], parts, shares, answers, record["least_lead"])
