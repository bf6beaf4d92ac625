"""The callback that measures the decision boundary during `fit`."""

import copy
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from keras_dbc import backends
from keras_dbc.analysis.report import Report
from keras_dbc.callbacks import siblings
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.findings import Findings
from keras_dbc.callbacks.keys import KEYS
from keras_dbc.callbacks.monitoring import RUNNING, Display, Monitoring
from keras_dbc.callbacks.training_data import read_training_data
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.data.streams import is_stream
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.utils import checks, keras_internals


@dataclass
class _Fit:
    monitoring: Monitoring
    call: keras_internals.FitCall | None
    first_epoch: int | None = None


class DBCCallback(CopyableCallback):
    """Logs the complexity of the decision boundary, and a stopping signal, from training data.

    Adds `dbc`, `dbc_median`, `dbc_valid`, `dbc_bend` and `dbc_risk` to every epoch's logs, with
    NaN for a value that is undefined or was not measured. Training itself is not changed.

    Args:
        x, y: The data to measure on. By default, what `fit` trains on.
        n_pairs: The number of local sets. "auto" sizes it from the data.
        n_neighbors: k. Each set has k+1 segments.
        every: Measure in epochs 0, `every`, 2 · `every` and so on, and in a fit's first and last.
        log_dir: Where to write TensorBoard logs. By default, into the run of a
            `keras.callbacks.TensorBoard` in the same list, or nowhere.
        layer, seed, from_logits, threshold, output, method: As for `local_dbc`.
        class_names: Names for the report and the DBC tab, in label order. For tags, theirs.
        pictures: Whether the logs get pictures of the boundary, and thumbnails or text of a few
            training rows.
        augment: A function from a batch of inputs to variants of them with the same labels, such
            as your augmentation layers. Risk is then measured on those variants.

    Attributes:
        results: One `LocalDBC` for each measurement of the latest fit.

    Example:

    >>> callback = DBCCallback()
    >>> history = model.fit(x, y, epochs=3, callbacks=[callback], verbose=0)
    >>> len(history.history["dbc_risk"]), callback.report().best_epoch
    (3, 2)
    """

    _fit: _Fit | None

    def __init__(
        self,
        x: Any = None,
        y: Any = None,
        *,
        n_pairs: int | str = "auto",
        n_neighbors: int = 15,
        every: int = 1,
        log_dir: str | os.PathLike[str] | None = None,
        layer: Any = "auto",
        seed: int = 0,
        from_logits: bool | None = None,
        threshold: float | None = None,
        output: int | str | None = None,
        method: str = "interpolation",
        class_names: Sequence[Any] | None = None,
        pictures: bool = True,
        augment: Callable[[Any], Any] | None = None,
    ) -> None:
        self._options = Options.of(locals())
        super().__init__()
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
        self._data, self._display = (x, y), Display(class_names, pictures)
        self._findings: Findings | None = None

    def report(self) -> Report:
        """Whether the latest fit overfitted, the epoch to keep, and the most confused classes."""
        if self._findings is None:
            raise ValueError(
                "This DBCCallback has no fit to report on. Pass it to `fit` in `callbacks` first."
            )
        return self._findings.report()

    def __deepcopy__(self, memo: dict[int, Any]) -> "DBCCallback":
        # These are only read, possibly huge, and not always copyable.
        memo |= {id(shared): shared for shared in (self._data, self._options.augment)}
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        sizes = state["n_pairs"], state["n_neighbors"], state["seed"]
        state["_options"] = Options(state.pop("_reading"), *sizes, state.pop("_method"))
        state["_display"] = Display(state.pop("_class_names"), state.pop("_pictures"))
        state["_findings"] = Findings.of_release_1(state["results"]) if state["results"] else None
        return state

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._fit, self._findings, self.results = None, None, []
        model = self.model
        call = keras_internals.find_fit(model)
        if call is not None:
            siblings.install_relays(call, self, self._before_earlier, self._before_later)
        others = siblings.callbacks_of(call)
        options = replace(
            self._options, n_pairs=self.n_pairs, n_neighbors=self.n_neighbors, seed=self.seed
        )
        source = read_training_data(model, options.model, self._data, call)
        writer = LogWriter(None, [])
        if backends.runtime_for(model).is_chief:
            x = call.x if call and self._data[0] is None else self._data[0]
            writer = LogWriter(self.log_dir, others, is_stream(x))
        monitoring = RUNNING[id(self)] = Monitoring(
            model, source, options, self._display, writer, others
        )
        self._fit, self._findings = _Fit(monitoring, call), monitoring.findings
        self.results = monitoring.findings.results

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._fit is not None:
            self._fit.monitoring.writer.start(epoch)
            self._fit.monitoring.writer.flush()

    def _fill_in(self, fit: _Fit, epoch: int, logs: dict[str, Any], may_change: bool) -> bool:
        """Add our keys to the logs. Returns whether this epoch is one that is measured."""
        fit.first_epoch = epoch if fit.first_epoch is None else fit.first_epoch
        is_due = self._is_last(epoch) or epoch == fit.first_epoch or epoch % self.every == 0
        unmeasured = dict.fromkeys(KEYS, math.nan)
        logs.update(fit.monitoring.measure(epoch, may_change) if is_due else unmeasured)
        return is_due

    def _is_last(self, epoch: int) -> bool:
        model = self.model  # on JAX, this also brings the weights back from the training step
        n_epochs = (self.params or {}).get("epochs")
        return getattr(model, "stop_training", False) or epoch + 1 == n_epochs

    def _before_earlier(self, epoch: int, logs: dict[str, Any]) -> None:
        """A callback that is listed before this one needs the values too."""
        if self._fit is not None:
            self._fill_in(self._fit, epoch, logs, may_change=True)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if (fit := self._fit) is None:
            return
        logs = {} if logs is None else logs
        is_measured = self._fill_in(fit, epoch, logs, may_change=False)
        if is_measured:
            fit.monitoring.publish()
        fit.monitoring.findings.note_logs(epoch, logs)
        fit.monitoring.writer.logs(epoch, logs, is_measured)

    def _before_later(self, epoch: int, logs: dict[str, Any]) -> None:
        """If a later callback has just ended training, this epoch is the last and is measured."""
        fit = self._fit
        if fit is not None and self.model.stop_training and not fit.monitoring.has_measured(epoch):
            values = fit.monitoring.measure(epoch)
            logs.update(values)
            fit.monitoring.publish()
            fit.monitoring.writer.logs(epoch, values, True)
            for listener in fit.monitoring.late_listeners:
                listener(epoch, logs)

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        fit, self._fit = self._fit, None  # which frees the measured rows
        if fit is not None:
            if fit.call is not None:
                fit.call.replace_callbacks(siblings.callbacks_of(fit.call))
            fit.monitoring.finish()
