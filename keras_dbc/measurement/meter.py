"""One model on one draw of probes: everything that goes into a `LocalDBC`."""

from collections.abc import Callable

import numpy as np

from keras_dbc.boundary.local import Boundary, LocalMeter, most_segments
from keras_dbc.boundary.sets import LocalSets
from keras_dbc.classifier import Classifier
from keras_dbc.classifier.space import Space
from keras_dbc.data import Dataset
from keras_dbc.engine.engine import Engine
from keras_dbc.measurement.results import LocalDBC, mean_of
from keras_dbc.risk.score import RiskMeter
from keras_dbc.risk.stand_ins import StandIns


class Meter:
    """Measures the classifier's model with whatever weights it has at the time."""

    def __init__(
        self,
        classifier: Classifier,
        data: Dataset,
        sets: LocalSets,
        stand_ins: StandIns,
        method: str,
        pictures: bool = False,
    ) -> None:
        self.data, self.sets, self.stand_ins = data, sets, stand_ins
        self.engine = Engine(classifier, most_segments(sets), method)
        self._pictures = pictures
        self._rows = data.source_rows[sets.anchors], data.source_rows[sets.neighbors]
        self.set_classes = data.labels[sets.anchors], data.labels[sets.neighbors[:, 0]]
        self._lay_out()

    @property
    def space(self) -> Space:
        return self.engine.classifier.space

    def _lay_out(self) -> None:
        self._local = LocalMeter(self.engine, self.data, self.sets, self._pictures)
        self._risk = RiskMeter(self.engine, self.data, self.stand_ins)

    def measure(
        self, epoch: int | None = None, advance: Callable[[float], None] = lambda share: None
    ) -> tuple[LocalDBC, Boundary]:
        boundary, (risk, fit) = self.engine.run(
            lambda: (self._local.measure(advance), self._risk.measure()), self._lay_out
        )
        return self._result(boundary, risk, fit, epoch), boundary

    def failed(self, epoch: int) -> tuple[LocalDBC, Boundary]:
        """What `measure` returns, with NaN for every value."""
        boundary = Boundary.unknown(self.sets)
        return self._result(boundary, np.nan, np.nan, epoch), boundary

    def _result(self, boundary: Boundary, risk: float, fit: float, epoch: int | None) -> LocalDBC:
        return LocalDBC(
            scores=boundary.scores,
            anchors=self._rows[0],
            neighbors=self._rows[1],
            crossings=boundary.crossings,
            anchor_classes=self.set_classes[0],
            neighbor_classes=self.set_classes[1],
            n_classes=self.engine.classifier.head.n_classes,
            flat_reference=mean_of(boundary.flat_scores),
            bend=boundary.bend,
            risk=risk,
            risk_fit=fit,
            risk_applies=self.stand_ins.applies,
            epoch=epoch,
        )


def why_no_score(result: LocalDBC) -> str:
    if result.valid_fraction:
        return (
            "DBC is NaN: each valid set's boundary points coincide or have a single feature, "
            "so their score is undefined. Bend and risk are not affected."
        )
    return (
        f"DBC is NaN: none of the {len(result.scores)} local sets is valid. A set needs all its "
        f"{result.neighbors.shape[1]} neighbours predicted as their own class, and its anchor not. "
        "That is rare before a model has learned, or with many wrong labels. Train longer, lower "
        "`n_neighbors` or raise `n_pairs`. Risk is not affected."
    )
