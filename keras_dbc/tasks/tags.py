"""Any number of tags for each row. Each tag is a decision: without it, or with it."""

import numpy as np

from keras_dbc.tasks.base import Evidence, Predictions, Suspects
from keras_dbc.tasks.choices import Choices, ChoiceTask
from keras_dbc.utils import checks


class Tags(ChoiceTask):
    """`table` has a line of zeros and ones for each of the sorted `labels`."""

    has_boundary = True
    has_risk = True

    def __init__(self, labels: np.ndarray, table: np.ndarray, takes_logits: bool | None) -> None:
        super().__init__(takes_logits)
        self._known_labels = labels
        self._table = table

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return self._table[np.searchsorted(self._known_labels, labels)].astype(np.int64)

    def label_groups(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Each row's rarest tag."""
        present = self.targets(labels)
        rarity = present / np.maximum(present.sum(axis=0), 1)
        return np.where(present.any(axis=1), rarity.argmax(axis=1), -1)

    def class_names(self, given: object, n_classes: int) -> list[str] | None:
        n_tags = n_classes // 2
        tags = checks.names("class_names", given, n_tags)
        tags = tags or [f"tag {index}" for index in range(n_tags)]
        return [name for tag in tags for name in (f"not {tag}", tag)]

    def _by_decision(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.reshape(len(outputs), -1, 1)

    def _shares(self, choices: Choices) -> np.ndarray:
        present = (choices.labels * choices.weights).sum(axis=0) / choices.weights.sum(axis=0)
        return np.column_stack([1 - present, present])

    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        """Each row's most suspect tag. The counts are of all the tags."""
        choices = self.choices(predictions)
        labels = choices.labels
        by_tag = self._judge_decisions(choices, evidence)
        scores = np.column_stack([found.scores for found in by_tag])
        counts = [found.n_wrong for found in by_tag if found.n_wrong]
        low, likeliest, high = np.reshape(counts, (-1, 3)).sum(axis=0).astype(int).tolist()
        rows = np.arange(len(labels))
        tags = scores.argmax(axis=1)
        given = labels[rows, tags]
        n_wrong = (low, likeliest, high) if counts else None
        return Suspects(rows, scores[rows, tags], given, 1 - given, n_wrong, tags=tags)
