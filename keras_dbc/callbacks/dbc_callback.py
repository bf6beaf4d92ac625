"""The callback that measures the decision boundary during `fit`."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_dbc.analysis.report import Report, report_on
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.measurer import Display, Measurer
from keras_dbc.callbacks.migration import migrate_callback
from keras_dbc.callbacks.recorder import Recorder
from keras_dbc.callbacks.run import Run
from keras_dbc.callbacks.siblings import Siblings
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.risk.estimate import Yardstick
from keras_dbc.utils import checks


class DBCCallback(CopyableCallback):
    """Logs the complexity of the decision boundary, and a stopping signal, from training data.

    Adds `dbc`, `dbc_median`, `dbc_valid`, `dbc_bend` and `dbc_risk` to every epoch's logs, with
    NaN for a value that is undefined or was not measured. Training itself is not changed.

    Args:
        x, y: The data to measure on. By default, what `fit` trains on.
        n_pairs: The number of local sets. "auto" sizes it from an epoch's arithmetic. With 0,
            risk is measured alone, and only `dbc_risk` is logged.
        n_neighbors: k. Each set has k+1 segments.
        every: Measure in epochs 0, `every`, 2 · `every` and so on, and in a fit's first and last.
        log_dir: A local or remote folder for TensorBoard logs. By default, into the run of a
            `keras.callbacks.TensorBoard` in the same list, or nowhere.
        layer, seed, from_logits, threshold, output, method, groups, stand_ins: As for `local_dbc`.
        class_names: Names for the report and the DBC tab, in label order. For tags, theirs.
        pictures: Whether the logs get pictures of the boundary, and thumbnails or text of a few
            training rows.
        augment: A function from a batch of inputs to variants of them with the same labels, such
            as your augmentation layers. Risk is then measured on those variants.
        shared: Whether to draw the stand-ins before the model's preprocessing and frozen layers,
            and as many whatever the model costs, so that risks compare between any models. By
            default, only in a trial of KerasTuner or Optuna whose model has no frozen backbone.

    Attributes:
        results: One `LocalDBC` for each measurement of the latest fit.

    Examples:
        >>> callback = DBCCallback()
        >>> history = model.fit(x, y, epochs=3, callbacks=[callback], verbose=0)
        >>> len(history.history["dbc_risk"]), callback.report().best_epoch
        (3, 2)
    """

    _yardstick: Yardstick | None = None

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
        groups: Any = None,
        stand_ins: str | Mapping[Any, str] | None = None,
        shared: bool | None = None,
    ) -> None:
        self._options = Options.of(locals())
        super().__init__()
        checks.one_of("pictures", pictures, (True, False))
        if x is None and y is not None:
            raise ValueError("`y` was passed without `x`. Pass both, or neither to use fit's data.")
        if not isinstance(log_dir, str | os.PathLike | None):
            raise ValueError(f"`log_dir` must be a folder's path or URL. Received: {log_dir=}")
        self.n_pairs, self.n_neighbors, self.seed = n_pairs, n_neighbors, seed
        self.every = checks.integer("every", every, 1)
        self.log_dir = None if log_dir is None else os.fspath(log_dir)
        self.results: list[LocalDBC] = []
        self._data, self._display = (x, y), Display(class_names, pictures)
        self._run: Run | None = None
        self._class_names: list[str] | None = None

    def report(self) -> Report:
        """Whether the latest run overfitted, the epoch to keep, and the most confused classes."""
        if self._run is None:
            raise ValueError(
                "This DBCCallback has no fit to report on. Pass it to `fit` in `callbacks` first."
            )
        older = Yardstick(self.results[-1].stand_ins if self.results else (), "it was not measured")
        return report_on(self._run.history, self._class_names, self._yardstick or older)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_run": self._run and Run(self._run.history)}  # no weights

    def __deepcopy__(self, memo: dict[int, Any]) -> "DBCCallback":
        # These are only read, possibly huge, and not always copyable.
        memo |= {id(shared): shared for shared in (self._data, self._options.augment)}
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    _migrated = staticmethod(migrate_callback)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        run, earlier, siblings = Run.of(logs), self._run or Run(), Siblings(self)
        self._fit, self._run, self.results = None, None, []
        if len(siblings.of_type(DBCCallback)) > 1:
            raise ValueError(
                "The callbacks list has more than one DBCCallback, and they would overwrite each "
                "other's logs. Keep one, and call local_dbc for other settings."
            )
        sizes: Any = {"n_pairs": self.n_pairs, "n_neighbors": self.n_neighbors, "seed": self.seed}
        options, writer = replace(self._options, **sizes), LogWriter(self.log_dir, siblings)
        measurer = Measurer(self.model, self._data, options, self._display, writer, siblings.trial)
        run.is_measured, run.history = True, replace(run.history, every=self.every)
        self._fit = Recorder(measurer, siblings, run, earlier)
        self._run, self.results, self._class_names = run, self._fit.results, measurer.class_names
        self._yardstick = measurer.yardstick

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._fit:
            self._fit.begin_epoch(epoch)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._fit:
            self._fit.end_epoch(epoch, {} if logs is None else logs)
            self._yardstick = self._fit.yardstick

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        fit, self._fit = self._fit, None  # which frees the measured rows
        if fit:
            fit.end()
