"""Encodes raw inputs as numbers and ids, so that stand-ins can be drawn before preprocessing."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.data.columns import Column
from keras_dbc.data.hashing import flatten
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_WORD = re.compile(r"\w+")
# Later words of a text stay as they are.
_MAX_WORDS = 512
# Wider rows are a signal or a bag of words, whose values are alike in scale.
_TABLE_WIDTH = 256
_SAMPLE_ROWS = 256
# A column with this many times the usual spread drowns the rest.
_UNEVEN_SPREAD = 3
# The id 0 pads, and 1 is the unknown token.
_FIRST_ID = 2

Decode = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes encoded values and the rows that they were made for, and gives raw values."""


class Encoded(NamedTuple):
    """The inputs as numbers and ids, and the way back.

    Attributes:
        data: All the rows, or as many as fit in memory.
        input_rows: The raw row behind each row of `data`.
        decoders: One for each input.
    """

    data: Dataset
    input_rows: np.ndarray
    decoders: list[Decode]

    def decode(self, leaves: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
        return [decode(leaf, rows) for decode, leaf in zip(self.decoders, leaves, strict=True)]


def encode(raw: Dataset, discrete: Sequence[bool], seed: int) -> Encoded:
    """Turn texts into ids, and scale numbers that need it. `discrete` marks the inputs of ids."""
    shuffled = raw.shuffled_by_turns(Seed.FEATURE_ROWS.rng(seed))
    to_scale = _columns_to_scale(raw, discrete, shuffled[:_SAMPLE_ROWS])
    if not to_scale and not any(column.is_text for column in raw.columns):
        return Encoded(raw, np.arange(len(raw.labels)), [_unchanged] * len(raw.columns))

    row_bytes = 4 * sum(_MAX_WORDS if column.is_text else column.width for column in raw.columns)
    rows = raw.first_of(shuffled, BUDGET.feature_rows(row_bytes, has_backbone=False))
    leaves = []
    decoders = []
    for column, values in zip(raw.columns, raw.take(rows), strict=True):
        if column.is_text:
            leaf, decode = _encode_text(values)
        elif column in to_scale:
            leaf, decode = _encode_numbers(values)
        else:
            leaf = values
            decode = _unchanged
        leaves.append(leaf)
        decoders.append(decode)
    return Encoded(raw.with_inputs(rows, leaves), rows, decoders)


def _columns_to_scale(raw: Dataset, discrete: Sequence[bool], sample: np.ndarray) -> list[Column]:
    """All inputs of numbers if any value is missing, or else the tables if their scales differ."""
    numbers = [
        column
        for column, is_id in zip(raw.columns, discrete, strict=True)
        if not (is_id or column.is_text)
    ]
    if len(raw.incomplete_rows):
        return numbers
    tables = [
        column for column in numbers if len(column.shape) <= 2 and column.width < _TABLE_WIDTH
    ]
    if not tables:
        return []
    spreads = _spread(flatten([column.take(sample) for column in tables]))
    return tables if spreads.max() > _UNEVEN_SPREAD * np.median(spreads) else []


def _unchanged(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return values


def _spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, with its outliers clipped."""
    low, high = np.quantile(values.astype(float), [0.01, 0.99], axis=0)
    return values.clip(low, high).std(axis=0)


def _encode_numbers(values: np.ndarray) -> tuple[np.ndarray, Decode]:
    """Bring them to one scale, and fill in missing values. A stand-in misses what its row does."""
    is_missing = ~np.isfinite(values)
    medians = np.ma.median(np.ma.masked_array(values, is_missing), axis=0)
    filled = np.where(is_missing, np.ma.filled(medians, 0), values)
    unit = np.ones(1, np.float32)
    if values.ndim <= 2:
        # The unit is a power of two, so that scaling by it rounds nothing.
        _, exponents = np.frexp(_spread(filled))
        unit = np.ldexp(np.float32(1), exponents)

    def decode(encoded: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(is_missing[rows], values[rows], encoded * unit)

    return filled / unit, decode


def _encode_text(values: np.ndarray) -> tuple[np.ndarray, Decode]:
    """An id for each word or, where few cells differ or they are single words, for each cell."""
    cells = [
        cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in values.flat
    ]
    texts = [_WORD.findall(cell)[:_MAX_WORDS] for cell in cells]
    usual_length = np.median([len(words) for words in texts])
    is_prose = usual_length > 1 and len(set(cells)) > len(cells) / 10
    has_one_cell_per_row = len(cells) <= len(values)
    if is_prose and has_one_cell_per_row:
        return _encode_words(cells, texts, values.shape)
    return _encode_cells(cells, values.shape)


def _new_vocabulary() -> dict[str, int]:
    """It gives the next free id to each new string. The empty one is padding."""
    ids: dict[str, int] = defaultdict(lambda: len(ids) + _FIRST_ID - 1, {"": 0})
    return ids


def _encode_cells(cells: list[str], shape: tuple[int, ...]) -> tuple[np.ndarray, Decode]:
    ids = _new_vocabulary()
    cell_ids = np.reshape([ids[cell] for cell in cells], shape)
    cell_by_id = np.array(["", *ids], object)

    def decode(encoded: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return cell_by_id[encoded]

    return cell_ids, decode


def _encode_words(
    cells: list[str], texts: list[list[str]], shape: tuple[int, ...]
) -> tuple[np.ndarray, Decode]:
    """`texts` holds the words of each cell."""
    ids = _new_vocabulary()
    sequences = []
    for words in texts:
        sequences.append([ids[word.lower()] for word in words])
    word_ids = keras.utils.pad_sequences(sequences, padding="post")
    word_by_id = ["", *ids]

    def rewrite(new_ids: np.ndarray, row: int) -> str:
        """The row's text with some words swapped. The others keep their case and punctuation."""
        pairs = zip(new_ids, word_ids[row], strict=True)

        def next_word(match: re.Match[str]) -> str:
            new, old = next(pairs, (0, 0))
            is_swapped = new != old and new != 0
            return word_by_id[new] if is_swapped else match[0]

        return _WORD.sub(next_word, cells[row])

    def decode(encoded: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rewritten = list(map(rewrite, encoded, rows))
        return np.array(rewritten, object).reshape(-1, *shape[1:])

    return word_ids, decode
