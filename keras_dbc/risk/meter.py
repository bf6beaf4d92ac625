"""Measures fixed stand-ins again and again."""

from dataclasses import replace

import numpy as np

from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.models.logits import Classifier
from keras_dbc.models.tables import Read, Tables
from keras_dbc.risk.accuracy import Yardstick, regret_of
from keras_dbc.risk.error import Risk, Sample, labelled, learned_error, score
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.risk.stand_ins.blend import SIZES
from keras_dbc.stopping.curves import MeasurementConfig


class RiskMeter:
    """
    Args:
        classifier, stand_ins: The model, and what it is measured on.
        risk_id: Equal where two meters have the same stand-ins and score them alike.
        input_rows: The row of the model's inputs behind each row that the stand-ins came from.
        read: Gives the model's features at `stand_ins.points`, if those are not its features.

    Attributes:
        rows: The training rows on which the training error is measured.
    """

    def __init__(
        self,
        classifier: Classifier,
        stand_ins: StandIns,
        risk_id: str,
        input_rows: np.ndarray,
        read: Read | None = None,
    ) -> None:
        self.engine = Engine(classifier, len(stand_ins.point_rows))
        self.stand_ins = stand_ins
        self.risk_id = risk_id
        data, rows = stand_ins.features, stand_ins.point_rows[len(stand_ins.rows) :]
        self.rows, self._at_rows = input_rows[rows], (data.targets(rows), data.represented(rows))
        points = np.arange(len(stand_ins.point_rows))[:, None]
        self._tables = Tables(self.engine, points, read or stand_ins.points, data.is_sparse)

    def measure(self) -> Risk:
        rows, stand_ins = self.samples()
        risk, made = score(rows, stand_ins), self.stand_ins
        answers = stand_ins.logits[: len(made.rows)].argmax(axis=2)
        weights = made.features.represented(made.rows)
        regret = regret_of(made.opinion, answers, weights) if made.opinion else np.nan
        return replace(risk, regret=regret, answers=answers)

    def samples(self) -> tuple[Sample, Sample]:
        """The training rows and the stand-ins, with the logits of the current weights."""
        parts = self._tables.map(lambda block, table: self.engine.logits(table, len(block.rows)))
        logits, n = np.concatenate(parts), len(self.stand_ins.rows)
        return Sample(logits[n:], *self._at_rows), labelled(self.stand_ins, logits[:n])

    @property
    def basis(self) -> MeasurementConfig:
        learned = learned_error(Sample(np.empty(0), *self._at_rows))
        return MeasurementConfig(
            self.risk_id, learned_error=learned, can_tell=not self.stand_ins.warning
        )

    def yardstick(self, features: Features) -> Yardstick:
        made, data, obstacle = self.stand_ins, self.stand_ins.features, None
        if made.opinion is None:
            obstacle = made.blind_because or f"the referee cannot judge {' and '.join(made.names)}"
            return Yardstick(made.names, obstacle)
        if data.tags is not None:
            obstacle = "it has not been checked on multi-label data"
        elif len(made.opinion.choices) < len(features.inputs.members):
            return Yardstick(made.names, "the classes are too many for the referee to take all")
        elif features.reads_layout:
            obstacle = "on series and images, a network can be far better than the referee"
        elif np.median(np.bincount(labels := data.labels[data.order])[labels]) < 2 * max(SIZES):
            obstacle = "most classes have so few rows that a blend mixes several"
        each = data.weights[data.order] / data.counts[data.order]
        *_, accuracy, n_effective, seen = made.opinion
        seen *= min(1, len(data.order) / len(features.inputs.order))
        is_weighted = not np.allclose(each / each[0], 1)
        return Yardstick(made.names, obstacle, accuracy, n_effective, seen, is_weighted)
