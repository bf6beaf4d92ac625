"""`HeldOut`, the one kind of evidence."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from keras_dbc.tasks import Predictions, Task
from keras_dbc.utils.sorting import numbered_as_they_occur

Scores = dict[str, Any]
"""By Keras's key: a float, or an array for a metric that has a value for each class."""


class Output(NamedTuple):
    """One of the model's. The weights are those of a reported figure."""

    task: Task
    predictions: Predictions


class Metrics(Protocol):
    """The model's compiled loss and metrics, on any of the predictions, by their indices."""

    def as_reported(self, which: np.ndarray) -> Scores:
        """As `evaluate` gives them."""

    def in_batches(self) -> Scores:
        """Likewise, of the batches in which they were first scored. Empty if those are lost."""

    def plain(self, which: np.ndarray) -> Scores:
        """With no penalty, and with all the rows counted alike."""

    def training_loss(self, which: np.ndarray) -> float:
        """With no penalty, and with the rows weighted as in training."""

    def of_constants(self, constants: Sequence[np.ndarray]) -> "Metrics":
        """The same, had each output been this for every row."""

    def mode(self, key: str) -> str | None:
        """Either "min" or "max", if it is known which is better."""


class RowFacts(NamedTuple):
    """Each is (n,), with an entry for each prediction.

    Attributes:
        ids: Its row's number in the user's data. Folds may predict a row twice.
        ranks: In an order of the rows that depends on their content alone.
        groups: Rows of one group are not independent.
        duplicates: Equal for rows with the same inputs.
    """

    ids: np.ndarray
    ranks: np.ndarray
    groups: np.ndarray
    duplicates: np.ndarray

    def take(self, which: np.ndarray) -> "RowFacts":
        return RowFacts(*(field[which] for field in self))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """n predictions, with their targets, weights, groups and ids.

    Attributes:
        source: `FOLDS` or `VALIDATION`.
        identity: Equal for the same rows, in any order.
        n_rows: In the data.
        share: Of all the predictions. It is below 1 where they would not all fit in memory.
        outputs: There are none if the model's own step did not show them.
        chosen: The only one or the user's choice, unless its targets are opaque.
        row_weights: (n,) how much each row counts in training, or None if all count alike.
        is_weighted: Whether reported figures have sample weights. They never have class weights.
        scores: Of all the predictions, as they were logged.
        n_models: That made them.
        notes: Sentences on what the figures assume.
    """

    source: str
    identity: str
    n_rows: int
    share: float
    rows: RowFacts
    outputs: list[Output]
    chosen: Output | None
    row_weights: np.ndarray | None
    is_weighted: bool
    metrics: Metrics
    scores: Scores
    n_models: int = 1
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows.ids)

    @functools.cached_property
    def by_group(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices, group by group, and each group's size. Any order of rows gives the same."""
        by_content = np.argsort(self.rows.ranks, kind="stable")
        groups = numbered_as_they_occur(self.rows.groups[by_content])
        return by_content[np.argsort(groups, kind="stable")], np.bincount(groups)

    def constants(self) -> list[np.ndarray] | None:
        """The best constant for each output, if that is known of them all."""
        found = [task.constant(predictions) for task, predictions in self.outputs]
        known = [constant for constant in found if constant is not None]
        return known if found and len(known) == len(found) else None
