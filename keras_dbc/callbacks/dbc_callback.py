"""The callback that measures the decision boundary during `fit`."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_dbc.boundary import sets as probes
from keras_dbc.callbacks import siblings
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.keys import KEYS
from keras_dbc.callbacks.records import run_record
from keras_dbc.callbacks.reporter import Reporter
from keras_dbc.classifier import Classifier, ModelOptions
from keras_dbc.classifier.logits import build_if_needed
from keras_dbc.data import Dataset
from keras_dbc.engine import bisection
from keras_dbc.measurement.meter import Meter, why_no_score
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.risk.stand_ins import draw_stand_ins
from keras_dbc.utils import checks, keras_internals


@dataclass
class Monitoring:
    """One fit's state, which `DBCEarlyStopping` reads too."""

    meter: Meter
    reporter: Reporter
    run_record: dict[str, Any]
    first_epoch: int | None = None
    has_learned: bool = False  # at the latest measurement
    warned: set[str] = field(default_factory=set)

    def warn_once(self, kind: str, message: str) -> None:
        if kind not in self.warned:
            self.warned.add(kind)
            checks.warn(message)


class DBCCallback(CopyableCallback):
    """Logs the complexity of the decision boundary, and a stopping signal, from training data.

    Adds `dbc`, `dbc_median`, `dbc_valid`, `dbc_bend` and `dbc_risk` to every epoch's logs, with
    NaN for a value that is undefined or was not measured. Training itself is not changed.

    Args:
        x, y: The data to measure on. By default, what `fit` trains on.
        n_pairs: The number of local sets. "auto" sizes it from the data.
        n_neighbors: k. Each set has k+1 segments.
        every: Measure in epochs 0, `every`, 2 · `every` and so on, and in a fit's first epoch.
        log_dir: Where to write TensorBoard logs. By default, into the run of a
            `keras.callbacks.TensorBoard` in the same list, or nowhere.
        layer, seed, from_logits, threshold, output, method: As for `local_dbc`.
        class_names: Names for the DBC tab, in label order.
        pictures: Whether the logs get a picture of the boundary and, for images, thumbnails of
            16 training rows.

    Attributes:
        results: One `LocalDBC` for each measurement of the latest fit.

    Example:

    ```python
    history = model.fit(x, y, epochs=30, callbacks=[DBCCallback(log_dir="logs")])
    print(history.history["dbc"])
    ```
    """

    _fit: Monitoring | None

    def __init__(
        self,
        x: Any = None,
        y: Any = None,
        *,
        n_pairs: int | str = "auto",
        n_neighbors: int = 15,
        every: int = 1,
        log_dir: str | os.PathLike[str] | None = None,
        layer: Any = None,
        seed: int = 0,
        from_logits: bool | None = None,
        threshold: float | None = None,
        output: int | str | None = None,
        method: str = "interpolation",
        class_names: Sequence[Any] | None = None,
        pictures: bool = True,
    ) -> None:
        super().__init__()
        checks.set_options(n_pairs, n_neighbors, seed)
        checks.one_of("method", method, bisection.METHODS)
        checks.one_of("pictures", pictures, (True, False))
        if x is None and y is not None:
            raise ValueError("`y` was passed without `x`. Pass both, or neither to use fit's data.")
        if not isinstance(log_dir, str | os.PathLike | None) or "://" in str(log_dir):
            raise ValueError(
                f"`log_dir` must be a local folder. Received: {log_dir=}. For a remote one, leave "
                "it out and add keras.callbacks.TensorBoard(log_dir) to the callbacks."
            )
        self.n_pairs, self.n_neighbors, self.seed = n_pairs, n_neighbors, seed
        self.every = checks.integer("every", every, 1)
        self.log_dir = None if log_dir is None else os.fspath(log_dir)
        self.results: list[LocalDBC] = []
        self._data = x, y
        # A layer is kept by name, so that a copy of the callback does not copy its weights.
        name = layer.name if isinstance(layer, keras.Layer) else layer
        self._reading = ModelOptions(name, from_logits, threshold, output)
        self._method, self._class_names, self._pictures = method, class_names, pictures

    def __deepcopy__(self, memo: dict[int, Any]) -> "DBCCallback":
        memo[id(self._data)] = self._data  # only read, possibly huge, and not always copyable
        twin: Any = object.__new__(type(self))
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._fit, self.results = None, []
        model = self.model
        fit = keras_internals.find_fit(model)
        if fit is not None:
            siblings.arrange(fit, self)
        data = self._load(fit)
        build_if_needed(model, data)
        classifier = Classifier.for_data(model, data, self._reading)
        names = checks.names("class_names", self._class_names, classifier.head.n_classes)
        sets = probes.draw_sets(data, self.n_pairs, self.n_neighbors, self.seed)
        stand_ins = draw_stand_ins(data, self.seed, classifier.space.tokens)
        if stand_ins.warning:
            checks.warn(stand_ins.warning)
        reporter = Reporter(None, [])
        if classifier.runtime.is_chief:
            reporter = Reporter(self.log_dir, fit.callbacks if fit else [])
        pictures = self._pictures and reporter.active
        meter = Meter(classifier, data, sets, stand_ins, self._method, pictures)
        self._fit = Monitoring(meter, reporter, run_record(meter, names, pictures))

    def _load(self, fit: keras_internals.FitCall | None) -> Dataset:
        x, y = self._data
        if x is not None:
            steps = fit.steps_per_epoch if fit and fit.x is x else None
            return self._reading.load(self.model, x, y, steps=steps)
        if fit is None:
            raise ValueError(
                "DBCCallback cannot find the training data, because it was not started by Keras's "
                "own `fit`. Pass the data yourself: DBCCallback(x, y)."
            )
        if fit.y is None and isinstance(fit.x, tuple):  # several inputs, not inputs and labels
            return self._reading.load(self.model, list(fit.x), None)
        return self._reading.load(self.model, fit.x, fit.y, fit.sample_weight, fit.steps_per_epoch)

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._fit is not None:
            self._start(self._fit, epoch)
            self._fit.reporter.flush()

    @staticmethod
    def _start(state: Monitoring, epoch: int) -> None:
        if state.first_epoch is None:
            state.first_epoch = epoch
            state.reporter.start(epoch, state.run_record)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if (state := self._fit) is None:
            return
        logs = {} if logs is None else logs
        self._start(state, epoch)
        due = epoch == state.first_epoch or epoch % self.every == 0
        values = self._measure(state, epoch) if due else [float("nan")] * len(KEYS)
        logs.update(zip(KEYS, values, strict=True))
        state.reporter.logs(epoch, logs, due)

    def _measure(self, state: Monitoring, epoch: int) -> list[float]:
        meter = state.meter
        try:
            _ = self.model  # on jax, this brings the weights back from the training step
            result, boundary = meter.measure(epoch)
        except Exception as error:
            result, boundary = meter.failed(epoch)
            values = [float("nan")] * len(KEYS)
            state.warn_once(
                "failed",
                f"The DBC measurement failed in epoch {epoch + 1} ({checks.describe(error)}). "
                "Training goes on. Every epoch in which it fails logs NaN.",
            )
        else:
            values = [getattr(result, attribute) for attribute in KEYS.values()]
            if np.isnan(result.mean):
                state.warn_once("no score", f"Epoch {epoch + 1}: {why_no_score(result)}")
        self.results.append(result)
        state.reporter.measurement(epoch, result, boundary)
        learned = result.risk_fit <= meter.stand_ins.learned_error
        shared = meter.engine.classifier.runtime.from_chief(np.array([*values, learned], float))
        state.has_learned = bool(shared[-1])
        return shared[:-1].tolist()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self._fit = None  # frees the probes on the device
