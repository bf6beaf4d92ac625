"""What the callback adds to a fit, and what `local_dbc` takes, on any model and data."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from benchmarks.speed.baselines import bare_forward
from benchmarks.speed.clock import PeakMemory, steady, timed
from keras_dbc import DBCCallback, LocalDBC
from keras_dbc.measurement.boundary import find_place, prepare_boundary
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.results import local_result
from keras_dbc.measurement.risk import prepare_risk


class FitCost(NamedTuple):
    """Seconds."""

    hooks: dict[str, list[float]]  # each call of each of the callback's methods
    fit: float  # all else

    @property
    def share(self) -> float:
        return sum(map(sum, self.hooks.values())) / self.fit

    @property
    def measurement(self) -> float:
        return float(np.median(self.hooks["on_epoch_end"][1:]))

    def __str__(self) -> str:
        first, *later = self.hooks["on_epoch_end"]
        epochs, set_up = 1 + len(later), self.hooks["on_train_begin"][0]
        return (
            f"set-up {set_up:.2f} s, first measurement {first:.2f} s, "
            f"later ones {self.measurement:.3f} s, epoch {self.fit / epochs:.2f} s\n"
            f"added to {epochs} epochs, set-up and compilation included: {self.share:.1%}"
        )


def fit_cost(model: keras.Model, x: Any, y: Any, callback: DBCCallback, **options: Any) -> FitCost:
    """Fit the model, timing the callback apart from the rest."""
    hooks = defaultdict(list)
    for name in ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"):

        def hook(*args, name=name, run=getattr(callback, name)) -> None:  # noqa: B008
            # A device may still be training, which is not the callback's time.
            keras.ops.convert_to_numpy(model.trainable_variables[-1])
            hooks[name].append(timed(lambda: run(*args))[0])

        setattr(callback, name, hook)
    total, _ = timed(lambda: model.fit(x, y, callbacks=[callback], verbose=0, **options))
    return FitCost(hooks, total - sum(map(sum, hooks.values())))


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
        boundary = prepare_boundary(find_place(features, options.model), options)
        risk = prepare_risk(features, options)
        return lambda: local_result(risk, risk.measure(), boundary.measure())

    set_up, measure = timed(prepare)
    first, result = timed(measure)
    rise = memory.rise()
    again = steady(measure) if first < 3 else timed(measure)[0]
    del measure
    return AnalysisCost(result, set_up, set_up + first, again, bare_forward(model, x), rise)
