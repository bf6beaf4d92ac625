"""The kinds of feature: told from a sample of rows, or named by the user."""

import enum
from collections.abc import Mapping, Sequence

import keras
import numpy as np

_MIN_WORDS, _MAX_DENSITY = 256, 0.05  # of a bag of words
_ROWS_PER_CLASS = 8  # from which it is no accident if they all have one value

BLENDED, BORROWED = "blended neighbours", "neighbours' categories"
SWAPPED, SHIFTED, AUGMENTED = "swapped words", "shifted photos", "augmented rows"
NAMES = BLENDED, BORROWED, SWAPPED, SHIFTED, AUGMENTED


class Kind(enum.Enum):
    NUMBERS = enum.auto()
    PHOTOS = enum.auto()
    COUNTS = enum.auto()
    TOKENS = enum.auto()
    LETTERS = enum.auto()  # tokens of which none is rare
    CATEGORIES = enum.auto()
    MASK = enum.auto()  # or segment ids: they describe a sequence's layout, which stand-ins keep


def kinds_of(
    leaves: Sequence[np.ndarray], discrete: Sequence[bool], named: Mapping[int, str]
) -> tuple[list[Kind], dict[int, int]]:
    """Each feature's kind, and for each sequence with a mask among the features, that mask.

    `discrete` says which features the model reads as ids, and `named` has the user's choices.
    """
    kinds, masks = list(map(_guess, leaves, discrete)), {}
    for index, (leaf, kind) in enumerate(zip(leaves, list(kinds), strict=True)):
        if kind is Kind.TOKENS or (kind is Kind.NUMBERS and leaf.ndim == 3):
            for other in (i for i, x in enumerate(leaves) if i != index and _masks(x, leaf)):
                kinds[other], masks[index] = Kind.MASK, other
    for index, name in named.items():
        if kinds[index] is not Kind.MASK:
            kinds[index] = _named(name, leaves[index], discrete[index], kinds[index])
    return kinds, masks


def gives_label_away(leaves: Sequence[np.ndarray], labels: np.ndarray) -> bool:
    """Whether values that never vary within a class tell all the classes apart, beside others."""
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves])
    classes, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    steady = (flat == flat[first][inverse]).all(axis=0)
    is_enough = len(labels) >= _ROWS_PER_CLASS * len(classes) and 0 < steady.sum() < len(steady)
    return is_enough and len(np.unique(flat[first][:, steady], axis=0)) == len(classes)


def channels_last(images: np.ndarray) -> np.ndarray:
    """A view of (N, height, width, channels)."""
    if images.ndim == 3:
        return images[..., None]
    first, second = images.shape[1:3]
    is_first = keras.config.image_data_format() == "channels_first" or first == 3 != second
    return np.moveaxis(images, 1, 3) if is_first else images


def _masks(mask: np.ndarray, sequence: np.ndarray) -> bool:
    """Whether it has a 0 or 1 for each step, with each row's ones all in one stretch."""
    if mask.shape[1:] not in (sequence.shape[1:2], (sequence.shape[1], 1)):
        return False
    edges = np.diff(mask.reshape(len(mask), -1).astype(float), prepend=0)
    return bool(np.isin(mask, (0, 1)).all() and (edges > 0).sum(axis=1).max() <= 1)


def _guess(leaf: np.ndarray, is_discrete: bool) -> Kind:
    if is_discrete:
        flat = leaf.reshape(len(leaf), -1)
        ids = np.unique(flat)
        # In a table, each id belongs to one column. In a text, it turns up anywhere.
        recurs = sum(len(np.unique(column)) for column in flat.T) > len(ids) + flat.shape[1]
        return Kind.TOKENS if recurs and len(ids) > 2 else Kind.CATEGORIES
    # One channel may be a spectrogram or a digit, whose class a shift can change.
    if (
        leaf.ndim == 4
        and min(leaf.shape[1:]) >= 3
        and (images := channels_last(leaf)).shape[3] <= 4
    ):
        return Kind.PHOTOS if any((x != x[..., :1]).any() for x in images) else Kind.NUMBERS
    is_wide = leaf.ndim == 2 and leaf.shape[1] >= _MIN_WORDS
    if is_wide and leaf.min() >= 0 and np.count_nonzero(leaf) <= _MAX_DENSITY * leaf.size:
        # Texts differ in length, and a one-hot table's rows all have one value for each column.
        lengths = np.count_nonzero(leaf, axis=1)
        return Kind.NUMBERS if lengths.std() < 0.1 * lengths.mean() else Kind.COUNTS
    return Kind.NUMBERS


def _named(name: str, leaf: np.ndarray, is_discrete: bool, guess: Kind) -> Kind:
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
