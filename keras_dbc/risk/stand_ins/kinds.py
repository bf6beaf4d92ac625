"""The kinds of feature, told from a sample of rows."""

import enum
from collections.abc import Sequence

import keras
import numpy as np

_MIN_WORDS, _MAX_DENSITY = 256, 0.05  # of a bag of words


class Kind(enum.Enum):
    NUMBERS = enum.auto()
    PHOTOS = enum.auto()
    COUNTS = enum.auto()
    TOKENS = enum.auto()
    LETTERS = enum.auto()  # tokens of which none is rare
    CATEGORIES = enum.auto()
    MASK = enum.auto()  # or segment ids: they describe a text's layout, which stand-ins keep


def kinds_of(leaves: Sequence[np.ndarray], discrete: Sequence[bool]) -> list[Kind]:
    """What each feature looks like, from a sample of rows and whether the model reads ids."""
    kinds = list(map(_kind_of, leaves, discrete))
    lengths = {x.shape[1] for x, kind in zip(leaves, kinds, strict=True) if kind is Kind.TOKENS}
    return [
        Kind.MASK if set(leaf.shape[1:]) & lengths and np.isin(leaf, (0, 1)).all() else kind
        for leaf, kind in zip(leaves, kinds, strict=True)
    ]


def channels_last(images: np.ndarray) -> np.ndarray:
    """A view of (N, height, width, channels)."""
    first, second = images.shape[1:3]
    is_first = keras.config.image_data_format() == "channels_first" or first == 3 != second
    return np.moveaxis(images, 1, 3) if is_first else images


def _has_colour(images: np.ndarray) -> bool:
    return any((image != image[..., :1]).any() for image in images)


def _kind_of(leaf: np.ndarray, is_discrete: bool) -> Kind:
    if is_discrete:
        flat = leaf.reshape(len(leaf), -1)
        ids = np.unique(flat)
        # In a table, each id belongs to one column. In a text, it turns up anywhere.
        recurs = sum(len(np.unique(column)) for column in flat.T) > len(ids) + flat.shape[1]
        return Kind.TOKENS if recurs and len(ids) > 2 else Kind.CATEGORIES
    # One channel may be a spectrogram or a digit, whose class a shift can change.
    if leaf.ndim == 4 and min(leaf.shape[1:]) >= 3 and _has_colour(channels_last(leaf)):
        return Kind.PHOTOS
    is_wide = leaf.ndim == 2 and leaf.shape[1] >= _MIN_WORDS
    if is_wide and leaf.min() >= 0 and np.count_nonzero(leaf) <= _MAX_DENSITY * leaf.size:
        return Kind.COUNTS
    return Kind.NUMBERS
