"""Which rows each fold trains on, and which it predicts."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from keras_dbc.folds.related import Relations
from keras_dbc.folds.rows import Rows
from keras_dbc.models.options import MAX_FOLDS, Splitter
from keras_dbc.utils.errors import NoFoldsError, describe
from keras_dbc.utils.failures import explained
from keras_dbc.utils.seeds import Seed

_FEWEST_HELD_OUT = 0.5  # of the rows, once rare classes have been left in training


class Fold(NamedTuple):
    """Row numbers, in an order that depends on their content alone."""

    train: np.ndarray
    held_out: np.ndarray  # a real row stands here again for each row that was made from it


@dataclass(frozen=True)
class Splits:
    """
    Attributes:
        groups: (N,) rows of one group are not independent.
        note: As in `Relations`.
        splitter: The `repr` of the user's own, if that made them.
        are_rows_independent: Whether they are taken to be, unless they are equal.
    """

    folds: list[Fold]
    groups: np.ndarray
    note: str = ""
    splitter: str = ""
    are_rows_independent: bool = False

    @property
    def held_out(self) -> np.ndarray:
        return np.concatenate([fold.held_out for fold in self.folds])

    @functools.cached_property
    def fold_of(self) -> np.ndarray:
        """(N,) the first fold that holds each row out, or −1."""
        found = np.full(len(self.groups), -1)
        for index, fold in reversed(list(enumerate(self.folds))):
            found[fold.held_out] = index
        return found

    @property
    def sentence(self) -> str:
        """What the estimate assumes."""
        if self.splitter:
            return "The folds are those of `folds`."
        found = f"The folds {self.note}, and otherwise" if self.note else "The folds"
        return f"{found} take rows to be independent. If some belong together, pass `groups=`."

    def renumbered(self, numbers: np.ndarray) -> "Splits":
        """`numbers` has each row's new one."""
        folds = [Fold(numbers[fold.train], numbers[fold.held_out]) for fold in self.folds]
        return replace(self, folds=folds, groups=self.groups[np.argsort(numbers)])


def stratified_splits(rows: Rows, relations: Relations, n_folds: int, seed: int) -> Splits:
    order = rows.by_content
    task = rows.data.task
    labels = task.strata(rows.labels)
    nearer, farther = relations.sources.T
    real = order[nearer[order] == order]
    assigned = np.zeros(len(rows), int)
    assigned[real] = _deal(relations.groups[real], labels[real], n_folds, seed)
    assigned = assigned[nearer]
    if task.has_one_class:
        assigned[_are_in_one_fold(labels, assigned)] = -1

    folds = []
    for index in range(n_folds):
        is_held = assigned == index
        is_near = _near(is_held, relations) | is_held[farther]
        folds.append(Fold(order[~is_near[order]], nearer[order[is_held[order]]]))
    is_empty = any(min(len(fold.train), len(fold.held_out)) == 0 for fold in folds)
    if is_empty or np.mean(assigned >= 0) < _FEWEST_HELD_OUT:
        raise NoFoldsError(
            f"{len(np.unique(relations.groups)):,} independent rows or groups are too few to hold "
            f"out {n_folds} folds and still train on every class. Pass fewer `folds`, or more data"
        )
    groups = relations.groups[nearer]
    return Splits(folds, groups, relations.note, are_rows_independent=relations.only_equal_rows)


def _near(is_held: np.ndarray, relations: Relations) -> np.ndarray:
    """The held-out rows, and those that would give them away."""
    is_near = is_held.copy()
    in_time = relations.in_time
    if in_time is not None:
        is_near[in_time] = ndimage.maximum_filter1d(is_held[in_time], 2 * relations.gap + 1)
    if relations.duplicates is not None:
        is_near |= np.isin(relations.duplicates, relations.duplicates[is_held])
    return is_near


def _deal(groups: np.ndarray, labels: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. The largest group goes first, to the fold with fewest of its usual class.

    scikit-learn's splitters refuse a class with fewer rows than folds, and take a millisecond a
    group.
    """
    _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
    _, labels = np.unique(labels, return_inverse=True)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    shuffled = Seed.FOLDS.rng(seed).permutation(np.argsort(first_rows))
    by_class = np.zeros((labels.max() + 1, n_folds), int)
    sizes = np.zeros(n_folds, int)
    assigned = np.empty(len(groups), int)
    for rows in sorted((members[group] for group in shuffled), key=len, reverse=True):
        usual = np.bincount(labels[rows]).argmax()
        fold = np.argmin(by_class[usual] * len(groups) + sizes)
        assigned[rows] = fold
        np.add.at(by_class, (labels[rows], fold), 1)
        sizes[fold] += len(rows)
    return assigned


def _are_in_one_fold(labels: np.ndarray, assigned: np.ndarray) -> np.ndarray:
    """The rows of a class that would be missing from training if they were held out."""
    present = np.unique(np.column_stack([labels, assigned]), axis=0)[:, 0]
    classes, n_folds = np.unique(present, return_counts=True)
    return np.isin(labels, classes[n_folds == 1])


def splitter_splits(rows: Rows, splitter: Splitter) -> Splits:
    """Those of the user's own splitter, as they are."""
    n_rows = len(rows)
    x = rows.data.columns[0].take(rows.indices)
    # Scikit-learn's splitters take class numbers, and no one-hot labels or several arrays.
    is_plain = isinstance(rows.y, np.ndarray) and not rows.data.task.has_one_class
    y = rows.y if is_plain else rows.data.task.strata(rows.labels)

    def explain(error: Exception) -> NoFoldsError:
        return NoFoldsError(
            f"`folds` fails to split the {n_rows:,} training rows ({describe(error)}). Pass a "
            "splitter whose split(x, y, groups) yields pairs of row numbers"
        )

    with explained(explain):
        pairs = itertools.islice(splitter.split(x, y, rows.groups), MAX_FOLDS + 1)
        numbers = np.arange(n_rows)
        folds = [Fold(numbers[train], numbers[held_out]) for train, held_out in pairs]
    if not 1 <= len(folds) <= MAX_FOLDS:
        raise NoFoldsError(f"`folds` must give from 1 to {MAX_FOLDS} splits. Pass another splitter")
    for fold in folds:
        if not (len(fold.train) and len(fold.held_out)) or np.isin(*fold).any():
            raise NoFoldsError(
                "a split of `folds` has an empty side, or a row on both. Pass another splitter"
            )
    groups = numbers if rows.groups is None else rows.groups
    return Splits(folds, groups, splitter=repr(splitter))
