"""The folds of one running fit."""

import math
import weakref
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.final_weights import Variable, as_if_ended, holding, training_state
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.callbacks.measurements.fold_backup import FoldBackup
from keras_dbc.callbacks.measurements.fold_rows import FoldRows
from keras_dbc.folds import choice, memory
from keras_dbc.folds.fold_models import FoldModels
from keras_dbc.folds.memory import FoldPredictions, FoldRecord, FoldState, Moment
from keras_dbc.folds.rows import DEFAULT_BATCH_SIZE, Rows
from keras_dbc.folds.splits import Splits
from keras_dbc.folds.starting_weights import may_have_seen
from keras_dbc.held_out import Scores
from keras_dbc.held_out.error import ErrorMeter
from keras_dbc.models.copied_part import CopiedPart
from keras_dbc.models.features import Features
from keras_dbc.models.held_out import HeldOutReader
from keras_dbc.models.signature import Signature
from keras_dbc.stopping.curves import CV_PREFIX, FOLDS, HELD_OUT_ERROR, HeldOutError
from keras_dbc.utils import randomness
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import LeftOutError, NoFoldsError, warn
from keras_dbc.utils.failures import Failure

_EPOCHS_WITH_A_STOPPER = 100  # beyond which `epochs` is taken for a limit that is never reached
_LOSS = f"{CV_PREFIX}loss"
_SEEN = (
    "the model's starting weights may have been trained on these rows already, and no folds were "
    "kept from then. Use the callback from the first fit on, or pass folds=5 if the weights come "
    "from other data"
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
        self._rows = FoldRows(fit)
        self._plan: _Plan | None = None  # if `check` has made it
        self._start: list[tuple[Variable, np.ndarray]] = []
        self._rates: dict[int, float] = {}  # by step, if a callback may set them between steps
        self._models: FoldModels | None = None  # until they end
        self._signature: Signature | None = None  # of the weights that they have followed
        self._trained_epoch: int | None = None
        self._scores: Scores = {}
        self._error = HeldOutError()
        self._reader = HeldOutReader(fit.model, fit.options.model)
        self._meter = ErrorMeter()
        if fit.callback_list.has_custom_step_hook:
            fit.callback_list.add_hook("on_train_batch_begin", self._note_rate)
        with Failure():  # `begin` meets the same error.
            self._require_possible()
            if fit.data.watch and not fit.model.optimizer.built:
                fit.data.watch.peeks = True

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
            self._copied_part(features)
            if not self._rows.is_stream:
                self._plan = self._make_plan(features)
        except NoFoldsError as error:
            raise ValueError(f"{need}, and there can be no folds, because {error}.") from error
        for key in set(self._watched) - {HELD_OUT_ERROR}:
            if not (key.endswith("loss") or keras_internals.metric_behind(self.fit.model, key)):
                raise ValueError(
                    f"A callback monitors {key!r}, which is not logged. Compile the model with "
                    'that metric, or monitor "cv_loss".'
                )

    def begin(self) -> None:
        model = self.fit.model
        self._require_possible()
        if not model.optimizer.built:
            raise NoFoldsError("the optimizer is built only inside the model's own eager step")
        self._start = training_state(model)

    def prepare(self) -> None:
        fit = self.fit
        features = fit.current_features()
        part = self._copied_part(features)
        plan = self._plan
        if plan is None or plan.features is not features:
            plan = self._make_plan(features)
        start = self._start
        self._start = []
        with holding(start):
            self._make_models(plan, part)
        fit.run.findings.record = self._record
        fit.run.findings.why_no_folds = None
        memory.remember(fit.model, self._record)
        if self._had_ended:
            self._end("they stopped before the run was interrupted")

    @property
    def _had_ended(self) -> bool:
        """In the run that this fit resumes, which then goes on as it would have."""
        run = self.fit.run
        return run.is_resumed and math.isnan(run.history.values(_LOSS).get(run.epoch - 1, 0))

    def _copied_part(self, features: Features) -> CopiedPart:
        callback_list = self.fit.callback_list
        params = callback_list.owner.params
        n_rows = int(features.inputs.counts.sum())
        n_steps = params.get("steps") or math.ceil(n_rows / DEFAULT_BATCH_SIZE)
        n_epochs = params["epochs"]
        if callback_list.has_stopper:
            n_epochs = min(n_epochs, _EPOCHS_WITH_A_STOPPER)
        return choice.affordable_part(features, self._options.folds, n_rows, n_steps, n_epochs)

    def _make_plan(self, features: Features) -> _Plan:
        rows = self._rows.among(features.inputs)
        return _Plan(features, rows, choice.choose_splits(features, rows, self._options))

    def _make_models(self, plan: _Plan, part: CopiedPart) -> None:
        """The model has the state of the first step."""
        features, rows, splits = plan
        epoch = self.fit.run.epoch
        earlier = memory.recall(self.fit.model, rows)
        is_suspect = earlier is None and may_have_seen(features.caller, rows)
        is_refused = is_suspect and choice.is_auto(self._options.folds)
        if is_refused and not (self._backup.exists or self._had_ended):
            raise NoFoldsError(_SEEN)
        if earlier is not None:
            splits = earlier.splits.renumbered(earlier.numbers_in(rows))
        schedule = self._rows.schedule(rows)
        models = choice.make_fold_models(features, part, rows, splits, schedule, self._options.seed)
        self._models = models
        self._record = models.record()
        if earlier is not None:
            self._continue(models, earlier, epoch)
        first = choice.first_prediction(models)
        self.keys = [CV_PREFIX + key for key in first.scores]
        if self._had_ended:
            losses = self.fit.run.history.values(_LOSS)
            trained = [at for at, loss in losses.items() if not math.isnan(loss)]
            self._backup.restore(models, self._record, max(trained, default=0))
            return
        if epoch > 0 and self._backup.restore(models, self._record, epoch - 1):
            if self._is_read:
                self._complete_history()
            return
        if is_refused:
            raise NoFoldsError(_SEEN)
        if is_suspect:
            warn(
                "The model's starting weights already fit these rows. If they were trained on "
                "them, the folds have seen their held-out rows, and every cv_ value is too good."
            )
        self._keep(models, epoch - 1, first)
        if self._is_read:
            self.fit.continuation.start_error = self._error

    def _complete_history(self) -> None:
        """A backup of format 4 has the folds of the epochs that may be kept, and no errors."""
        run = self.fit.run
        for epoch in self._record.moments.keys() - run.history.held_out.get(FOLDS, {}).keys():
            run.history = run.history.with_held_out(FOLDS, epoch, self._error_of(epoch))

    def _error_of(self, epoch: int) -> HeldOutError:
        error = self._meter(self._reader(self._record.recorded(epoch)))
        return error._replace(rows=self._record.identity)

    def _continue(self, models: FoldModels, earlier: FoldRecord, first_epoch: int) -> None:
        model = self.fit.model
        epoch = earlier.epoch_of(model)
        assert epoch is not None
        is_same = earlier.optimizer is not None and earlier.optimizer() is model.optimizer
        is_same = is_same and earlier.iterations == _n_steps(model)
        slots = earlier.optimizer_state if is_same else []
        models.load(FoldState(earlier.moments[epoch].weights.weights, slots))
        if first_epoch > 0 and np.array_equal(earlier.by_content, self._record.by_content):
            moments = earlier.moments
            self._record.moments = {at: moments[at] for at in moments if at < first_epoch}

    def begin_epoch(self) -> None:
        """It keeps the folds of the epochs whose weights the model may yet end with."""
        self._rates = {}
        self._check_weights()
        self._record.moments = self.fit.still_wanted(self._record.moments)

    def _note_rate(self, step: int, logs: Logs | None = None) -> None:
        if self._models or self._trained_epoch is None:
            with Failure():  # `measure` meets the same error.
                self._rates[step] = self._present_rate()

    def _present_rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self.fit.model.optimizer.learning_rate))

    def _step_rates(self, models: FoldModels) -> np.ndarray | float:
        if models.recipe.rate is None:
            return 0.0
        if not self._rates:
            return self._present_rate()
        latest = np.searchsorted(list(self._rates), np.arange(models.schedule.n_steps), "right") - 1
        return np.array(list(self._rates.values()))[latest]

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
        try:
            self._rows.require_same()
        except LeftOutError as error:
            self._withdraw(str(error))
            return
        with randomness.preserved():
            models.train_epoch(epoch.number, self._step_rates(models))
            self._keep(models, epoch.number, models.predict())

    def _keep(self, models: FoldModels, epoch: int, held_out: FoldPredictions) -> None:
        self._signature = self._present_signature()
        self._scores = held_out.scores
        self._record.moments[epoch] = Moment(self._signature, models.weights_as_ended(), held_out)
        self._error = self._error_of(epoch)

    def _present_signature(self) -> Signature:
        with as_if_ended(self.fit.model, self.fit.callback_list.callbacks):
            return Signature.of(self.fit.model)

    def _check_weights(self) -> None:
        if self._models and self._present_signature() != self._signature:
            self._end("a callback changed or unfroze the model's weights, which they cannot follow")

    def _withdraw(self, reason: str) -> None:
        """Their earlier epochs then say nothing of this model either."""
        self._end(reason)
        self._record.moments = {}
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
            self._record.iterations = _n_steps(self.fit.model)
            self._record.optimizer_state = self._models.state().optimizer

    def close(self, reason: str) -> None:
        findings = self.fit.run.findings
        if self._models or findings.record is None:
            findings.why_no_folds = reason
        self._models = None
        self._plan = None
        self._trained_epoch = self.fit.run.epoch
        self._start = []
        self._scores = {}
        self._error = HeldOutError()
        self._rows.close()


def _n_steps(model: keras.Model) -> int:
    return int(keras.ops.convert_to_numpy(model.optimizer.iterations))
