"""Token ids and word counts: rare words are swapped for others that are about as rare.

A model memorises a text through its rare words, and a new text has other rare words.
"""

import numpy as np
from scipy import sparse, stats

from keras_dbc.data import Dataset, kinds
from keras_dbc.data.columns import Column
from keras_dbc.data.draw import Draw
from keras_dbc.utils.budget import BUDGET, in_steps

# A word that n rows hold is swapped with probability 6 / n. The 6 is raised, step by step, until a
# third of the words that may be swapped are.
_SWAPS_PER_WORD = 6
_LEAST_SHARE = 1 / 3
_RARITY_STEPS = 1.2 ** np.arange(40)
# With the words sorted by how many rows hold them, one is swapped for another at most this far off.
_WINDOW = 200
# A word that more than this share of the rows hold may be a separator or the unknown token, and so
# is never swapped.
_COMMON_SHARE = 0.1
_RESERVED_IDS = (0, 1)  # Keras's layers use these for padding and for the unknown token.


def special_ids(texts: np.ndarray) -> np.ndarray:
    """The ids that lay a text out rather than say something: padding, start and end tokens."""
    texts = texts.reshape(len(texts), -1)
    # Whatever id pads, it repeats at one of the ends.
    repeated_first = texts[texts[:, 0] == texts[:, 1], 0]
    repeated_last = texts[texts[:, -1] == texts[:, -2], -1]
    repeated = np.r_[repeated_first, repeated_last]
    padding = stats.mode(repeated, keepdims=True).mode if len(repeated) else []
    once_in_every_text = []
    for token in np.unique(texts[0]):
        occurrences = (texts == token).sum(axis=1)
        if (occurrences == 1).all():
            once_in_every_text.append(token)
    return np.r_[_RESERVED_IDS, padding, once_in_every_text]


class _Vocabulary:
    """The words that may be swapped, and how many rows hold each. A group counts as one row.

    Args:
        data: The features.
        words, rows: Each pair says that a row holds a word.
        n_rows: The number of rows that were read.
    """

    def __init__(self, data: Dataset, words: np.ndarray, rows: np.ndarray, n_rows: int) -> None:
        if data.groups is not None:
            words = np.unique([words, data.groups[rows]], axis=1)[0]
        distinct, counts = np.unique(words, return_counts=True)
        is_rare = counts <= max(_SWAPS_PER_WORD, _COMMON_SHARE * n_rows)
        self._words = distinct[is_rare]
        self._counts = counts[is_rare]
        # In a narrow or very large corpus few words are that rare, so rarity is relative.
        options = _SWAPS_PER_WORD * _RARITY_STEPS
        n_swapped = np.minimum(self._counts[:, None], options).sum(axis=0)
        first_enough = np.searchsorted(n_swapped[:-1], _LEAST_SHARE * self._counts.sum())
        self._swaps_per_word = options[first_enough]

    def swapped(self, words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`words`, with some of the rare ones replaced."""
        if not len(self._words):
            return words
        by_count = np.argsort(self._counts + rng.random(len(self._counts)))
        found = np.searchsorted(self._words, words).clip(max=len(self._words) - 1)
        is_rare = self._words[found] == words
        is_drawn = rng.random(len(words)) < self._swaps_per_word / self._counts[found]
        rank = np.argsort(by_count)[found]
        low = np.maximum(rank - _WINDOW, 0)
        high = np.minimum(rank + _WINDOW + 1, len(by_count))
        others = self._words[by_count[rng.integers(low, high)]]
        return np.where(is_drawn & is_rare, others, words)


class SwappedTokens:
    """The strategy for a column of token ids.

    Attributes:
        changed: The share of the stand-ins that differ from their rows.
    """

    name = kinds.SWAPPED

    def __init__(self, draw: Draw, index: int) -> None:
        data, shuffled, rows, rng = draw
        self._index = index
        column = data.columns[index]
        counted = shuffled[: max(len(rows), BUDGET.sample // (16 * column.width))]
        texts = column.take(counted).reshape(len(counted), -1)
        special = special_ids(texts)
        texts = np.sort(texts, axis=1)
        is_first_in_its_text = np.diff(texts, axis=1, prepend=-1) != 0
        is_word = is_first_in_its_text & ~np.isin(texts, special)
        holders, _ = is_word.nonzero()
        vocabulary = _Vocabulary(data, texts[is_word], counted[holders], len(counted))
        own = column.take(rows)
        self._ids = vocabulary.swapped(own.ravel(), rng).reshape(own.shape)
        is_changed = (self._ids != own).reshape(len(own), -1).any(axis=1)
        self.changed = float(is_changed.mean())

    def vary(self, leaves: list[np.ndarray], which: np.ndarray) -> None:
        leaves[self._index] = self._ids[which]


class SwappedCounts:
    """The strategy for a column with a count or weight for each word, such as TF-IDF.

    Attributes:
        changed: The share of the stand-ins that differ from their rows.
    """

    name = kinds.SWAPPED

    def __init__(self, draw: Draw, index: int) -> None:
        data, shuffled, rows, rng = draw
        self._index = index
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
