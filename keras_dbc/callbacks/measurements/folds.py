"""The folds of one running fit."""

import functools
import math
import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.checksums import quick_checksum
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.final_weights import Variable, as_if_ended, holding
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.callbacks.measurements.fold_backup import FoldBackup
from keras_dbc.callbacks.measurements.fold_rows import FoldRows
from keras_dbc.callbacks.measurements.fold_settings import CHANGED_WEIGHTS, Settings
from keras_dbc.callbacks.measurements.fold_start import FoldStart, n_steps_of
from keras_dbc.data import Dataset
from keras_dbc.folds import choice, memory, starting_weights
from keras_dbc.folds.batches import BatchLog
from keras_dbc.folds.fold_models import FoldModels, Taken
from keras_dbc.folds.memory import Checkpoint, FoldPredictions, FoldRecord
from keras_dbc.folds.own_steps import OwnSteps
from keras_dbc.folds.rows import DEFAULT_BATCH_SIZE, Rows
from keras_dbc.folds.sample import draw_sample
from keras_dbc.folds.splits import Splits
from keras_dbc.folds.table import Table
from keras_dbc.held_out import Scores
from keras_dbc.held_out.error import ErrorMeter
from keras_dbc.models.features import Features
from keras_dbc.models.held_out import HeldOutReader
from keras_dbc.models.signature import Signature
from keras_dbc.stopping.curves import CV_PREFIX, FOLDS, HELD_OUT_ERROR, HeldOutError
from keras_dbc.utils import randomness
from keras_dbc.utils.budget import BUDGET, TrainingPlan
from keras_dbc.utils.errors import LeftOutError, NoFoldsError, warn
from keras_dbc.utils.failures import Failure, explained

_EPOCHS_WITH_A_STOPPER = 100  # beyond which `epochs` is taken for a limit that is never reached
_LOSS = f"{CV_PREFIX}loss"
_OTHER_SPLITS = (
    "the earlier fit's folds do not obey this fit's `groups` or `folds`, and new ones would start "
    "from weights that have seen their rows. Pass the same from the first fit on"
)


class _Plan(NamedTuple):
    features: Features
    rows: Rows
    splits: Splits


