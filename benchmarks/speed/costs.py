"""What `local_dbc` takes, on any model and data."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

from benchmarks.speed.baselines import bare_forward
from benchmarks.speed.clock import PeakMemory, steady, timed
from keras_dbc import LocalDBC
from keras_dbc.boundary.preparing import find_feature_space, prepare_boundary
from keras_dbc.models.options import Options
from keras_dbc.results.dbc import local_result
from keras_dbc.risk.preparing import prepare_risk


class AnalysisCost(NamedTuple):
    """Seconds, and megabytes beyond the model and data."""

    result: LocalDBC
    set_up: float
    whole: float
    steady: float
    forward: float  # of one row through the bare model
    memory: float

    def __str__(self) -> str:
        n_sets, size = self.result.neighbors.shape
        one_pass = np.isfinite(self.result.crossings).sum() * self.forward
        return (
            f"{n_sets} sets of {size}, {self.result.valid_fraction:.0%} valid\n"
            f"whole call {self.whole:.2f} s, of which set-up {self.set_up:.2f} s; "
            f"steady {self.steady:.2f} s; peak memory {self.memory:.0f} MB\n"
            f"bare forward passes per valid segment: {self.whole / one_pass:.1f} for the whole "
            f"call, {self.steady / one_pass:.1f} steady"
        )


def analysis_cost(model: keras.Model, x: np.ndarray, y: np.ndarray, **sizes: int) -> AnalysisCost:
    """The steps of `local_dbc`, and the measurement again with all that it compiled."""
    memory, options = PeakMemory(), Options(**sizes)

    def prepare() -> Callable[[], LocalDBC]:
        features = options.features(model, x, y)
        boundary = prepare_boundary(find_feature_space(features, options.model), options)
        risk = prepare_risk(features, options)
        return lambda: local_result(features, boundary.measure(), risk, risk.measure())

    set_up, measure = timed(prepare)
    first, result = timed(measure)
    rise = memory.rise()
    again = steady(measure) if first < 3 else timed(measure)[0]
    del measure
    return AnalysisCost(result, set_up, set_up + first, again, bare_forward(model, x), rise)
