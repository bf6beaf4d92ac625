"""Crossings, scores and bend of the local sets, for a model's current weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.boundary import spectrum
from keras_dbc.boundary.sets import LocalSets
from keras_dbc.data import Dataset
from keras_dbc.data.convert import to_numpy
from keras_dbc.engine.engine import Engine, Segments, deciding, is_inside
from keras_dbc.engine.tables import Block, Tables
from keras_dbc.utils.errors import DivergedError
from keras_dbc.utils.progress import Advance, scaled, unwatched
from keras_dbc.utils.statistics import mean_of


@dataclass
class Boundary:
    """One measurement of the sets. NaN marks what is undefined."""

    rows: np.ndarray  # (P, k+2) each set's anchor and neighbours, as the user numbers them
    classes: np.ndarray  # (2, P)
    scores: np.ndarray  # (P,)
    flat_scores: np.ndarray  # (P,)
    crossings: np.ndarray  # (P, k+1)
    bend_crossings: np.ndarray  # (Q, 3) t toward a bend pair's two rows, then their midpoint

    @classmethod
    def unknown(cls, rows: np.ndarray, classes: np.ndarray, n_bends: int) -> "Boundary":
        shapes = len(rows), len(rows), rows[:, 1:].shape, (n_bends, 3)
        scores, flat, crossings, bend = (np.full(shape, np.nan) for shape in shapes)
        return cls(rows, classes, scores, flat, crossings, bend)

    @classmethod
    def of_no_sets(cls, n_neighbors: int) -> "Boundary":
        return cls.unknown(np.empty((0, n_neighbors + 2), int), np.empty((2, 0), int), 0)

    @property
    def bend(self) -> float:
        """A hyperplane crosses the middle segment at the harmonic mean of the outer two."""
        first, second, middle = self.bend_crossings.T
        flat = 2 * first * second / np.maximum(first + second, np.finfo(float).tiny)
        return mean_of(np.abs(middle - flat))


class BoundaryMeter:
    """Measures fixed sets again and again."""

    def __init__(self, engine: Engine, data: Dataset, sets: LocalSets) -> None:
        self.engine, self.data, self.sets = engine, data, sets
        self._classes = sets.classes[1]
        self.fixed_weights = engine.classifier.space.fixed_weights or ()
        groups = np.column_stack([sets.anchors, sets.neighbors])
        self._tables = Tables(engine, groups, data.take, data.is_sparse)
        self._grams: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._rows = data.source_rows[groups]

    def unknown(self) -> Boundary:
        return Boundary.unknown(self._rows, self.sets.classes, len(self.sets.bend_pairs))

    def measure(self, advance: Advance = unwatched) -> Boundary:
        result = self.unknown()

        def fill_in(block: Block, table: Sequence[Any]) -> None:
            weight = len(block.local) / len(result.scores)
            self._search(block, table, result, scaled(advance, weight))
            gram, flat_scores = self._gram(block, table)
            n_features = self._count_features(table)
            scores = spectrum.gram_scores(gram, result.crossings[block.groups], n_features)
            result.scores[block.groups] = scores
            result.flat_scores[block.groups] = np.where(np.isnan(scores), np.nan, flat_scores)

        self._tables.map(fill_in)
        return result

    def _search(
        self, block: Block, table: Sequence[Any], result: Boundary, advance: Advance
    ) -> None:
        a, b, classes = block.local[:, 0], block.local[:, 1:], self._classes[block.groups]
        pairs = self.sets.bend_pairs[block.groups]
        logits, middle_logits = self._ends_and_middles(
            block, table, triples := _triples(block, pairs)
        )
        if not np.isfinite(logits).all():
            raise DivergedError
        straddles = is_inside(logits, b, classes[:, None]) & ~is_inside(logits, a, classes)[:, None]
        valid = straddles.all(axis=1)

        # Bend takes its pairs from invalid sets too, so that wrong labels do not silence it.
        in_set, columns = np.arange(len(pairs))[:, None], pairs[:, 1:]
        wanted = np.repeat(valid[:, None], b.shape[1], axis=1)
        bends = straddles[in_set, columns].all(axis=1)
        wanted[in_set[bends], columns[bends]] = True
        is_in = is_inside(middle_logits, in_set[:, 0], classes[: len(pairs)])
        middles = np.flatnonzero(bends & is_in)

        sets, ends = np.nonzero(wanted)[0], b[wanted]
        rows = np.concatenate([np.column_stack([a[sets], ends, ends]), triples[middles]])
        goals = classes[np.concatenate([sets, middles])]
        at_middles = deciding(middle_logits, middles, classes[middles])
        at_ends = np.concatenate([deciding(logits, ends, classes[sets]), at_middles])
        segments = Segments(rows, goals, deciding(logits, rows[:, 0], goals), at_ends)
        found = self.engine.search(table, segments, advance)
        if np.isnan(found).any():
            raise DivergedError

        t = np.full(b.shape, np.nan)
        t[wanted] = found[: len(ends)]
        result.crossings[block.groups][valid] = t[valid]
        result.bend_crossings[block.groups][:, :2] = t[in_set, columns]
        result.bend_crossings[block.groups][middles, 2] = found[len(ends) :]

    def _ends_and_middles(
        self, block: Block, table: Sequence[Any], triples: np.ndarray
    ) -> list[np.ndarray]:
        """The logits at the table's rows and at the bend pairs' midpoints, in one pass."""
        n = len(block.rows)
        rows = np.r_[np.arange(n).repeat(3).reshape(n, 3), triples]
        weights = np.repeat([[1, 0, 0], [0, 0.5, 0.5]], [n, len(triples)], axis=0)
        return np.split(self.engine.mixed_logits(table, rows, weights), [n])

    def _count_features(self, table: Sequence[Any]) -> int:
        coordinates = table[: self.engine.classifier.space.n_coordinates]
        return sum(math.prod(leaf.shape[1:]) for leaf in coordinates)

    def _gram(self, block: Block, table: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """G and the flat reference, computed once unless training moves the space."""
        space, key = self.engine.classifier.space, (block.groups.start, block.groups.stop)
        if key not in self._grams or space.fixed_weights is None:
            leaves = [to_numpy(leaf) for leaf in table[: space.n_coordinates]]
            gram = spectrum.gram_matrices(leaves, block.local[:, 0], block.local[:, 1:])
            # With equal t, centring removes the anchor, so sets that share b share the reference.
            _, first, same = np.unique(block.local[:, 1], return_index=True, return_inverse=True)
            ones = np.ones((len(first), gram.shape[1]))
            flat = spectrum.gram_scores(gram[first], ones, self._count_features(table))
            self._grams[key] = gram, flat[same]
        return self._grams[key]


def _triples(block: Block, pairs: np.ndarray) -> np.ndarray:
    """The table rows of the anchor and the two ends of the block's bend pairs."""
    columns = np.column_stack([np.zeros(len(pairs), int), 1 + pairs[:, 1:]])
    return np.take_along_axis(block.local[: len(pairs)], columns, axis=1)
