"""What `local_dbc` takes, on any model and data."""

from typing import NamedTuple

import keras
import numpy as np

from benchmarks.speed.baselines import bare_forward
from benchmarks.speed.clock import PeakMemory, timed
from keras_dbc import LocalDBC, local_dbc
from keras_dbc.boundary.preparing import find_feature_space, prepare_boundary
from keras_dbc.models.options import Options
from keras_dbc.results.dbc import local_result


class AnalysisCost(NamedTuple):
    """Seconds, and megabytes beyond the model and data."""

    result: LocalDBC
    seconds: float
    forward: float  # of one row through the bare model
    memory: float

    def __str__(self) -> str:
        n_sets, size = self.result.neighbors.shape
        one_pass = np.isfinite(self.result.crossings).sum() * self.forward
        return (
            f"{n_sets} sets of {size}, {self.result.valid_fraction:.0%} valid: "
            f"{self.seconds:.2f} s, or {self.seconds / one_pass:.1f} bare forward passes per valid "
            f"segment; peak memory {self.memory:.0f} MB"
        )


def analysis_cost(model: keras.Model, x: np.ndarray, y: np.ndarray, **sizes: int) -> AnalysisCost:
    """A whole call, with its set-up and compilation."""
    memory = PeakMemory()
    seconds, result = timed(lambda: local_dbc(model, x, y, verbose=False, **sizes))
    rise = memory.rise()
    return AnalysisCost(result, seconds, bare_forward(model, x), rise)


def next_epochs_cost(
    model: keras.Model, x: np.ndarray, y: np.ndarray, next_weights: list[np.ndarray], **sizes: int
) -> AnalysisCost:
    """A measurement as in training, after one of the model's present weights."""
    options = Options(**sizes)
    features = options.features(model, x, y)
    meter = prepare_boundary(find_feature_space(features, options.model), options)
    hints = meter.measure().hints
    model.set_weights(next_weights)
    memory = PeakMemory()
    seconds, result = timed(lambda: local_result(features, meter.measure(hints=hints)))
    rise = memory.rise()
    return AnalysisCost(result, seconds, bare_forward(model, x), rise)
