"""Arrays as they stand in a JSON record."""

import base64
import zlib
from typing import Any

import numpy as np

from keras_dbc.legacy.events import StoredStanding
from keras_dbc.stopping.standing import Standing
from keras_dbc.tensorboard import schema

_GROUPS = 64


def rounded(values: Any, digits: int = 6) -> list[float | None]:
    """A vector as a JSON list, with None for what is not finite."""
    return [round(float(value), digits) if np.isfinite(value) else None for value in values]


def packed(standing: Standing) -> schema.StandingRecord:
    error, parts, shares, answers, _, least_lead = standing.folded(_GROUPS)
    return {
        "error": error,
        "parts": parts.round(7).tolist(),
        "shares": shares.round(7).tolist(),
        "answers": base64.b64encode(zlib.compress(answers.astype(np.uint8).tobytes(), 1)).decode(),
        "least_lead": least_lead,
    }


def unpacked(record: schema.StandingRecord, version: int) -> Standing | StoredStanding:
    """With the test of the release that wrote it."""
    answers = np.frombuffer(zlib.decompress(base64.b64decode(record["answers"])), np.uint8)
    parts = np.array(record["parts"])
    shares = np.array(record["shares"])
    if version == 3:
        return StoredStanding(record["error"], parts, shares, answers, record["least_lead"])
    return Standing(record["error"], parts, shares, answers, None, record["least_lead"])
