"""Which rows each fold trains on, and which it predicts."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from keras_dbc.folds.related import Relations
from keras_dbc.folds.rows import Rows
from keras_dbc.models.options import MAX_FOLDS, Splitter
from keras_dbc.utils.errors import NoFoldsError, describe
from keras_dbc.utils.failures import explained
from keras_dbc.utils.seeds import Seed
from keras_dbc.utils.sorting import inverse_permutation, numbered_as_they_occur

_FEWEST_HELD_OUT = 0.5  # of the rows, once rare classes have been left in training
_MOST_DEALT = 10_000  # groups, one by one. More are dealt in bundles.
_BUNDLES = 2000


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
        return f"{found} take samples to be independent. If some belong together, pass `groups=`."

    def renumbered(self, numbers: np.ndarray) -> "Splits":
        """`numbers` has each row's new one."""
        folds = [Fold(numbers[fold.train], numbers[fold.held_out]) for fold in self.folds]
        return replace(self, folds=folds, groups=self.groups[inverse_permutation(numbers)])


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
    groups = numbered_as_they_occur(groups)
    _, labels = np.unique(labels, return_inverse=True)
    groups = inverse_permutation(Seed.FOLDS.rng(seed).permutation(groups.max() + 1))[groups]
    counts = _class_counts(groups, labels)
    if counts.shape[0] > _MOST_DEALT:
        groups = _bundles(counts, n_folds)[groups]
        counts = _class_counts(groups, labels)
    group_sizes = counts.sum(axis=1)
    usual = _usual_classes(counts)
    by_class = np.zeros((counts.shape[1], n_folds), int)
    sizes = np.zeros(n_folds, int)
    assigned = np.empty(len(group_sizes), int)
    for group in np.argsort(-group_sizes, kind="stable").tolist():
        fold = (by_class[usual[group]] * len(groups) + sizes).argmin()
        own = slice(counts.indptr[group], counts.indptr[group + 1])
        assigned[group] = fold
        by_class[counts.indices[own], fold] += counts.data[own]
        sizes[fold] += group_sizes[group]
    return assigned[groups]


def _class_counts(groups: np.ndarray, labels: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups), int), (groups, labels)))


def _usual_classes(counts: sparse.csr_array) -> np.ndarray:
    """Each group's commonest, and of several the lowest."""
    n_classes = counts.shape[1]
    merits = counts.data * n_classes - counts.indices
    return -np.maximum.reduceat(merits, counts.indptr[:-1]) % n_classes


def _bundles(counts: sparse.csr_array, n_folds: int) -> np.ndarray:
    """A number for each group. Those of a usual class take turns to join a few like bundles."""
    n_classes = counts.shape[1]
    per_class = n_folds * math.ceil(_BUNDLES / (n_folds * n_classes))
    usual = _usual_classes(counts)
    sizes = counts.sum(axis=1)
    turns = inverse_permutation(np.argsort(usual * (sizes.max() + 1) - sizes, kind="stable"))
    bundles = usual * per_class + turns % per_class
    return (np.cumsum(np.bincount(bundles) > 0) - 1)[bundles]


def _are_in_one_fold(labels: np.ndarray, assigned: np.ndarray) -> np.ndarray:
    """The rows of a class that would be missing from training if they were held out."""
    _, labels = np.unique(labels, return_inverse=True)
    is_present = np.zeros((labels.max() + 1, assigned.max() + 1), bool)
    is_present[labels, assigned] = True
    return (is_present.sum(axis=1) == 1)[labels]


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
