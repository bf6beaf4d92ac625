"""Raw inputs as numbers and ids, so that stand-ins can be drawn before any preprocessing."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.data.hashing import flatten
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_WORD, _MOST_WORDS = re.compile(r"\w+"), 512  # later words of a text stay as they are
_TABLE_WIDTH = 256  # wider rows are a signal or a bag of words, whose values are alike in scale
_SAMPLE_ROWS, _UNEVEN = 256, 3  # a column with this many times the usual spread drowns the rest
_FIRST_ID = 2  # as 0 pads, and 1 is the unknown token

Decode = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Gives raw values for coded ones, and the rows that those were made for."""


class Coded(NamedTuple):
    """
    Attributes:
        data: All the rows, or as many as fit.
        input_rows: The raw row behind each.
    """

    data: Dataset
    input_rows: np.ndarray
    decoders: list[Decode]

    def decode(self, leaves: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
        return [decode(leaf, rows) for decode, leaf in zip(self.decoders, leaves, strict=True)]


def encode(raw: Dataset, discrete: Sequence[bool], seed: int) -> Coded:
    shuffled = raw.shuffled_by_turns(Seed.FEATURE_ROWS.rng(seed))
    numbers = [
        c for c, is_id in zip(raw.columns, discrete, strict=True) if not (is_id or c.is_text)
    ]
    tables = [c for c in numbers if len(c.shape) <= 2 and c.width < _TABLE_WIDTH]
    uneven = numbers if len(raw.incomplete_rows) else []
    if tables and not uneven:
        spreads = _spread(flatten([column.take(shuffled[:_SAMPLE_ROWS]) for column in tables]))
        uneven = tables if spreads.max() > _UNEVEN * np.median(spreads) else []
    coders = [_text if c.is_text else _numbers if c in uneven else None for c in raw.columns]
    if not any(coders):
        return Coded(raw, np.arange(len(raw.labels)), [_as_it_is] * len(coders))
    row_bytes = 4 * sum(_MOST_WORDS if column.is_text else column.width for column in raw.columns)
    rows = raw.first_of(shuffled, BUDGET.feature_rows(row_bytes, has_backbone=False))
    coded = [
        code(values) if code else (values, _as_it_is)
        for code, values in zip(coders, raw.take(rows), strict=True)
    ]
    leaves, decoders = map(list, zip(*coded, strict=True))
    return Coded(raw.with_inputs(rows, leaves), rows, decoders)


def _as_it_is(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return values


def _spread(values: np.ndarray) -> np.ndarray:
    return values.clip(*np.quantile(values.astype(float), [0.01, 0.99], axis=0)).std(axis=0)


def _numbers(values: np.ndarray) -> tuple[np.ndarray, Decode]:
    """On one scale, with their gaps filled. A stand-in gets the gaps of its row."""
    is_gap = ~np.isfinite(values)
    usual = np.ma.median(np.ma.masked_array(values, is_gap), axis=0)
    filled, unit = np.where(is_gap, np.ma.filled(usual, 0), values), np.ones(1, "f")
    if values.ndim <= 2:
        unit = np.ldexp(np.float32(1), np.frexp(_spread(filled))[1])  # which rounds nothing
    return filled / unit, lambda made, rows: np.where(is_gap[rows], values[rows], made * unit)


def _text(values: np.ndarray) -> tuple[np.ndarray, Decode]:
    """An id for each word or, where few cells differ or they are single words, for each cell."""
    cells = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in values.flat]
    texts = [_WORD.findall(cell)[:_MOST_WORDS] for cell in cells]
    ids: dict[str, int] = defaultdict(lambda: len(ids) + _FIRST_ID - 1, {"": 0})
    is_prose = np.median([*map(len, texts)]) > 1 and len(set(cells)) > len(cells) / 10
    if len(cells) > len(values) or not is_prose:
        codes = np.reshape([ids[cell] for cell in cells], values.shape)
        names = np.array(["", *ids], object)
        return codes, lambda made, rows: names[made]
    codes = keras.utils.pad_sequences([[ids[w.lower()] for w in t] for t in texts], padding="post")
    words = ["", *ids]

    def rewritten(made: np.ndarray, row: int) -> str:
        """Case and punctuation stay, except in a swapped word."""
        pairs: Any = zip(made, codes[row], strict=True)

        def word(found: re.Match[str]) -> str:
            new, old = next(pairs, (0, 0))
            return found[0] if new == old or not new else words[new]

        return _WORD.sub(word, cells[row])

    def decode(made: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.array([*map(rewritten, made, rows)], object).reshape(-1, *values.shape[1:])

    return codes, decode