class FoldsMeasurement(Measurement):
    """They are made at the end of the first epoch, from the state that it began with."""

    name = "folds"
    recovers = False
    _record: FoldRecord

    def __init__(self, fit: MeasuredFit) -> None:
        super().__init__(fit)
        demanded = fit.callback_list.demanded_keys
        self._watched = [key for key in demanded if key.startswith(CV_PREFIX)]
        if HELD_OUT_ERROR in demanded and not fit.data.has_validation:
            self._watched.append(HELD_OUT_ERROR)
        self._options = fit.options
        if self._watched and choice.is_auto(fit.options.folds):
            # To monitor or tune on a key of the folds is to ask for them, whatever they cost.
            self._options = replace(fit.options, folds=choice.DEFAULT_FOLDS)
        self._backup = FoldBackup(fit.callback_list)
        self._start = FoldStart(fit, self._backup)
        self._rows = FoldRows(fit, choice.is_auto(self._options.folds))
        self._plan: _Plan | None = None  # if `check` has made it
        self._first_state: list[tuple[Variable, np.ndarray]] = []
        self._settings: Settings | None = None  # until they end
        self._models: FoldModels | None = None  # likewise
        self._first_epoch: Taken | None = None  # until they have trained on it
        self._features: Features | None = None  # if they start from a frozen backbone's
        self._checksum: int | None = None  # of the weights that they have followed
        self._trained_epoch: int | None = None
        self._scores: Scores = {}
        self._error = HeldOutError()
        self._reader = HeldOutReader(fit.model, fit.options.model)
        self._meter = ErrorMeter()
        with Failure():  # `begin` meets the same error.
            self._require_possible()
            self._rows.watch()

    @property
    def is_asked_for(self) -> bool:
        folds = self._options.folds
        return bool(self._watched) or not (choice.is_auto(folds) or folds == 0)

    @property
    def _is_read(self) -> bool:
        """Whether `held_out_error` takes them in.

        Trials must be judged on the same rows, though only some may be light enough for folds.
        """
        must_compare = self.fit.trial or HELD_OUT_ERROR in self.fit.callback_list.demanded_keys
        return not (must_compare and self.fit.data.has_validation)

    def _require_possible(self) -> None:
        if self._options.folds == 0:
            raise choice.FoldsOffError
        self._rows.require_readable()
        model = self.fit.model
        choice.check_can_copy(model, self.fit.runtime)
        n_weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        is_auto = choice.is_auto(self._options.folds)
        if is_auto and not BUDGET.folds_fit(n_weights, choice.DEFAULT_FOLDS):
            raise choice.TooCostlyError

    def check(self, features: Features) -> None:
        need = "`folds=` asks for cross-validation"
        if self._watched:
            need = f"A callback monitors {self._watched[0]!r}"
        try:
            self._require_possible()
            choice.affordable_part(features, self._options.folds, self._size(features.inputs, None))
            if not self._rows.is_stream:
                self._plan = self._make_plan(features, self._rows.of_arrays(features))
        except NoFoldsError as error:
            raise ValueError(f"{need}, and there can be no folds, because {error}.") from error
        for key in set(self._watched) - {HELD_OUT_ERROR}:
            if not (key.endswith("loss") or keras_internals.metric_behind(self.fit.model, key)):
                raise ValueError(
                    f"A callback monitors {key!r}, which is not logged. Compile the model with "
                    'that metric, or monitor "cv_loss".'
                )

    def begin(self) -> None:
        fit = self.fit
        model = fit.model
        self._start.watch_training()
        self._require_possible()
        self._rows.require_affordable()
        if not model.optimizer.built:
            raise NoFoldsError("the optimizer is built only inside the model's own eager step")
        self._first_state = self._start.first_state()
        self._settings = Settings(fit)
        self._settings.before_step(0)
        fit.callback_list.add_hook("on_train_batch_begin", self._before_step)
        fit.callback_list.add_hook("on_test_begin", self._before_validation)

    def _before_validation(self, logs: Logs | None = None) -> None:
        if self._settings:
            with Failure():  # The epoch's end meets the same error.
                self._settings.after_steps()

    def _before_step(self, step: int, logs: Logs | None = None) -> None:
        if self._settings is None:
            return
        with Failure() as failure:
            if step == 0:
                self._check_weights()
            if self._settings:
                self._settings.before_step(step)
        if failure and self._settings:
            self._settings.obstacle = failure.reason

    def prepare(self) -> None:
        fit = self.fit
        features = fit.current_features()
        taken = self._take_epoch()
        start = self._first_state
        self._first_state = []
        with holding(start), randomness.preserved():
            self._make_models(features, taken)
        self._first_epoch = taken
        fit.run.findings.record = self._record
        fit.run.findings.why_no_folds = None
        memory.remember(fit.model, self._record)
        if self._had_ended:
            self._end("they stopped before the run was interrupted")

    def _take_epoch(self) -> Taken:
        assert self._settings is not None
        averages = keras_internals.moving_averages(self.fit.model, ())
        batches = self._rows.take_batches()
        runs_user_code = self._rows.is_stream or self.fit.callback_list.runs_user_code
        return Taken(batches, self._settings.take(bool(averages)), runs_user_code)

    @property
    def _had_ended(self) -> bool:
        """In the run that this fit resumes, which then goes on as it would have."""
        run = self.fit.run
        return run.is_resumed and math.isnan(run.history.values(_LOSS).get(run.epoch - 1, 0))

    def _size(self, rows: Dataset, first: BatchLog | None) -> TrainingPlan:
        callback_list = self.fit.callback_list
        params = callback_list.owner.params
        n_epochs = params["epochs"]
        if callback_list.has_stopper:
            n_epochs = min(n_epochs, _EPOCHS_WITH_A_STOPPER)
        n_rows = int(rows.counts.sum())
        if first is None:
            n_steps = params.get("steps") or math.ceil(n_rows / DEFAULT_BATCH_SIZE)
            return TrainingPlan(n_rows, n_steps, n_epochs)
        if self._rows.is_stream:
            n_rows = first.n_rows
        n_steps = max(len(first.sizes), params.get("steps") or 0)
        # A fold's share of a batch varies by about the root of its size.
        shapes = set(zip(first.sizes, first.shapes, strict=True))
        n_shapes = sum(math.ceil(2 * math.sqrt(size)) for size, _ in shapes)
        return TrainingPlan(n_rows, n_steps, n_epochs, n_shapes)

    def _make_plan(self, features: Features, rows: Rows) -> _Plan:
        return _Plan(features, rows, choice.choose_splits(features, rows, self._options))

    def _make_models(self, known: Features, taken: Taken) -> None:
        """The model has the state of the first step."""
        fit = self.fit
        first = taken.batches
        if not first.sizes:
            raise NoFoldsError("the first epoch took no batch")
        folds = self._options.folds
        size = self._size(known.inputs, first)
        part = choice.affordable_part(known, folds, size, is_whole=not first.has_one_shape)
        to_split = self._rows.to_split(first)
        features, rows = self._rows.of_epoch(known, to_split.batches)
        earlier = memory.recall(fit.model, rows)
        own_indices = self._start.indices_kept_apart(earlier)
        apart = starting_weights.layers_with(fit.model, own_indices)
        if features is not known or any(not layer.trainable_weights for layer in apart):
            part = choice.affordable_part(features, folds, size, apart, not first.has_one_shape)
        obstacle = None if earlier else self._start.obstacle(features, rows)
        if obstacle and not (self._backup.exists or self._had_ended):
            raise NoFoldsError(obstacle)
        splits = self._splits(features, rows, earlier)
        is_partial = self._rows.is_partial(first)
        if is_partial and not splits.are_rows_independent:
            raise NoFoldsError(
                "related rows must stay together, and the first epoch showed only some of the "
                "stream. Leave out `steps_per_epoch`, or pass arrays"
            )
        with explained(choice.cannot_copy):
            table = Table(features, part.trained, rows, first, to_split.n_spare)
            recipe = OwnSteps(features.caller, part.trained, rows, table, own_indices)
            check_pace = functools.partial(choice.check_pace, part, folds, size)
            test_size = self._rows.test_batch_size(first)
            models = FoldModels(recipe, table, splits, test_size, self._options.seed, check_pace)
            models.take_in(first)
            models.prepare(taken)
        self._features = known if part.trained else None
        self._record = FoldRecord(
            rows.identity,
            rows.by_content,
            rows.inputs,
            rows.indices if features is known else None,
            splits,
            rows.data.task,
            rows.class_weight,
            is_partial,
            to_split if self._rows.may_begin_otherwise(to_split.batches) else None,
        )
        self._start_models(models, _Plan(features, rows, splits), earlier, obstacle)
        self._models = models

    def _splits(self, features: Features, rows: Rows, earlier: FoldRecord | None) -> Splits:
        if earlier is None:
            is_planned = self._plan is not None and self._plan.features is features
            plan = self._plan if self._plan and is_planned else self._make_plan(features, rows)
            self._plan = None
            return plan.splits
        splits = earlier.splits.renumbered(earlier.numbers_in(rows))
        if not choice.suits(splits, rows, self._options):
            raise NoFoldsError(_OTHER_SPLITS)
        return splits

    def _start_models(
        self, models: FoldModels, plan: _Plan, earlier: FoldRecord | None, obstacle: str | None
    ) -> None:
        """From the model's weights, an earlier fit's folds or a backup."""
        epoch = self.fit.run.epoch
        if earlier is not None:
            self._start.carry_on(models, earlier, self._record)
        with explained(choice.cannot_copy):
            first = models.predict()
        self.keys = [CV_PREFIX + key for key in first.scores]
        self._record.sample = draw_sample(
            plan.features.caller, plan.rows, first.rows, first.predicted, self._options.seed
        )
        if self._had_ended:
            losses = self.fit.run.history.values(_LOSS)
            trained = [at for at, loss in losses.items() if not math.isnan(loss)]
            self._backup.restore(models, self._record, max(trained, default=0))
            return
        if epoch > 0 and self._backup.restore(models, self._record, epoch - 1):
            if self._is_read:
                self._complete_history()
            return
        if obstacle:
            raise NoFoldsError(obstacle)
        self._keep(models, epoch - 1, first)
        if self._is_read:
            self.fit.continuation.start_error = self._error

    def _complete_history(self) -> None:
        """A backup of format 4 has the folds of the epochs that may be kept, and no errors."""
        run = self.fit.run
        for epoch in self._record.checkpoints.keys() - run.history.held_out.get(FOLDS, {}).keys():
            run.history = run.history.with_held_out(FOLDS, epoch, self._error_of(epoch))

    def _error_of(self, epoch: int) -> HeldOutError:
        error = self._meter(self._reader(self._record.recorded(epoch)))
        return error._replace(rows=self._record.identity)

    def begin_epoch(self) -> None:
        """It keeps the folds of the epochs whose weights the model may yet end with."""
        self._record.checkpoints = self.fit.still_wanted(self._record.checkpoints)

    def is_due(self, epoch: Epoch) -> bool:
        return True

    def measure(self, epoch: Epoch) -> None:
        """The first call in an epoch comes before any other callback has had its turn."""
        models = self._models
        if models is None:
            return
        if epoch.number == self._trained_epoch:
            self._check_weights()
            return
        self._trained_epoch = epoch.number
        taken = self._first_epoch
        self._first_epoch = None
        try:
            if taken is None:
                taken = self._take_epoch()
                models.take_in(taken.batches)
        except LeftOutError as error:
            self._withdraw(str(error))
            return
        obstacle = self._obstacle()
        if obstacle:
            self._end(obstacle)
            return
        with randomness.preserved():
            try:
                models.train_epoch(epoch.number, taken)
            except choice.TooCostlyError as error:
                self._end(str(error))
                return
            self._keep(models, epoch.number, models.predict())

    def _obstacle(self) -> str | None:
        if self._features and self._features is not self.fit.current_features():
            return CHANGED_WEIGHTS
        return self._settings.obstacle if self._settings else None

    def _keep(self, models: FoldModels, epoch: int, held_out: FoldPredictions) -> None:
        with as_if_ended(self.fit.model, self.fit.callback_list.callbacks):
            signature = Signature.of(self.fit.model)
        self._checksum = self._present_checksum()
        self._scores = held_out.scores
        self._record.checkpoints[epoch] = Checkpoint(signature, models.weights_as_ended(), held_out)
        self._error = self._error_of(epoch)

    def _present_checksum(self) -> int:
        fit = self.fit
        with as_if_ended(fit.model, fit.callback_list.callbacks):
            weights = [weight.value for weight in fit.model.trainable_weights]
            return quick_checksum(weights, fit.runtime.on_accelerator)

    def _check_weights(self) -> None:
        if self._models and self._present_checksum() != self._checksum:
            self._end(CHANGED_WEIGHTS)

    def _withdraw(self, reason: str) -> None:
        """Their earlier epochs then say nothing of this model either."""
        self._end(reason)
        self._record.checkpoints = {}
        self.fit.run.findings.record = None

    def _end(self, reason: str, is_failure: bool = False) -> None:
        self.close(reason)
        line = f"the folds have ended, because {reason}. cv_ keys are NaN from now on."
        if is_failure or self.is_asked_for:
            warn(f"DBCCallback: {line}")
        else:
            self.fit.say(line)

    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        run = self.fit.run
        if failure:
            self.fit.has_diverged |= failure.has_diverged
            self._end(f"they failed in epoch {epoch.number + 1} ({failure.description})", True)
        logs = {key: self._scores.get(key.removeprefix(CV_PREFIX), math.nan) for key in self.keys}
        run.note(logs)
        curves = {key.removeprefix(CV_PREFIX): run.history.values(key) for key in self.keys}
        self._record.curves = curves
        if self._is_read:
            error = self._error._replace(rows=self._record.identity)
            run.note_held_out(FOLDS, error)
        return logs

    def back_up(self) -> None:
        if self._models and self._trained_epoch is not None:
            self._backup.save(self._models, self._record, self._trained_epoch)

    def end(self) -> None:
        """Leave what a second fit needs in order to go on."""
        if self._models:
            self._record.optimizer = weakref.ref(self.fit.model.optimizer)
            self._record.frozen = starting_weights.frozen_values(self.fit.model)
            self._record.iterations = n_steps_of(self.fit.model)
            self._record.optimizer_state = self._models.state().on_host().optimizer
            self._record.move_to_host()

    def close(self, reason: str) -> None:
        findings = self.fit.run.findings
        if self._models or findings.record is None:
            findings.why_no_folds = reason
        if self._models:
            self._record.first_epoch = None
            with Failure() as failure:
                self._record.move_to_host()
            if failure:  # What ended them may have cost the device their weights.
                self._record.checkpoints = {}
        self._models = None
        self._settings = None
        self._first_epoch = None
        self._features = None
        self._plan = None
        self._trained_epoch = self.fit.run.epoch
        self._first_state = []
        self._scores = {}
        self._error = HeldOutError()
        self._rows.close()
