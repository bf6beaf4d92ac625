"""Measures the same local sets again and again, with a model's current weights."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.boundary.ends import Candidates
from keras_dbc.boundary.hints import Hints
from keras_dbc.boundary.loops import Solver
from keras_dbc.boundary.score import gram_matrices, gram_scores
from keras_dbc.boundary.search import SetCrossings, cross_sets
from keras_dbc.boundary.sets import LocalSets
from keras_dbc.data import Dataset
from keras_dbc.models.logits import Classifier
from keras_dbc.models.tables import Block, Tables
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.progress import Advance, scaled, unwatched

FEWEST_VALID = 16  # With the default sets, fewer get no scores, as their mean would be noise.


@dataclass
class Boundary:
    """One measurement of the sets. NaN marks what is undefined."""

    rows: np.ndarray  # (P, k+2) each set's anchor and neighbours, as the user numbers them
    classes: np.ndarray  # (2, P)
    scores: np.ndarray  # (P,)
    flat_scores: np.ndarray  # (P,) the scores if the model were linear along each segment
    crossings: np.ndarray  # (P, k+1)
    bend_crossings: np.ndarray  # (Q, 3) as in `SetCrossings`
    hints: Hints | None = None  # for the next measurement

    @classmethod
    def unknown(cls, rows: np.ndarray, classes: np.ndarray, n_bends: int) -> Self:
        return cls(
            rows=rows.copy(),
            classes=classes,
            scores=np.full(len(rows), np.nan),
            flat_scores=np.full(len(rows), np.nan),
            crossings=np.full(rows[:, 1:].shape, np.nan),
            bend_crossings=np.full((n_bends, 3), np.nan),
        )

    @classmethod
    def of_no_sets(cls, n_neighbors: int) -> Self:
        return cls.unknown(np.empty((0, n_neighbors + 2), int), np.empty((2, 0), int), 0)


class BoundaryMeter:
    """A model and its local sets, made ready once to be measured in every epoch.

    Attributes:
        fixed_weights: If one of these changes, the rows have moved, and a new meter is needed.
    """

    def __init__(self, classifier: Classifier, data: Dataset, sets: LocalSets, method: str) -> None:
        self.data = data
        self.sets = sets
        self.fixed_weights = classifier.space.fixed_weights or ()
        self._space = classifier.space
        self._solver = Solver(classifier, sets.neighbors.size + len(sets.bend_columns), method)
        self.engine = self._solver.engine
        spares = np.where(sets.spare_neighbors < 0, sets.neighbors[:, :1], sets.spare_neighbors)
        candidates = np.column_stack([sets.anchors, sets.spare_anchors, sets.neighbors, spares])
        self._tables = Tables(self.engine, candidates, data.take, data.is_sparse)
        self._first_rows = data.ids[np.column_stack([sets.anchors, sets.neighbors])]
        n_sets, size = sets.neighbors.shape
        self._hints_shape = n_sets, size + spares.shape[1] + 1
        self._grams = np.zeros((n_sets, size, size))
        self._rows_of_grams = np.full(self._first_rows.shape, -1)

    def unknown(self) -> Boundary:
        """The result for these sets if they are not measured."""
        return Boundary.unknown(self._first_rows, self.sets.classes, len(self.sets.bend_columns))

    def measure(self, advance: Advance = unwatched, hints: Hints | None = None) -> Boundary:
        """Find each set's crossings and score them, in blocks of sets that fit in memory.

        The search starts from the `hints` of an earlier measurement, if there are any.
        """
        result = self.unknown()
        later = Hints.unknown(self._hints_shape)
        is_of_like_sets = hints is not None and hints.shift.shape == self._hints_shape
        earlier = hints if hints and is_of_like_sets else Hints.unknown(self._hints_shape)

        def measure_block(block: Block, table: Tensors) -> None:
            """`table` has the block's rows on the device, and `block.local` each set's indices."""
            sets = block.groups
            crossings = cross_sets(
                self._solver,
                table,
                self._candidates(block),
                self.sets.bend_columns[sets],
                earlier.take(sets),
                scaled(advance, len(block.local) / len(result.scores)),
            )
            grams = self._grams_of(block, table, crossings)
            n_features = sum(math.prod(leaf.shape[1:]) for leaf in self._coordinates(table))
            scores = gram_scores(grams, crossings.t, n_features)
            flat_scores = gram_scores(grams, crossings.flat_t, n_features)
            result.rows[sets] = self.data.ids[block.rows[crossings.rows]]
            result.crossings[sets] = crossings.t
            result.bend_crossings[sets] = crossings.bends
            result.scores[sets] = scores
            result.flat_scores[sets] = np.where(np.isnan(scores), np.nan, flat_scores)
            later.put(sets, crossings.hints)

        self._tables.map(measure_block)
        result.hints = later
        if self.sets.spare_anchors.size and np.isfinite(result.scores).sum() < FEWEST_VALID:
            result.scores[:] = np.nan
            result.flat_scores[:] = np.nan
        return result

    def _candidates(self, block: Block) -> Candidates:
        sets = self.sets
        size = sets.neighbors.shape[1]
        anchors, neighbors = np.hsplit(block.local, [1 + sets.spare_anchors.shape[1]])
        n_neighbors = size + (sets.spare_neighbors[block.groups] >= 0).sum(axis=1)
        return Candidates(anchors, neighbors, n_neighbors, sets.classes[1, block.groups], size)

    def _coordinates(self, table: Tensors) -> Tensors:
        return table[: self._space.n_coordinates]

    def _grams_of(self, block: Block, table: Tensors, crossings: SetCrossings) -> np.ndarray:
        """A valid set's is computed once, unless it takes other rows, or training moves them."""
        grams = self._grams[block.groups]
        known_rows = self._rows_of_grams[block.groups]
        rows = block.rows[crossings.rows]
        has_moved = (rows != known_rows).any(axis=1) | (self._space.fixed_weights is None)
        is_stale = has_moved & np.isfinite(crossings.t[:, 0])
        if is_stale.any():
            leaves = [to_numpy(leaf) for leaf in self._coordinates(table)]
            indices = crossings.rows[is_stale]
            grams[is_stale] = gram_matrices(leaves, indices[:, 0], indices[:, 1:])
            known_rows[is_stale] = rows[is_stale]
        return grams
