"""The rows that the folds train on, as arrays, and which of them are in each of `fit`'s batches."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_dbc.backends.copies import Batch, Widths
from keras_dbc.folds.batches import BatchLog, Shapes, row_hashes
from keras_dbc.folds.rows import OTHER_ROWS_EACH_PASS, Rows
from keras_dbc.models.features import Features
from keras_dbc.models.fixed_part import TrainedPart
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.convert import concatenate_padded
from keras_dbc.utils.errors import NoFoldsError

_BUCKETED = 0.95  # of the rows. A few may end in a true zero, and so look shorter.


class Table:
    """A row's id is its number among the `rows`. Rows that a stream shows later come after those.

    Args:
        features, trained: With a `trained` part, the table has its inputs, and not the model's.
        rows: Those that are split.
        first: The first epoch's batches.
        n_spare: How many later rows it has room for.

    Attributes:
        leaves: The inputs, the targets and any weights.
        n_inputs: How many of them are inputs.
        n_rows: In use.
    """

    def __init__(
        self,
        features: Features,
        trained: TrainedPart | None,
        rows: Rows,
        first: BatchLog,
        n_spare: int = 0,
    ) -> None:
        self._features = features
        self._trained = trained
        self._rows = rows
        self._dtypes = first.dtypes
        self._targets = keras.tree.flatten(rows.targets)
        self._n_fed = len(rows.fed)
        width = sum(column.width for column in rows.fed)
        hashes = in_steps(lambda part: row_hashes(self._as_fed(part)), len(rows), width)
        self._hashes = np.concatenate(list(hashes))
        self._times_seen = np.zeros(len(rows), int)  # by the first of equal rows
        self._index()
        self._shapes: set[Shapes] = set()
        self._is_bucketed: bool | None = None  # as the first epoch shows
        self.n_rows = len(rows)
        leaves = self._as_fed(slice(None)) if trained is None else self._of_features(trained)
        self.n_inputs = len(leaves) - len(self._targets)
        self.leaves = leaves
        if n_spare:
            self.leaves = [np.concatenate([leaf, leaf[:1].repeat(n_spare, 0)]) for leaf in leaves]

    def _index(self) -> None:
        self._by_hash = np.argsort(self._hashes, kind="stable")
        self._sorted = self._hashes[self._by_hash]

    def _as_fed(self, rows: slice | np.ndarray) -> list[np.ndarray]:
        inputs = [column.take(rows) for column in self._rows.fed]
        leaves = zip([*inputs, *(leaf[rows] for leaf in self._targets)], self._dtypes, strict=True)
        return [leaf.astype(dtype, copy=False) for leaf, dtype in leaves]

    def _of_features(self, trained: TrainedPart) -> list[np.ndarray]:
        """Of equal rows, only the first has its features computed."""
        rows = self._rows
        inputs = self._features.inputs_of(trained, rows.originals)
        unused = np.flatnonzero(~rows.is_used)
        if len(unused):  # The data may lack them, and they still reach batch normalisation.
            inputs = [leaf.copy() for leaf in inputs]
            own = self._run(self._as_fed(unused))
            for leaf, values in zip(inputs, own, strict=False):
                leaf[unused] = values
        dtypes = self._dtypes[self._n_fed :]
        targets = [leaf.astype(dtype) for leaf, dtype in zip(self._targets, dtypes, strict=True)]
        return [*self._features.caller.as_in_fit(inputs), *targets]

    def _run(self, fed: Sequence[np.ndarray]) -> list[np.ndarray]:
        """These rows, as the table holds them."""
        if self._trained is None:
            return list(fed)
        inputs = self._features.run_up_to(
            self._trained,
            np.arange(len(fed[0])),
            lambda rows: [leaf[rows] for leaf in fed[: self._n_fed]],
        )
        return [*inputs, *fed[self._n_fed :]]

    def add_new(self, log: BatchLog) -> bool:
        """Take in the rows that it lacks, and return whether `leaves` have changed.

        Only a stream that gives other rows on each pass has more than there is room for.
        """
        has_grown = self._widen(log)
        has_new_rows = self._add_rows(log)
        if self._is_bucketed is None:
            self._is_bucketed = self._has_buckets(log)
        return has_grown or has_new_rows

    def _add_rows(self, log: BatchLog) -> bool:
        is_new = self._sorted[self._first_index(log.hashes)] != log.hashes
        if not is_new.any():
            return False
        hashes, first = np.unique(log.hashes[is_new], return_index=True)
        end = self.n_rows + len(hashes)
        if end > len(self.leaves[0]):
            raise NoFoldsError(OTHER_ROWS_EACH_PASS)
        new = self._run([leaf[np.flatnonzero(is_new)[first]] for leaf in log.leaves])
        for leaf, values in zip(self.leaves, new, strict=True):
            leaf[self.n_rows : end] = concatenate_padded([leaf[:0], values])
        self._hashes = np.concatenate([self._hashes, hashes])
        self._times_seen = np.concatenate([self._times_seen, np.zeros(len(hashes), int)])
        self._index()
        self.n_rows = end
        return True

    def _widen(self, log: BatchLog) -> bool:
        """Pad the rows to the longest batch."""
        self._shapes.update(log.shapes)
        if self._trained is not None:
            if len(self._shapes) > 1:
                raise NoFoldsError("the batches' length varies behind a frozen backbone. Fix it")
            return False
        before = [leaf.shape for leaf in self.leaves]
        for index, shapes in enumerate(zip(*self._shapes, strict=True)):
            leaf = self.leaves[index]
            if max(shapes) > leaf.shape[1:]:
                wider = np.zeros((0, *max(shapes)), leaf.dtype)
                self.leaves[index] = concatenate_padded([leaf, wider])
        return before != [leaf.shape for leaf in self.leaves]

    def _first_index(self, hashes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._sorted, hashes).clip(max=len(self._sorted) - 1)

    def ids_in(self, log: BatchLog, is_peek: bool = False) -> np.ndarray:
        """Equal rows cannot be told apart, so they take turns, unless this is only a peek."""
        starts = self._first_index(log.hashes)
        counts = np.searchsorted(self._sorted, log.hashes, "right") - starts
        first_ids = self._by_hash[starts]
        if is_peek or counts.max(initial=1) == 1:
            return first_ids
        order = np.argsort(starts, kind="stable")
        turns = np.empty(len(order), int)
        turns[order] = np.arange(len(order)) - np.searchsorted(starts[order], starts[order])
        turns += self._times_seen[first_ids]
        np.add.at(self._times_seen, first_ids, 1)
        return self._by_hash[starts + turns % counts]

    def widths_of(self, shapes: Shapes) -> Widths:
        if self._trained is not None:
            return (0,) * len(self.leaves)
        pairs = zip(shapes, self.leaves, strict=True)
        return tuple(0 if shape == leaf.shape[1:] else shape[0] for shape, leaf in pairs)

    @property
    def pads_targets(self) -> bool:
        return len({shapes[self._n_fed :] for shapes in self._shapes}) > 1

    def in_batches(self, ids: np.ndarray, size: int) -> list[Batch]:
        """Each has the shortest of `fit`'s lengths that holds its rows.

        If `fit`'s batches each have rows of one length, so do these, and none is padded.
        """
        whole = (0,) * len(self.leaves)
        if len(self._shapes) == 1:
            return [Batch(ids[at : at + size], whole) for at in range(0, len(ids), size)]
        holds = self._holding(ids)
        buckets = holds.argmax(axis=1) if self._is_bucketed else np.zeros(len(ids), int)
        candidates = self._candidates()
        batches = []
        for bucket in np.unique(buckets):
            members = np.flatnonzero(buckets == bucket)
            for part in np.split(members, np.arange(size, len(members), size)):
                batches.append(Batch(ids[part], candidates[holds[part].all(axis=0).argmax()]))
        return batches

    def _candidates(self) -> list[Widths]:
        """Those of `fit`'s batches from short to long, and last the table's own."""
        by_size = sorted(self._shapes, key=lambda shapes: (sum(map(math.prod, shapes)), shapes))
        return [*map(self.widths_of, by_size), (0,) * len(self.leaves)]

    def _holding(self, ids: np.ndarray) -> np.ndarray:
        """(n, candidates) whether each holds the row."""
        widths = np.array(self._candidates())
        holds = np.ones((len(ids), len(widths)), bool)
        for leaf, own in zip(self.leaves, widths.T, strict=True):
            if own.any():
                holds &= (own == 0) | (_lengths(leaf[ids])[:, None] <= own)
        return holds

    def _has_buckets(self, log: BatchLog) -> bool:
        """Whether its rows came in the shortest batches that hold them."""
        if len(self._shapes) == 1:
            return False
        candidates = self._candidates()
        taken = [candidates.index(self.widths_of(shapes)) for shapes in log.shapes]
        shortest = self._holding(self.ids_in(log, is_peek=True)).argmax(axis=1)
        return bool(np.mean(shortest == np.repeat(taken, log.sizes)) >= _BUCKETED)


def _lengths(rows: np.ndarray) -> np.ndarray:
    """Without their padding."""
    is_filled = rows.astype(bool).reshape(*rows.shape[:2], -1).any(axis=2)
    return (is_filled * np.arange(1, rows.shape[1] + 1)).max(axis=1, initial=0)
