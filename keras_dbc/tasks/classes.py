"""One class for each row."""

import math

import numpy as np

from keras_dbc.tasks.base import Evidence, Predictions, Suspects
from keras_dbc.tasks.choices import ChoiceTask
from keras_dbc.utils import checks
from keras_dbc.utils.sorting import stable_order


class Classes(ChoiceTask):
    has_boundary = True
    has_risk = True
    has_one_class = True

    def members(self, labels: np.ndarray, order: np.ndarray) -> dict[int, np.ndarray]:
        classes, starts = np.unique(labels[order], return_index=True)
        return dict(zip(classes.tolist(), np.split(order, starts[1:]), strict=False))

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, None]

    def label_groups(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def shuffled(
        self, members: dict[int, np.ndarray], order: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The classes take turns for as long as each lasts."""
        turns = np.concatenate([rng.permutation(len(rows)) for rows in members.values()])
        return order[stable_order(turns + rng.random(len(turns)))]

    def sample(self, labels: np.ndarray, n_rows: int, class_rows: int) -> np.ndarray:
        """Where classes are too many for `class_rows` of each, some are left out."""
        classes, first, sizes = np.unique(labels, return_index=True, return_counts=True)
        by_turn = np.argsort(first)
        n_classes = 1 + np.searchsorted(np.cumsum(sizes[by_turn].clip(max=class_rows)), n_rows)
        return np.flatnonzero(np.isin(labels, classes[by_turn[:n_classes]]))[:n_rows]

    def represented(
        self, labels: np.ndarray, weights: np.ndarray, sample: np.ndarray, order: np.ndarray
    ) -> np.ndarray:
        totals = np.bincount(labels[order], weights[order])
        sampled = np.bincount(labels[sample], weights[sample])
        return weights[sample] * totals[labels[sample]] / sampled[labels[sample]]

    def rivals(self, classes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        return drawn

    def n_class_pairs(self, n_classes: int) -> int:
        return n_classes * (n_classes - 1)

    def decisions(self, output_shape: tuple[int, ...]) -> tuple[int, int]:
        return 1, max(2, math.prod(output_shape))

    def class_names(self, given: object, n_classes: int) -> list[str] | None:
        return checks.names("class_names", given, n_classes)

    def _by_decision(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.reshape(len(outputs), 1, -1)

    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        choices = self.choices(predictions)
        (found,) = self._judge_decisions(choices, evidence)
        labels = choices.labels[:, 0]
        rows = np.arange(len(labels))
        return Suspects(rows, found.scores, labels, found.suggested, found.n_wrong)
