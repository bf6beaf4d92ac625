"""Crossings, scores and bend of the local sets, for a model's current weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.boundary import picture as plane
from keras_dbc.boundary import sets as probes
from keras_dbc.boundary import spectrum
from keras_dbc.classifier.space import count_features
from keras_dbc.data import Dataset
from keras_dbc.data.columns import to_numpy
from keras_dbc.engine.engine import Engine, Segments, predicted
from keras_dbc.engine.tables import Block, Tables
from keras_dbc.measurement.results import mean_of
from keras_dbc.utils.progress import scaled


class DivergedError(ArithmeticError):
    def __init__(self) -> None:
        super().__init__("the model's outputs are NaN or infinite: its weights may have diverged")


@dataclass
class Boundary:
    """One measurement of the sets. NaN marks what is undefined."""

    scores: np.ndarray  # (P,)
    flat_scores: np.ndarray  # (P,)
    crossings: np.ndarray  # (P, k+1)
    bend_crossings: np.ndarray  # (Q, 3) t toward a bend pair's two rows, then their midpoint
    picture: plane.Picture | None = None

    @classmethod
    def unknown(cls, sets: probes.LocalSets) -> "Boundary":
        n_sets = len(sets.anchors)
        shapes = (n_sets, n_sets, sets.neighbors.shape, (len(sets.bend_pairs), 3))
        scores, flat, crossings, bend = (np.full(shape, np.nan) for shape in shapes)
        return cls(scores, flat, crossings, bend)

    @property
    def bend(self) -> float:
        """A hyperplane crosses the middle segment at the harmonic mean of the outer two."""
        first, second, middle = self.bend_crossings.T
        return mean_of(np.abs(middle - 2 * first * second / (first + second + 1e-300)))


def most_segments(sets: probes.LocalSets) -> int:
    return sets.neighbors.size + len(sets.bend_pairs)


class LocalMeter:
    """Measures fixed sets again and again. `pictures` adds a `plane.Picture` to each result."""

    def __init__(
        self, engine: Engine, data: Dataset, sets: probes.LocalSets, pictures: bool = False
    ) -> None:
        self._engine, self._sets = engine, sets
        self._classes = data.labels[sets.neighbors[:, 0]]
        groups = np.column_stack([sets.anchors, sets.neighbors])
        self._tables = Tables(engine, groups, data.take)
        self._grams: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._painter = plane.Painter(engine, len(data.order)) if pictures else None

    def measure(self, advance: Callable[[float], None] = lambda share: None) -> Boundary:
        result = Boundary.unknown(self._sets)
        for block, table in self._tables:
            weight = len(block.local) / len(result.scores)
            self._search(block, table, result, scaled(advance, weight))
            gram, flat_scores = self._gram(block, table)
            n_features = count_features(self._engine.classifier.space, table)
            scores = spectrum.gram_scores(gram, result.crossings[block.groups], n_features)
            result.scores[block.groups] = scores
            result.flat_scores[block.groups] = np.where(np.isnan(scores), np.nan, flat_scores)
            if self._painter and block.groups.start == 0:
                pairs = self._sets.bend_pairs[: len(block.local)]
                triples = _triples(block, pairs)
                result.picture = self._painter.paint(table, triples, result.bend_crossings)
        return result

    def _search(
        self, block: Block, table: Sequence[Any], result: Boundary, advance: Callable[[float], None]
    ) -> None:
        a, b, classes = block.local[:, 0], block.local[:, 1:], self._classes[block.groups]
        logits = self._engine.logits(table, len(block.rows))
        if not np.isfinite(logits).all():
            raise DivergedError
        labels = predicted(logits)
        straddles = (labels[b] == classes[:, None]) & (labels[a] != classes)[:, None]
        valid = straddles.all(axis=1)

        # Bend takes its pairs from invalid sets too, so that wrong labels do not silence it.
        pairs = self._sets.bend_pairs[block.groups]
        in_set, columns = np.arange(len(pairs))[:, None], pairs[:, 1:]
        wanted = np.repeat(valid[:, None], b.shape[1], axis=1)
        bends = straddles[in_set, columns].all(axis=1)
        wanted[in_set[bends], columns[bends]] = True
        triples = _triples(block, pairs)[bends]
        halves = np.tile([0, 0.5, 0.5], (len(triples), 1))
        middle_logits = self._engine.mixed_logits(table, triples, halves)
        inside = predicted(middle_logits) == classes[: len(pairs)][bends]
        middles = np.flatnonzero(bends)[inside]

        sets, ends = np.nonzero(wanted)[0], b[wanted]
        rows = np.concatenate([np.column_stack([a[sets], ends, ends]), triples[inside]])
        segments = Segments(
            rows,
            classes[np.concatenate([sets, middles])],
            logits[rows[:, 0]],
            np.concatenate([logits[ends], middle_logits[inside]]),
        )
        found = self._engine.search(table, segments, advance)
        if np.isnan(found).any():
            raise DivergedError

        t = np.full(b.shape, np.nan)
        t[wanted] = found[: len(ends)]
        result.crossings[block.groups][valid] = t[valid]
        result.bend_crossings[block.groups][:, :2] = t[in_set, columns]
        result.bend_crossings[block.groups][middles, 2] = found[len(ends) :]

    def _gram(self, block: Block, table: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """G and the flat reference, computed once unless training moves the space."""
        space, key = self._engine.classifier.space, block.groups.start
        if key not in self._grams or not space.frozen:
            leaves = [to_numpy(leaf) for leaf in table[: space.n_coordinates]]
            gram = probes.gram_matrices(leaves, block.local[:, 0], block.local[:, 1:])
            # With equal t, centring removes the anchor, so sets that share b share the reference.
            _, first, same = np.unique(block.local[:, 1], return_index=True, return_inverse=True)
            ones = np.ones((len(first), gram.shape[1]))
            flat = spectrum.gram_scores(gram[first], ones, count_features(space, table))
            self._grams[key] = gram, flat[same]
        return self._grams[key]


def _triples(block: Block, pairs: np.ndarray) -> np.ndarray:
    """The table rows of the anchor and the two ends of the block's bend pairs."""
    columns = np.column_stack([np.zeros(len(pairs), int), 1 + pairs[:, 1:]])
    return np.take_along_axis(block.local[: len(pairs)], columns, axis=1)
