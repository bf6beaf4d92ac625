"""Prepares a measurement once, so that it can be made with whatever weights the model has."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_dbc.boundary.local import Boundary, BoundaryMeter, most_segments
from keras_dbc.boundary.sets import LocalSets, draw_sets
from keras_dbc.data import Dataset
from keras_dbc.engine.engine import Engine
from keras_dbc.measurement.features import augmented_features
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.measurement.views import Views
from keras_dbc.risk.rule import FORMULA
from keras_dbc.risk.score import Risk, RiskMeter
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.risk.stand_ins.choice import augmented_stand_ins, draw_stand_ins
from keras_dbc.utils.progress import Advance, unwatched
from keras_dbc.utils.statistics import mean_of


class Outcome(NamedTuple):
    """One measurement. A part that failed is all NaN, and has its error here."""

    result: LocalDBC
    boundary: Boundary
    risk: Risk
    boundary_error: Exception | None
    risk_error: Exception | None


@dataclass(frozen=True)
class Measurement:
    """The boundary and the risk of one model, on one draw of sets and stand-ins."""

    views: Views
    sets: LocalSets
    engine: Engine  # of the boundary
    boundary: BoundaryMeter
    risk: RiskMeter
    seed: int

    @property
    def risk_id(self) -> str:
        """Equal where two measurements make the same stand-ins and score them alike."""
        stand_ins = self.risk.stand_ins
        shapes = [column.shape[1:] for column in stand_ins.features.columns]
        draw = self.seed, stand_ins.names, len(stand_ins.rows)
        recipe = f"{FORMULA} {self.views.data.fingerprint} {shapes} {draw}"
        return hashlib.sha256(recipe.encode()).hexdigest()[:16]

    def measure(self, epoch: int | None = None, advance: Advance = unwatched) -> Outcome:
        boundary_error = risk_error = None
        try:
            boundary = self.boundary.measure(advance)
        except Exception as error:
            boundary, boundary_error = Boundary.unknown(self.sets), error
        try:
            risk = self.risk.measure()
        except Exception as error:
            risk, risk_error = Risk(), error
        return Outcome(
            self._result(boundary, risk, epoch), boundary, risk, boundary_error, risk_error
        )

    def _result(self, boundary: Boundary, risk: Risk, epoch: int | None) -> LocalDBC:
        source_rows, stand_ins = self.views.boundary.data.source_rows, self.risk.stand_ins
        return LocalDBC(
            scores=boundary.scores,
            anchors=source_rows[self.sets.anchors],
            neighbors=source_rows[self.sets.neighbors],
            crossings=boundary.crossings,
            anchor_classes=self.sets.classes[0],
            neighbor_classes=self.sets.classes[1],
            n_classes=self.engine.classifier.head.n_classes,
            flat_reference=mean_of(boundary.flat_scores),
            bend=boundary.bend,
            risk=risk.value,
            risk_fit=risk.fit,
            risk_applies=stand_ins.blind_because is None,
            epoch=epoch,
            stand_ins=stand_ins.names,
            risk_formula=FORMULA,
        )


def prepare(
    model: Any,
    data: Dataset,
    options: Options,
    pictures: bool = False,
    sets: LocalSets | None = None,
) -> Measurement:
    """`pictures` adds a picture of the boundary. `sets` are reused if they fit the rows."""
    views = Views(model, data, options.model, options.seed)
    classifier, rows = views.boundary
    if sets is None or sets.data != rows.fingerprint:
        sets = draw_sets(rows, options.n_pairs, options.n_neighbors, options.seed)
    engine = Engine(classifier, most_segments(sets), options.method)
    risk = RiskMeter(Engine(views.features.classifier), stand_ins_for(views, options))
    return Measurement(
        views, sets, engine, BoundaryMeter(engine, rows, sets, pictures), risk, options.seed
    )


def stand_ins_for(views: Views, options: Options) -> StandIns:
    classifier, features = views.features
    if (augment := options.augment) is None:
        return draw_stand_ins(features, classifier.discrete, options.seed)

    def variants_of(rows: np.ndarray) -> list[np.ndarray]:
        return augmented_features(
            augment, views.caller, views.fixed, views.data, views.input_rows[rows]
        )

    return augmented_stand_ins(features, variants_of, options.seed)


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
