"""What every task provides."""

import abc
import math
from typing import NamedTuple

import numpy as np


class Predictions(NamedTuple):
    """One output's, for n rows.

    Attributes:
        y, outputs: As `fit` takes them and as `predict` gives them.
        weights: (n,), or one for each position. Zero marks what the loss passes over.
    """

    y: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray


class Evidence(NamedTuple):
    """What bears on n rows' labels, besides the held-out predictions.

    Attributes:
        duplicates: (n,) equal for rows with the same inputs.
        own_outputs: Those of the user's model, if it may not have trained on these rows either.
        referee: (n, decisions, choices) the referee's held-out probabilities.
    """

    duplicates: np.ndarray
    own_outputs: np.ndarray | None = None
    referee: np.ndarray | None = None


class Suspects(NamedTuple):
    """An entry for each label that was judged.

    Attributes:
        rows: Indices in the `Predictions`.
        scores: Over zero, the label is more likely wrong than right.
        n_wrong: A low, the likeliest and a high count, or None if the ranking tells nothing.
        coverage: The share of all the rows that was judged.
        tags, positions: Which part of its row's label each entry is of, where there are several.
    """

    rows: np.ndarray
    scores: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    n_wrong: tuple[int, int, int] | None
    tags: np.ndarray | None = None
    positions: np.ndarray | None = None
    coverage: float = 1.0

    @property
    def n_wrong_in_all(self) -> tuple[int, int, int] | None:
        """`n_wrong`, for the rows that were not judged too."""
        if self.n_wrong is None:
            return None
        low, likeliest, high = (round(count / self.coverage) for count in self.n_wrong)
        return low, likeliest, high


class Task(abc.ABC):
    """A row's `label` is one integer: its class, or else a digest of its target.

    A task with a boundary has *decisions*, each among some classes. Classes are numbered through
    all the decisions, so with two in each, decision d has the classes 2d and 2d + 1.

    For folds, a task needs only `constant` and `suspects`. With a boundary or risk it needs
    `targets` too. The other defaults suit decisions between two classes, and `Classes` shows what
    to override for more.

    Attributes:
        has_boundary: Whether DBC can be measured.
        has_risk: Whether stand-ins can be labelled, and so risk measured.
        has_one_class: Whether each row has exactly one, which is then its label. A softmax is then
            allowed, and a class too rare to hold out stays in every fold's training rows.
        output: The output to read if the user names none, and the model has several.
    """

    has_boundary = False
    has_risk = False
    has_one_class = False
    output: int | None = None

    def require_known(self) -> None:  # noqa: B027 (most are)
        """Raise `TargetsError` if the targets are opaque."""

    def fits_output(self, output_shape: tuple[int, ...], label_width: int) -> bool:
        """Whether a row's output can be a prediction of so many values of `y`."""
        return True

    # The rows

    def members(self, labels: np.ndarray, order: np.ndarray) -> dict[int, np.ndarray]:
        """The rows of `order` in each class. A decision that all rows answer alike has none."""
        members: dict[int, np.ndarray] = {}
        for decision, answers in enumerate(self.targets(labels[order]).T):
            if 0 < answers.sum() < len(answers):
                members |= {2 * decision + side: order[answers == side] for side in (0, 1)}
        return members

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """(n, decisions) the right answers."""
        return np.empty((len(labels), 0), np.int64)

    def label_groups(self, labels: np.ndarray) -> np.ndarray:
        """Equal for rows that may be duplicates of each other."""
        return np.zeros_like(labels)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Folds get equal shares of each."""
        return np.zeros_like(labels)

    def shuffled(
        self, members: dict[int, np.ndarray], order: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """`order`, such that its first rows make a good sample."""
        return rng.permutation(order)

    def sample(self, labels: np.ndarray, n_rows: int, class_rows: int) -> np.ndarray:
        """The indices of so many of the `shuffled` rows."""
        return np.arange(min(n_rows, len(labels)))

    def represented(
        self, labels: np.ndarray, weights: np.ndarray, sample: np.ndarray, order: np.ndarray
    ) -> np.ndarray:
        """The weight of all the rows of `order` that each row of a sample stands for."""
        return weights[sample]

    # The decisions

    def rivals(self, classes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """A class across the boundary from each of `classes`. `drawn` is any other one."""
        return classes ^ 1

    def n_class_pairs(self, n_classes: int) -> int:
        """Ordered ones, with a boundary between them."""
        return n_classes

    def decisions(self, output_shape: tuple[int, ...]) -> tuple[int, int]:
        """How many a row's output makes, and how many classes each has."""
        return math.prod(output_shape), 2

    def cut_off(self, threshold: float | None) -> float:
        """The logit or number above which a decision between two classes is for the second."""
        return 0.0

    def class_names(self, given: object, n_classes: int) -> list[str] | None:
        return None

    # Held-out predictions

    @abc.abstractmethod
    def constant(self, predictions: Predictions) -> np.ndarray | None:
        """The best output for all rows, if it is known. It broadcasts to the shape of `outputs`."""

    def accuracy(self, predictions: Predictions, threshold: float | None) -> float:
        return math.nan

    @abc.abstractmethod
    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        """Score each label by how much it is disputed by models that did not train on its row."""
