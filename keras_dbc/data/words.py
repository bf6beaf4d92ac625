"""Token ids and word counts: rare words are swapped for others that are about as rare.

A model memorises a text through its rare words, and a new text has other rare words.
"""

import numpy as np
from scipy import sparse, stats

from keras_dbc.data import Dataset, kinds
from keras_dbc.data.columns import Column
from keras_dbc.data.draw import Draw
from keras_dbc.utils.budget import BUDGET, in_steps

_SWAPS_PER_WORD = 6  # a word that n rows hold is swapped with probability 6 / n
_LEAST_SHARE = 1 / 3  # of the words that may be swapped; the 6 is raised until so many are
_RARITY_STEPS = 1.2 ** np.arange(40)
_WINDOW = 200  # for a word this many places away, or fewer, by the number of rows that hold it
_COMMON_SHARE = 0.1  # of rows: such a word may be a separator or the unknown token, and stays
_RESERVED_IDS = (0, 1)  # padding and the unknown token, in Keras's layers


def special_ids(texts: np.ndarray) -> np.ndarray:
    """The ids that lay a text out rather than say something: padding, start and end tokens."""
    texts = texts.reshape(len(texts), -1)
    # Whatever id pads, it repeats at one of the ends.
    runs = np.r_[texts[texts[:, 0] == texts[:, 1], 0], texts[texts[:, -1] == texts[:, -2], -1]]
    padding = stats.mode(runs, keepdims=True).mode if len(runs) else []
    in_every_text = [i for i in np.unique(texts[0]) if ((texts == i).sum(axis=1) == 1).all()]
    return np.r_[_RESERVED_IDS, padding, in_every_text]


class _Vocabulary:
    """`words` may be swapped, and occur once for each of their `rows`. A group counts as one."""

    def __init__(self, data: Dataset, words: np.ndarray, rows: np.ndarray, n_rows: int) -> None:
        if data.groups is not None:
            words = np.unique([words, data.groups[rows]], axis=1)[0]
        distinct, counts = np.unique(words, return_counts=True)
        rare = counts <= max(_SWAPS_PER_WORD, _COMMON_SHARE * n_rows)
        self._words, self._counts = distinct[rare], counts[rare]
        # In a narrow or very large corpus few words are that rare, so rarity is relative.
        options = _SWAPS_PER_WORD * _RARITY_STEPS
        swapped = np.minimum(self._counts[:, None], options).sum(axis=0)
        self._swaps = options[np.searchsorted(swapped[:-1], _LEAST_SHARE * self._counts.sum())]

    def swapped(self, words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not len(self._words):
            return words
        by_count = np.argsort(self._counts + rng.random(len(self._counts)))
        found = np.searchsorted(self._words, words).clip(max=len(self._words) - 1)
        swaps = rng.random(len(words)) < self._swaps / self._counts[found]
        place = np.argsort(by_count)[found]
        low, high = np.maximum(place - _WINDOW, 0), np.minimum(place + _WINDOW + 1, len(by_count))
        others = self._words[by_count[rng.integers(low, high)]]
        return np.where(swaps & (self._words[found] == words), others, words)


class SwappedTokens:
    """For a column of token ids.

    Attributes:
        changed: The share of the stand-ins that differ from their rows.
    """

    name = kinds.SWAPPED

    def __init__(self, draw: Draw, index: int) -> None:
        (data, shuffled, rows, rng), self._index = draw, index
        column = data.columns[index]
        counted = shuffled[: max(len(rows), BUDGET.sample // (16 * column.width))]
        texts = column.take(counted).reshape(len(counted), -1)
        staying, texts = special_ids(texts), np.sort(texts, axis=1)
        held = (np.diff(texts, axis=1, prepend=-1) != 0) & ~np.isin(texts, staying)
        vocabulary = _Vocabulary(data, texts[held], counted[held.nonzero()[0]], len(counted))
        own = column.take(rows)
        self._ids = vocabulary.swapped(own.ravel(), rng).reshape(own.shape)
        self.changed = float((self._ids != own).reshape(len(own), -1).any(axis=1).mean())

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = self._ids[which]


class SwappedCounts:
    """For a column with a count or weight for each word, such as TF-IDF. `changed` is as above."""

    name = kinds.SWAPPED

    def __init__(self, draw: Draw, index: int) -> None:
        (data, shuffled, rows, rng), self._index = draw, index
        column = data.columns[index]
        own = _sparse_rows(column, rows)
        holders, held = _sparse_rows(column, shuffled).nonzero()
        vocabulary = _Vocabulary(data, held, shuffled[holders], len(shuffled))
        words = vocabulary.swapped(own.indices, rng)
        self._counts = sparse.csr_array((own.data, words, own.indptr), own.shape)
        row_of = np.repeat(np.arange(len(rows)), np.diff(own.indptr))
        self.changed = len(np.unique(row_of[words != own.indices])) / len(rows)

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = self._counts[which].toarray()


def _sparse_rows(column: Column, rows: np.ndarray) -> sparse.csr_array:
    def from_dense(part: slice) -> sparse.csr_array:
        return sparse.csr_array(column.take(rows[part]).astype(np.float32))

    if column.matrix is not None:
        matrix = column.matrix[rows].astype(np.float32)
    else:
        matrix = sparse.vstack(list(in_steps(from_dense, len(rows), 4 * column.width)))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
