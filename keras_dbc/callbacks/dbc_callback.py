"""`DBCCallback`: its options, and how it is copied. `Recorder` does the work of its hooks."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import keras
from numpy.typing import ArrayLike

from keras_dbc.backends.arrays import Tensor
from keras_dbc.callbacks import named
from keras_dbc.callbacks.base import Logs, MeasuringCallback, PickledState
from keras_dbc.callbacks.callback_list import CallbackListAdapter, find_fit
from keras_dbc.callbacks.continuing import Continuation
from keras_dbc.callbacks.log_folder import destination
from keras_dbc.callbacks.measured_fit import Display, MeasuredFit
from keras_dbc.callbacks.measurements.listed import FIXED_KEYS
from keras_dbc.callbacks.recorder import Recorder
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.callbacks.training_data import TrainingData
from keras_dbc.callbacks.validation_rows import validation_rows
from keras_dbc.data.groups import group_numbers
from keras_dbc.legacy.callbacks import callback_in_format_4
from keras_dbc.models.attributes import counters_preserved
from keras_dbc.models.model_options import ModelOptions, StandInNames
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.results.assessment import without_rows
from keras_dbc.results.dbc import LocalDBC, PairRecord
from keras_dbc.results.report import Report, report_on
from keras_dbc.stopping.curves import MetricHistory
from keras_dbc.tensorboard.writing.writer import LogWriter
from keras_dbc.utils import checks
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import public


@public
class DBCCallback(MeasuringCallback):
    """Logs how complex the model's decision boundary is, and how the model does on unseen samples.

    It adds these keys to the logs, with NaN for a value that is undefined or was not measured:

    - `dbc`, `dbc_stderr`, `dbc_median`, `dbc_valid` and `dbc_bend`, for classes, tags or one number
    - `dbc_risk`, for classes or tags
    - `held_out_error`, with validation data or folds
    - `cv_loss`, and `cv_` of each compiled metric, with folds

    The progress bar shows `dbc`, the `cv_` keys and any that is monitored. What cannot be measured
    is left out, and a printed line or `report()` says why. The model trains as it would without
    the callback, though on TensorFlow its weights can differ slightly with `steps_per_execution`,
    or with Keras 3.13 and a data set of unknown length.

    Args:
        x, y: The data to measure on. By default, what `fit` trains on.
        name: For a further callback, which measures only the boundary, on its own data or `layer`.
            Its keys are `<name>_dbc`, `<name>_dbc_stderr` and so on. With "val", or a name that
            begins with "val_", the default data is `fit`'s validation data.
        folds: How many copies of the model to train beside it, each without a share of the samples.
            "auto" is 5 where they are cheap or a callback monitors their keys, and else none. Also
            0, or any object with scikit-learn's `split(x, y, groups)`.
        n_pairs: The number of local sets, each of which is one patch of the boundary. "auto" takes
            hundreds, or fewer for a costly model, and passes over samples that are predicted
            wrongly. With 0, the boundary is left out.
        n_neighbors: k. Each set has k+1 segments.
        every: Measure DBC and risk in epochs 0, `every`, 2 · `every` and so on, and in a fit's
            first and last.
        log_dir: A local or remote folder for TensorBoard logs. By default, into the run of a
            `keras.callbacks.TensorBoard` in the same list, or nowhere.
        layer, seed, from_logits, threshold, output, task, method: As for `local_dbc`.
        groups, stand_ins: As for `assess`.
        class_names: Names for the report and the DBC tab, in label order. For tags, theirs. By
            default, those of a data set that reads a folder for each class.
        pictures: Whether the logs get pictures of the boundary. With False they also get no
            thumbnails or text, whatever `log_rows` is.
        log_rows: Whether the logs get labels, thumbnails, text or file names of some samples, and
            a pickle of this callback holds `x` and `y`. Leave it off if you share them.
        augment: A function from a batch of inputs to variants of them with the same labels, such
            as your augmentation layers. Risk is then measured on those variants.

    Attributes:
        results: One `LocalDBC` for each measurement of the latest fit. It has no sets in an epoch
            in which risk was measured alone.

    Examples:
        >>> callback = DBCCallback()
        >>> history = model.fit(x, y, epochs=3, callbacks=[callback], verbose=0)
        >>> len(history.history["dbc_risk"]), callback.report().best_epoch
        (3, 2)
    """

    fixed_keys = FIXED_KEYS
    _fit: Recorder | None

    def __init__(
        self,
        x: object = None,
        y: object = None,
        *,
        name: str | None = None,
        folds: FoldsChoice = "auto",
        n_pairs: int | str = "auto",
        n_neighbors: int = 15,
        every: int = 1,
        log_dir: str | os.PathLike[str] | None = None,
        layer: keras.Layer | str | int | None = "auto",
        seed: int = 0,
        from_logits: bool | None = None,
        threshold: float | None = None,
        output: int | str | None = None,
        task: str = "auto",
        method: str = "interpolation",
        class_names: Sequence[object] | None = None,
        pictures: bool = True,
        log_rows: bool = False,
        augment: Callable[[Tensor], Tensor] | None = None,
        groups: ArrayLike | None = None,
        stand_ins: StandInNames | None = None,
    ) -> None:
        super().__init__()
        checks.one_of("pictures", pictures, (True, False))
        checks.one_of("log_rows", log_rows, (True, False))
        if x is None and y is not None:
            raise ValueError("`y` was passed without `x`. Pass both, or neither to use fit's data.")
        if not isinstance(log_dir, str | os.PathLike | None):
            raise ValueError(f"`log_dir` must be a folder's path or URL. Received: {log_dir=}")
        self._options = Options(
            model=ModelOptions(layer, from_logits, threshold, output, task),
            n_pairs=n_pairs,
            n_neighbors=n_neighbors,
            seed=seed,
            method=method,
            augment=augment,
            groups=None if groups is None else group_numbers(groups),
            stand_ins=stand_ins,
            folds=folds,
        )
        if name is not None:
            named.check_name(name, self._options)
        self.name = name
        self.every = checks.integer("every", every, 1)
        self.log_dir = None if log_dir is None else os.fspath(log_dir)
        self.results: list[LocalDBC] = []
        self._data: tuple[object, object] | None = (x, y)  # A pickle may leave them out.
        self._display = Display(class_names, pictures, log_rows)
        self._run: TrainingState | None = None
        self._report: Report | None = None  # Only a run from a pickle has one here.

    def report(self) -> Report:
        """The latest fit's verdict, the epoch to keep, the metrics to expect, and its DBC."""
        if self._run is None:
            raise ValueError(
                "This DBCCallback has no fit to report on. Pass it to `fit` in `callbacks` first."
            )
        if self._report is not None:
            return self._report
        report = report_on(self._run.history, self._run.class_names, self._run.findings)
        if self.name is None:
            return report
        return replace(
            report, status="cannot tell", sentence=named.ONLY_THE_BOUNDARY, assessment=None
        )

    def to_records(self) -> list[PairRecord]:
        """`LocalDBC.to_records` of each of `results`, with the callback's `name` and the `epoch`.

        Epochs count from 0. Pass the list to `pandas.DataFrame` or `csv.DictWriter`.
        """
        source = self._report or self._run
        class_names = source.class_names if source else None
        return [
            {"name": self.name, "epoch": result.epoch, **record}
            for result in self.results
            for record in result.to_records(class_names)
        ]

    def __getstate__(self) -> PickledState:
        """The report is stored as it is now, so that no later release's rule can change it."""
        state = super().__getstate__()
        run = state.pop("_run")
        has_rows = self._data is not None and self._data[0] is not None
        return state | {
            "_options": self._options.as_dict(),
            "_display": self._display._asdict(),
            "_data": None if has_rows and not self._display.log_rows else self._data,
            "_history": None if run is None else run.history.as_dict(),
            "_report": None if run is None else self._stored_report(),
        }

    def _stored_report(self) -> Report:
        """Predictions and labels tell of the samples, so they go only with `log_rows`."""
        report = self.report()
        if self._display.log_rows or report is self._report:
            return report
        return replace(
            report,
            assessment=report.assessment and without_rows(report.assessment),
            validation=report.validation and without_rows(report.validation),
        )

    def __setstate__(self, state: PickledState) -> None:
        super().__setstate__(state)
        stored = self.__dict__
        history = stored.pop("_history")
        self._options = Options.from_dict(stored["_options"])
        self._display = Display(**stored["_display"])
        self._run = None if history is None else TrainingState(MetricHistory.from_dict(history))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # The copy shares these, as they are only read, may be huge, and cannot always be copied.
        for shared in (self._data, self._options.augment):
            memo[id(shared)] = shared
        clone = object.__new__(type(self))
        memo[id(self)] = clone
        clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        # The pickled state leaves out the samples, and keeps only the name of a layer.
        options = replace(self._options, model=self._options.model.for_a_copy())
        clone.__dict__.update(_data=self._data, _options=options)
        return clone

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _from_older_format(self, state: PickledState, version: int) -> PickledState:
        return callback_in_format_4(state, version)

    def _given_data(self) -> tuple[object, object]:
        if self._data is not None:
            return self._data
        cause = (
            "This DBCCallback comes from a pickle, which holds `x` and `y` only with log_rows=True"
        )
        if self._options.groups is not None:
            raise ValueError(f"{cause}, and its `groups` are for those samples. Make a new one.")
        warn(f"{cause}. It measures the data of this fit instead.")
        return None, None

    def _rows(self, callback_list: CallbackListAdapter) -> TrainingData:
        x, y = self._given_data()
        fit = find_fit(self.model)
        if x is None:
            is_validation_data = callback_list.prefix.startswith("val_")
        else:
            is_validation_data = fit is not None and y is None and x is fit.validation_data
        if self.name is not None and is_validation_data:
            return validation_rows(callback_list, self._options.model)
        return TrainingData(self.model, self._options.model, (x, y), self._options.groups)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        # A named callback has a history of its own, which no stopper reads.
        run = TrainingState.of(logs) if self.name is None else TrainingState()
        earlier = self._run or TrainingState()
        callback_list = CallbackListAdapter(self)
        self._fit = None
        self._run = None
        self._report = None
        self.results = []
        named.check_list(callback_list)
        writer = LogWriter(destination(self.log_dir, callback_list))
        options = self._options
        data = self._rows(callback_list)
        run.is_measured = True
        run.history = replace(run.history, every=self.every)
        fit = MeasuredFit(callback_list, data, options, self._display, Continuation(run, earlier))
        with counters_preserved(self.model):
            self._fit = Recorder(fit, writer)
        self._run = run
        self.results = self._fit.results

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self._fit:
            self._fit.begin_epoch(epoch)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._fit:
            self._fit.end_epoch(epoch, {} if logs is None else logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        fit = self._fit
        self._fit = None  # This frees the measured samples.
        if fit:
            fit.end()
