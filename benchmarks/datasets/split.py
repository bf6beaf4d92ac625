"""A training and a test split, and ways to vary one."""

from typing import Any, NamedTuple

import keras
import numpy as np
from sklearn.model_selection import train_test_split


class Split(NamedTuple):
    """
    Attributes:
        y_true: The right training labels, where `y` has wrong ones.
        groups: The source of each training row, where several share one.
        class_weight: For `fit`.
        is_balanced: Whether the classes count alike in the accuracy.
        words: The pretrained model's id behind each of the ids in `x`.
        x_validation, y_validation: Rows that were taken out of the training rows.
    """

    x: Any
    y: np.ndarray
    x_test: Any
    y_test: np.ndarray
    y_true: np.ndarray | None = None
    groups: np.ndarray | None = None
    class_weight: dict[int, float] | None = None
    is_balanced: bool = False
    words: np.ndarray | None = None
    x_validation: Any = None
    y_validation: np.ndarray | None = None

    @property
    def n_classes(self) -> int:
        return int(max(self.y.max(), self.y_test.max())) + 1


def rows_of(x: Any, rows: Any) -> Any:
    return keras.tree.map_structure(lambda leaf: leaf[rows], x)


def stratified(x: np.ndarray, y: np.ndarray, n_train: int, seed: int, scale: bool = True) -> Split:
    x, x_test, y, y_test = train_test_split(x, y, train_size=n_train, stratify=y, random_state=seed)
    split = Split(x.astype("float32"), y, x_test.astype("float32"), y_test)
    return standardised(split) if scale else split


def standardised(split: Split) -> Split:
    mean, std = split.x.mean(0), split.x.std(0)
    std[std == 0] = 1
    return split._replace(x=(split.x - mean) / std, x_test=(split.x_test - mean) / std)


def sampled(split: Split, seed: int, n_train: int | None = None) -> Split:
    """The training rows in the seed's order, cut to `n_train`."""
    rows = np.random.default_rng(seed).permutation(len(split.y))[:n_train]
    y_true = None if split.y_true is None else split.y_true[rows]
    return split._replace(x=rows_of(split.x, rows), y=split.y[rows], y_true=y_true)


def with_validation(split: Split, seed: int) -> Split:
    """A fifth of the training rows are held out, with any wrong labels that they have."""
    order = np.random.default_rng([seed, 3]).permutation(len(split.y))
    held_out, trained = np.split(order, [round(len(order) / 5)])
    return split._replace(
        x=rows_of(split.x, trained),
        y=split.y[trained],
        y_true=None if split.y_true is None else split.y_true[trained],
        x_validation=rows_of(split.x, held_out),
        y_validation=split.y[held_out],
    )


def corrupt(split: Split, share: float, seed: int) -> Split:
    """Give `share` of the training rows a wrong label, drawn evenly from the other classes."""
    rng = np.random.default_rng([seed, 1])
    y = split.y.copy()
    rows = rng.permutation(len(y))[: round(share * len(y))]
    y[rows] = (y[rows] + rng.integers(1, split.n_classes, len(rows))) % split.n_classes
    return split._replace(y=y, y_true=split.y)
