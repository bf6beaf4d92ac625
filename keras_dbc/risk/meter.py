"""Measures fixed stand-ins again and again."""

import numpy as np

from keras_dbc.models.engine import Engine
from keras_dbc.models.logits import Classifier
from keras_dbc.models.tables import Read, Tables
from keras_dbc.risk.error import Risk, Sample, labelled, learned_error, score
from keras_dbc.risk.stand_ins.base import StandIns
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
        return score(*self.samples())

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
