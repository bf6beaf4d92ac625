"""The kinds of feature: told from a sample of rows, or named by the user."""

import enum
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.utils.budget import in_steps

_MIN_WORDS = 256  # A bag of words has at least this many columns.
_MAX_DENSITY = 0.05  # At most this share of its values is not zero.
_ROWS_PER_CLASS = 8  # If this many rows all have one value, that is no accident.

# The names of the ways to make stand-ins, as the user passes them in `stand_ins`.
BLENDED = "blended neighbours"
BORROWED = "neighbours' categories"
SWAPPED = "swapped words"
SHIFTED = "shifted photos"
AUGMENTED = "augmented rows"
NAMES = (BLENDED, BORROWED, SWAPPED, SHIFTED, AUGMENTED)


class Kind(enum.Enum):
    NUMBERS = enum.auto()
    PHOTOS = enum.auto()
    COUNTS = enum.auto()
    TOKENS = enum.auto()
    LETTERS = enum.auto()  # These are tokens of which none is rare.
    CATEGORIES = enum.auto()
    MASK = enum.auto()  # It, or segment ids, describe a sequence's layout, which stand-ins keep.


def kinds_of(
    leaves: Sequence[np.ndarray], discrete: Sequence[bool], named: Mapping[int, str]
) -> tuple[list[Kind], dict[int, int]]:
    """Each feature's kind, and for each sequence with a mask among the features, that mask.

    `discrete` says which features the model reads as ids, and `named` has the user's choices.
    """
    guesses = list(map(_guess, leaves, discrete))
    kinds = list(guesses)
    masks = {}
    for index, (leaf, guess) in enumerate(zip(leaves, guesses, strict=True)):
        is_sequence = guess is Kind.TOKENS or (guess is Kind.NUMBERS and leaf.ndim == 3)
        if not is_sequence:
            continue
        for other, other_leaf in enumerate(leaves):
            if other != index and _is_mask_of(other_leaf, leaf):
                kinds[other] = Kind.MASK
                masks[index] = other
    for index, name in named.items():
        if kinds[index] is not Kind.MASK:
            kinds[index] = _kind_for_name(name, leaves[index], discrete[index], kinds[index])
    return kinds, masks


def gives_label_away(data: Dataset, rows: np.ndarray) -> bool:
    """Whether values that never vary within a class tell all the classes apart, beside others."""
    classes, first, inverse = np.unique(data.labels[rows], return_index=True, return_inverse=True)
    if len(rows) < _ROWS_PER_CLASS * len(classes):
        return False
    of_class = data.flat(rows[first])

    def is_steady_in(part: slice) -> np.ndarray:
        return (data.flat(rows[part]) == of_class[inverse[part]]).all(axis=0)

    is_steady = np.all(list(in_steps(is_steady_in, len(rows), 4 * data.n_features)), axis=0)
    if is_steady.all() or not is_steady.any():
        return False
    return len(np.unique(of_class[:, is_steady], axis=0)) == len(classes)


def channels_last(images: np.ndarray) -> np.ndarray:
    """A view of (N, height, width, channels)."""
    if images.ndim == 3:
        return images[..., None]
    first, second = images.shape[1:3]
    starts_with_colors = first == 3 and second != 3
    if keras.config.image_data_format() == "channels_first" or starts_with_colors:
        return np.moveaxis(images, 1, 3)
    return images


def _is_mask_of(mask: np.ndarray, sequence: np.ndarray) -> bool:
    """Whether it has a 0 or 1 for each step, with each row's ones all in one stretch."""
    if mask.shape[1:] not in (sequence.shape[1:2], (sequence.shape[1], 1)):
        return False
    edges = np.diff(mask.reshape(len(mask), -1).astype(float), prepend=0)
    return bool(np.isin(mask, (0, 1)).all() and (edges > 0).sum(axis=1).max() <= 1)


def _guess(leaf: np.ndarray, is_discrete: bool) -> Kind:
    if is_discrete:
        return Kind.TOKENS if _are_tokens(leaf) else Kind.CATEGORIES
    if _are_color_photos(leaf):
        return Kind.PHOTOS
    if _are_word_counts(leaf):
        return Kind.COUNTS
    return Kind.NUMBERS


def _are_tokens(leaf: np.ndarray) -> bool:
    """In a table, each id belongs to one column. In a text, it turns up anywhere."""
    flat = leaf.reshape(len(leaf), -1)
    n_ids = len(np.unique(flat))
    n_ids_by_column = sum(len(np.unique(column)) for column in flat.T)
    return n_ids > 2 and n_ids_by_column > n_ids + flat.shape[1]


def _are_color_photos(leaf: np.ndarray) -> bool:
    """An image in grey may be a spectrogram or a digit, whose class a shift can change."""
    if leaf.ndim != 4 or min(leaf.shape[1:]) < 3:
        return False
    images = channels_last(leaf)
    if images.shape[3] > 4:
        return False
    return any((image != image[..., :1]).any() for image in images)


def _are_word_counts(leaf: np.ndarray) -> bool:
    is_wide = leaf.ndim == 2 and leaf.shape[1] >= _MIN_WORDS
    if not (is_wide and leaf.min() >= 0 and np.count_nonzero(leaf) <= _MAX_DENSITY * leaf.size):
        return False
    # Texts differ in length, and a one-hot table's rows all have one value for each column.
    lengths = np.count_nonzero(leaf, axis=1)
    return bool(lengths.std() >= 0.1 * lengths.mean())


def _kind_for_name(name: str, leaf: np.ndarray, is_discrete: bool, guess: Kind) -> Kind:
    """The kind of feature that gets the stand-ins of this name. Raises if they do not suit it."""
    suitable = {BORROWED: Kind.LETTERS if guess is Kind.TOKENS else Kind.CATEGORIES}
    if not is_discrete:
        suitable[BLENDED] = Kind.NUMBERS
    if leaf.ndim == 2 or (is_discrete and leaf.ndim > 2):
        suitable[SWAPPED] = Kind.TOKENS if is_discrete else Kind.COUNTS
    if leaf.ndim in (3, 4):
        suitable[SHIFTED] = Kind.PHOTOS
    if name not in suitable:
        what = f"{'ids' if is_discrete else 'numbers'} of shape {(None, *leaf.shape[1:])}"
        raise ValueError(
            f"`stand_ins` asks for {name!r}, which cannot be made from {what}. Pass one of "
            f"{list(suitable)}, or a dict with a name for each input."
        )
    return suitable[name]
