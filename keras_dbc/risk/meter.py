"""Measures the same stand-ins again and again, with a model's current weights."""

import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.models.engine import Engine
from keras_dbc.models.logits import Classifier
from keras_dbc.models.tables import Block, Tables
from keras_dbc.risk.error import Risk, Sample, labelled, learned_error, score
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.stopping.curves import MeasurementConfig


class RiskMeter:
    """A model and its stand-ins, made ready once so that each measurement is one forward pass.

    Args:
        classifier, stand_ins: The model, and what it is measured on.
        risk_id: Equal where two meters have the same stand-ins and score them alike.
        input_rows: The row of the model's inputs behind each row that the stand-ins came from.

    Attributes:
        rows: The training rows on which the training error is measured.
    """

    def __init__(
        self,
        classifier: Classifier,
        stand_ins: StandIns,
        risk_id: str,
        input_rows: np.ndarray,
    ) -> None:
        n_points = len(stand_ins.point_rows)
        self.engine = Engine(classifier, n_points)
        self.stand_ins = stand_ins
        self.risk_id = risk_id
        data = stand_ins.features
        rows = stand_ins.measured_rows
        self.rows = input_rows[rows]
        self._targets = data.targets(rows)
        self._counts = data.represented(rows)
        points = np.arange(n_points)[:, None]
        self._tables = Tables(self.engine, points, stand_ins.points, data.is_sparse)

    def measure(self) -> Risk:
        return score(*self.samples())

    def samples(self) -> tuple[Sample, Sample]:
        """The training rows and the stand-ins, with the logits of the current weights."""

        def logits_of(block: Block, table: Tensors) -> np.ndarray:
            return self.engine.logits(table, len(block.rows))

        logits = np.concatenate(self._tables.map(logits_of))
        n_stand_ins = len(self.stand_ins.rows)
        rows = Sample(logits[n_stand_ins:], self._targets, self._counts)
        return rows, labelled(self.stand_ins, logits[:n_stand_ins])

    @property
    def basis(self) -> MeasurementConfig:
        """What risk is measured on. Only values with the same configuration compare."""
        rows = Sample(np.empty(0), self._targets, self._counts)
        return MeasurementConfig(
            self.risk_id, learned_error=learned_error(rows), can_tell=not self.stand_ins.warning
        )
