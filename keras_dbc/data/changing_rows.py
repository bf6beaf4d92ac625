"""Tells whether a stream gives other rows in its second epoch, as one that augments them does."""

from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import scan
from keras_dbc.data.watch import BatchWatch, Viewer
from keras_dbc.utils.aliases import Nested

_FOLLOWED_ROWS = 256
_MOST_MISSING = 0.3  # A dropped remainder loses a few rows, and a random flip changes half.


class ChangingRows:
    """Make it before the first epoch. It looks for that epoch's first rows in the second."""

    def __init__(self, watch: BatchWatch) -> None:
        self._watch = watch
        self._viewer = Viewer(self._view)
        self._missing: set[int] = set()
        self._n_followed = 0
        self._row_shapes: set[tuple[tuple[int, ...], ...]] = set()
        self._is_second_epoch = False
        self._has_second_batch = False
        watch.viewers.append(self._viewer)

    def _view(self, batch: Nested) -> None:
        if not self._is_second_epoch and len(self._missing) >= _FOLLOWED_ROWS:
            return
        if self._has_second_batch and not self._are_missing:
            return
        _, columns = split_inputs(batch[0])
        self._row_shapes.add(tuple(column.shape[1:] for column in columns))
        hashes, _ = scan(columns, as_fed=True)
        if self._is_second_epoch:
            self._has_second_batch = True
            self._missing.difference_update(hashes.tolist())
        else:
            self._missing.update(hashes.tolist())
            self._n_followed = len(self._missing)

    @property
    def _are_missing(self) -> bool:
        return len(self._missing) > _MOST_MISSING * self._n_followed

    def begin_second_epoch(self) -> None:
        self._is_second_epoch = True

    @property
    def have_changed(self) -> bool:
        """After the second epoch. Rows that are padded anew in each batch cannot be told."""
        return self._has_second_batch and self._are_missing and len(self._row_shapes) == 1

    def close(self) -> None:
        if self._viewer in self._watch.viewers:
            self._watch.viewers.remove(self._viewer)
