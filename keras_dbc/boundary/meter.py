"""Measures the same local sets again and again, with a model's current weights."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.boundary.loops import Solver
from keras_dbc.boundary.score import gram_matrices, gram_scores
from keras_dbc.boundary.search import cross_sets
from keras_dbc.boundary.sets import LocalSets
from keras_dbc.data import Dataset
from keras_dbc.models.logits import Classifier
from keras_dbc.models.tables import Block, Tables
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.progress import Advance, scaled, unwatched


@dataclass
class Boundary:
    """One measurement of the sets. NaN marks what is undefined."""

    rows: np.ndarray  # (P, k+2) each set's anchor and neighbours, as the user numbers them
    classes: np.ndarray  # (2, P)
    scores: np.ndarray  # (P,)
    flat_scores: np.ndarray  # (P,) the scores with all t equal
    crossings: np.ndarray  # (P, k+1)
    bend_crossings: np.ndarray  # (Q, 3) as in `SetCrossings`

    @classmethod
    def unknown(cls, rows: np.ndarray, classes: np.ndarray, n_bends: int) -> Self:
        return cls(
            rows=rows,
            classes=classes,
            scores=np.full(len(rows), np.nan),
            flat_scores=np.full(len(rows), np.nan),
            crossings=np.full(rows[:, 1:].shape, np.nan),
            bend_crossings=np.full((n_bends, 3), np.nan),
        )

    @classmethod
    def of_no_sets(cls, n_neighbors: int) -> Self:
        return cls.unknown(np.empty((0, n_neighbors + 2), int), np.empty((2, 0), int), 0)


class _Geometry(NamedTuple):
    """The part of some sets' scores that depends on their rows alone, and not on the model."""

    grams: np.ndarray  # from `gram_matrices`
    flat_scores: np.ndarray  # the scores with all t equal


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
        rows = np.column_stack([sets.anchors, sets.neighbors])
        self._tables = Tables(self.engine, rows, data.take, data.is_sparse)
        self._source_rows = data.source_rows[rows]
        self._geometry_by_block: dict[tuple[int, int], _Geometry] = {}

    def unknown(self) -> Boundary:
        """The result for these sets if they are not measured."""
        return Boundary.unknown(self._source_rows, self.sets.classes, len(self.sets.bend_columns))

    def measure(self, advance: Advance = unwatched) -> Boundary:
        """Find each set's crossings and score them, in blocks of sets that fit in memory."""
        result = self.unknown()

        def measure_block(block: Block, table: Tensors) -> None:
            """`table` has the block's rows on the device, and `block.local` each set's places."""
            sets = block.groups
            crossings = cross_sets(
                self._solver,
                table,
                block.local,
                self.sets.classes[1, sets],
                self.sets.bend_columns[sets],
                scaled(advance, len(block.local) / len(result.scores)),
            )
            geometry = self._geometry_of(block, table)
            scores = gram_scores(geometry.grams, crossings.t, self._count_features(table))
            result.crossings[sets] = crossings.t
            result.bend_crossings[sets] = crossings.bends
            result.scores[sets] = scores
            result.flat_scores[sets] = np.where(np.isnan(scores), np.nan, geometry.flat_scores)

        self._tables.map(measure_block)
        return result

    def _count_features(self, table: Tensors) -> int:
        return sum(math.prod(leaf.shape[1:]) for leaf in table[: self._space.n_coordinates])

    def _geometry_of(self, block: Block, table: Tensors) -> _Geometry:
        """It is computed once, unless training moves the rows in this space."""
        key = block.groups.start, block.groups.stop
        if key not in self._geometry_by_block or self._space.fixed_weights is None:
            leaves = [to_numpy(leaf) for leaf in table[: self._space.n_coordinates]]
            grams = gram_matrices(leaves, block.local[:, 0], block.local[:, 1:])
            # With equal t, centring removes the anchor, so sets that share b share their score.
            _, first, inverse = np.unique(block.local[:, 1], return_index=True, return_inverse=True)
            equal_t = np.ones((len(first), grams.shape[1]))
            flat_scores = gram_scores(grams[first], equal_t, self._count_features(table))
            self._geometry_by_block[key] = _Geometry(grams, flat_scores[inverse])
        return self._geometry_by_block[key]
