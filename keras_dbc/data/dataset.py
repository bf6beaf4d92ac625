"""Labelled rows, in an order that depends on their content alone."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from keras_dbc.data.columns import Column
from keras_dbc.data.hashing import Identity, flatten, scan, with_labels
from keras_dbc.tasks import Task
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.sorting import stable_order

_SMALLEST_IMAGE = 8  # An image has at least this many pixels along each side.


class RowLabels(NamedTuple):
    """What is known of N rows besides their inputs.

    Attributes:
        labels: (N,) as `LabelReader` gives them.
        counts: (N,) how often each row occurs in training, or 0 if it is left out.
        weights: (N,) its weight in the loss, summed over all those times.
        ids: (N,) its number in what the user passed, or in the first pass over a stream. Held-out
            predictions and results name a row by the same id.
        task: What the model predicts.
        label_width: The length of a one-hot label.
        groups: (N,) numbers from 0, if the user gave any.
    """

    labels: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    ids: np.ndarray
    task: Task
    label_width: int = 1
    groups: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs and labels. The inputs are read on demand and never copied whole.

    Attributes:
        structure: The nesting of the inputs: a list or dict of zeros, or a bare zero.
        columns: One per input array.
        order: The usable rows, by label and then by content. Repeats of a row are left out, so
            any shuffle or repetition of the same data gives the same sequence.
        counts, weights: (N,) for each row of `order`, as in `RowLabels`, with its repeats included.
        originals: (N,) the row of `order` that equals each row, or −1 for one that is left out.
        incomplete_rows: The usable rows that hold a NaN or an infinite value.
        identity, input_identity: Of the rows with their labels, and without.
        labels, ids, task, label_width, groups: As in `RowLabels`.
    """

    structure: Nested
    columns: Sequence[Column]
    order: np.ndarray
    originals: np.ndarray
    incomplete_rows: np.ndarray
    identity: Identity
    input_identity: Identity
    labels: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    ids: np.ndarray
    task: Task
    label_width: int
    groups: np.ndarray | None

    @classmethod
    def build(cls, structure: Nested, columns: Sequence[Column], facts: RowLabels) -> "Dataset":
        """Read the inputs once, in order to merge equal rows and to sort them."""
        input_hashes, positions = scan(columns)
        hashes = with_labels(input_hashes, facts.labels)
        usable = np.flatnonzero(facts.counts)
        distinct_hashes, first, inverse = np.unique(
            hashes[usable], return_index=True, return_inverse=True
        )
        distinct = usable[first]
        by_position = distinct[stable_order(positions[distinct])]

        counts = np.zeros(len(hashes), np.int64)
        counts[distinct] = np.bincount(inverse, facts.counts[usable])
        originals = np.full(len(hashes), -1)
        originals[usable] = distinct[inverse]
        return cls(
            structure=structure,
            columns=columns,
            order=by_position[np.argsort(facts.labels[by_position], kind="stable")],
            originals=originals,
            incomplete_rows=usable[~np.isfinite(positions[usable])],
            identity=Identity.of(distinct_hashes),
            input_identity=Identity.of(with_labels(input_hashes[distinct], 0)),
            labels=facts.labels,
            counts=counts,
            weights=np.bincount(distinct[inverse], facts.weights[usable], len(hashes)),
            ids=facts.ids,
            task=facts.task,
            label_width=facts.label_width,
            groups=facts.groups,
        )

    @property
    def fingerprint(self) -> str:
        return self.identity.fingerprint

    def with_inputs(self, rows: np.ndarray, leaves: list[np.ndarray]) -> "Dataset":
        """Some of the rows, with `leaves` in place of their inputs."""
        facts = RowLabels(
            labels=self.labels[rows],
            counts=self.counts[rows],
            weights=self.weights[rows],
            ids=self.ids[rows],
            task=self.task,
            label_width=self.label_width,
            groups=None if self.groups is None else self.groups[rows],
        )
        return Dataset.build([0] * len(leaves), [Column(leaf) for leaf in leaves], facts)

    def require_two_classes(self) -> None:
        if not len(self.order) or (self.task.has_boundary and len(self.members) < 2):
            found = "only one class" if len(self.order) else "no usable rows"
            raise ValueError(
                f"The data has {found}. A decision boundary lies between classes. "
                "Pass data with at least two classes or, for numbers, on both sides of `threshold`."
            )

    def require_numbers(self) -> None:
        """Refuse rows to which no segment can be drawn."""
        for column in self.columns:
            if column.is_text:
                raise ValueError(
                    f"{column.name} holds text, and points between rows need numbers. Encode it "
                    "with a layer such as TextVectorization or StringLookup, or before the model. "
                    "If a subclassed model does, have it join encoded inputs with a layer such as "
                    "Concatenate, not with a bare op."
                )
        if len(self.incomplete_rows):
            raise ValueError(
                f"Row {self.ids[self.incomplete_rows].min()} of x holds a NaN or infinite "
                "value, so no segment can be drawn to it. Impute or drop such values."
            )

    @property
    def holds_only_numbers(self) -> bool:
        return len(self.incomplete_rows) == 0 and not self.has_text

    @property
    def has_text(self) -> bool:
        return any(column.is_text for column in self.columns)

    @functools.cached_property
    def members(self) -> dict[int, np.ndarray]:
        """The rows of `order` in each class."""
        return self.task.members(self.labels, self.order)

    @functools.cached_property
    def label_groups(self) -> np.ndarray:
        """(N,) equal for rows that may be duplicates of each other."""
        return self.task.label_groups(self.labels)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """(n, decisions) the right answers for these rows."""
        return self.task.targets(self.labels[rows])

    def represented(self, rows: np.ndarray) -> np.ndarray:
        """The weight of all the rows that each of a sample from `shuffled_by_turns` stands for."""
        return self.task.represented(self.labels, self.weights, rows, self.order)

    def shuffled_by_turns(self, rng: np.random.Generator) -> np.ndarray:
        """`order` shuffled, with any classes taking turns."""
        return self.task.shuffled(self.members, self.order, rng)

    def first_of(self, shuffled: np.ndarray, n_rows: int) -> np.ndarray:
        """A sample of `n_rows` from the rows that `shuffled_by_turns` gave."""
        indices = self.task.sample(self.labels[shuffled], n_rows, BUDGET.class_rows(n_rows))
        return shuffled[indices]

    @functools.cached_property
    def text_lengths(self) -> np.ndarray:
        """(N,) the characters in each row."""
        lengths_of = np.vectorize(len, otypes=[int])
        lengths = np.zeros(len(self.labels), int)
        for column in self.columns:
            if column.is_text:
                cells = column.take(slice(None)).reshape(len(column), -1)
                lengths += lengths_of(cells).sum(axis=1)
        return lengths

    @property
    def n_features(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def is_sparse(self) -> bool:
        return any(column.matrix is not None for column in self.columns)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, channels) if the one input looks like a channels-last image."""
        shape = self.columns[0].shape[1:]
        if len(self.columns) > 1:
            return None
        if len(shape) == 2 and shape[0] == shape[1]:
            shape = (*shape, 1)
        if len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) >= _SMALLEST_IMAGE:
            return shape[0], shape[1], shape[2]
        return None

    def take(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """These rows of each input."""
        return [column.take(rows) for column in self.columns]

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """These rows as one float64 matrix, with their inputs side by side."""
        return flatten(self.take(rows))

    def vectors(self, rows: np.ndarray) -> np.ndarray | sparse.csr_array:
        """`flat`, but sparse if the one input is."""
        matrix = self.columns[0].matrix if len(self.columns) == 1 else None
        return self.flat(rows) if matrix is None else matrix[rows].astype(np.float64)
