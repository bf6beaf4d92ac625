"""The folds of one running fit."""

import math
import weakref
from collections.abc import Callable, Collection
from typing import Any

import keras
import numpy as np

from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.final_weights import as_if_ended
from keras_dbc.callbacks.fold_backup import FoldBackup
from keras_dbc.callbacks.training_data import TrainingData
from keras_dbc.cross_validation import choice, memory
from keras_dbc.cross_validation.error import FoldError, fold_error
from keras_dbc.cross_validation.fold_models import FoldModels, Schedule
from keras_dbc.cross_validation.memory import FoldRecord, FoldState, Moment, Signature
from keras_dbc.cross_validation.rows import DEFAULT_BATCH_SIZE, Rows, rows_like, rows_of_arrays
from keras_dbc.cross_validation.scoring import HeldOut, Scores
from keras_dbc.cross_validation.starting_weights import may_have_seen
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.stopping.curves import CV_PREFIX
from keras_dbc.utils import randomness
from keras_dbc.utils.errors import NoFoldsError, warn
from keras_dbc.utils.failures import Failure

_EPOCHS_WITH_A_STOPPER = 100  # beyond which `epochs` is taken for a limit that is never reached
_SEEN = (
    "the model's starting weights may have been trained on these rows already, and no folds were "
    "kept from then. Use the callback from the first fit on, or pass folds=5 if the weights come "
    "from other data"
)


class FoldRun:
    """Raises `NoFoldsError` if there are to be none, here or in `begin`.

    Attributes:
        error: The folds' error after the latest epoch, which the stopping rule reads.
        why_ended: Why they no longer train, or None.
    """

    def __init__(
        self,
        features: Features | None,
        data: TrainingData,
        options: Options,
        callback_list: CallbackListAdapter,
    ) -> None:
        if data.fit is None:
            raise NoFoldsError("the model is not trained by Keras's own `fit`")
        if features is None:
            raise NoFoldsError("the data can be read only once, or memory ran out. Pass arrays")
        self._features = features
        self._options = options
        self._callback_list = callback_list
        self._backup = FoldBackup(callback_list)
        self._rates: dict[int, float] = {}  # by step, if a callback may set them between steps
        self._trained_epoch: int | None = None
        self._scores: Scores = {}
        self.error = FoldError()
        self.has_diverged = False
        self.why_ended: str | None = None

        fit = data.fit
        choice.check_can_copy(self._model, features.caller.runtime)
        n_rows = int(features.inputs.counts.sum())
        n_steps = callback_list.owner.params.get("steps") or math.ceil(n_rows / DEFAULT_BATCH_SIZE)
        self._part = choice.affordable_part(
            features, options.folds, n_rows, n_steps, self._n_epochs
        )
        if data.is_fits_own:
            self.rows = rows_of_arrays(features.inputs, fit.y, fit.sample_weight, fit.class_weight)
        else:
            labels = options.model.label_format(self._model, fit.class_weight)
            self.rows = rows_like(features.inputs, fit.x, fit.y, fit.sample_weight, labels)
        self._schedule = _schedule(self.rows, fit.batch_size, fit.steps_per_epoch, fit.shuffle)
        earlier = memory.recall(self._model, self.rows)
        self._earlier = earlier if earlier and earlier.own is None else None
        self._is_suspect = self._earlier is None and may_have_seen(features.caller, self.rows)
        if self._is_suspect and choice.is_auto(options.folds) and not self._backup.exists:
            raise NoFoldsError(_SEEN)
        self._prepare()

    @property
    def _model(self) -> keras.Model:
        """On JAX, asking the callback for it also brings the weights back from training."""
        return self._callback_list.owner.model

    @property
    def _n_epochs(self) -> int:
        n_epochs = self._callback_list.owner.params["epochs"]
        return (
            min(n_epochs, _EPOCHS_WITH_A_STOPPER) if self._callback_list.has_stopper else n_epochs
        )

    def _prepare(self) -> None:
        rows = self.rows
        if self._earlier is None:
            splits = choice.choose_splits(self._features, rows, self._options)
        else:
            splits = self._earlier.splits.renumbered(self._earlier.numbers_in(rows))
        self.models: FoldModels = choice.make_fold_models(
            self._features, self._part, rows, splits, self._schedule, self._options.seed
        )
        self.record = self.models.record()
        self._signature = self._present_signature()
        if self._earlier is not None:
            self._continue(self._earlier)
        self._start = choice.first_prediction(self.models)
        self.keys = [CV_PREFIX + key for key in self._start.scores]
        if self.models.recipe.rate is not None:
            self._callback_list.add_step_hook(self._note_rate)

    def _continue(self, earlier: FoldRecord) -> None:
        epoch = earlier.epoch_of(self._model)
        assert epoch is not None
        optimizer = self._model.optimizer
        is_same = earlier.optimizer is not None and earlier.optimizer() is optimizer
        is_same = is_same and earlier.iterations == int(
            keras.ops.convert_to_numpy(optimizer.iterations)
        )
        slots = earlier.optimizer_state if is_same else []
        self.models.load(FoldState(earlier.moments[epoch].weights.weights, slots))
        if np.array_equal(earlier.by_content, self.record.by_content):
            self.record.moments = dict(earlier.moments)

    def begin(self, epoch: int) -> None:
        """Before the fit's first epoch, when every callback has had its turn to load weights."""
        moments = self.record.moments
        self.record.moments = {at: moments[at] for at in moments if at < epoch and epoch > 0}
        self._earlier = None
        if epoch > 0 and self._backup.restore(self.models, self.record, epoch - 1):
            self._signature = self._present_signature()
            memory.remember(self._model, self.record)
            return
        if self._have_weights_changed():
            self._is_suspect = may_have_seen(self._features.caller, self.rows)
            self.models.restart()
            self._start = choice.first_prediction(self.models)
        if self._is_suspect:
            if choice.is_auto(self._options.folds):
                raise NoFoldsError(_SEEN)
            warn(
                "The model's starting weights already fit these rows. If they were trained on "
                "them, the folds have seen their held-out rows, and every cv_ value is too good."
            )
        memory.remember(self._model, self.record)
        self._note(epoch - 1, self._start)

    def begin_epoch(self, wanted: Collection[int | None]) -> None:
        """`wanted` has the epochs whose weights the model may yet end with."""
        self._rates = {}
        self.check_weights()
        moments = self.record.moments
        kept = {*wanted, *self._callback_list.best_epochs, max(moments, default=None)}
        self.record.moments = {epoch: moments[epoch] for epoch in moments if epoch in kept}

    def _note_rate(self, step: int, logs: dict[str, Any] | None = None) -> None:
        self._rates[step] = self._present_rate()

    def _present_rate(self) -> float:
        rate = self._model.optimizer.learning_rate
        return float(keras.ops.convert_to_numpy(rate))

    def _step_rates(self) -> np.ndarray | float:
        if self.models.recipe.rate is None:
            return 0.0
        if not self._rates:
            return self._present_rate()
        latest = np.searchsorted(list(self._rates), np.arange(self._schedule.n_steps), "right") - 1
        return np.array(list(self._rates.values()))[latest]

    def end_epoch(self, epoch: int) -> None:
        """Train the folds, unless that has been done. No other callback has had this hook yet."""
        if epoch == self._trained_epoch:
            self.check_weights()
            return
        self._trained_epoch = epoch
        self._scores = {}
        self.error = FoldError()
        if self.why_ended:
            return
        with Failure() as failure, randomness.preserved():
            self.models.train_epoch(epoch, self._step_rates())
            self._note(epoch, self.models.predict())
        if failure:
            self.has_diverged = failure.has_diverged
            self._end(f"they failed in epoch {epoch + 1} ({failure.description})", warn)

    def _note(self, epoch: int, held_out: HeldOut) -> None:
        self._signature = self._present_signature()
        self._scores = held_out.scores
        self.error = fold_error(self._features, self.rows, held_out)
        weights = self.models.weights_as_ended()
        self.record.moments[epoch] = Moment(self._signature, weights, held_out)

    def _present_signature(self) -> Signature:
        with as_if_ended(self._model, self._callback_list.callbacks):
            return Signature.of(self._model)

    def _have_weights_changed(self) -> bool:
        return self._present_signature() != self._signature

    def check_weights(self) -> None:
        if not self.why_ended and self._have_weights_changed():
            reason = "a callback changed or unfroze the model's weights, which they cannot follow"
            self._end(reason, print if choice.is_auto(self._options.folds) else warn)

    def _end(self, reason: str, say: Callable[[str], None]) -> None:
        self.why_ended = reason
        self._scores = {}
        self.error = FoldError()
        say(f"DBCCallback: the folds have ended, because {reason}. cv_ keys are NaN from now on.")

    @property
    def logs(self) -> Scores:
        return {key: self._scores.get(key.removeprefix(CV_PREFIX), math.nan) for key in self.keys}

    def back_up(self) -> None:
        if not self.why_ended and self._trained_epoch is not None:
            self._backup.save(self.models, self.record, self._trained_epoch)

    def end(self) -> None:
        """Leave what a second fit needs in order to go on."""
        if not self.why_ended:
            optimizer = self._model.optimizer
            self.record.optimizer = weakref.ref(optimizer)
            self.record.iterations = int(keras.ops.convert_to_numpy(optimizer.iterations))
            self.record.optimizer_state = self.models.state().optimizer


def _schedule(
    rows: Rows, batch_size: int | None, n_steps: int | None, shuffle: bool | str
) -> Schedule:
    """As `fit` works it out. A stream is taken to shuffle itself."""
    usual_size = math.ceil(len(rows) / n_steps) if n_steps else DEFAULT_BATCH_SIZE
    batch_size = rows.batch_size or batch_size or usual_size
    n_steps = n_steps or math.ceil(len(rows) / batch_size)
    return Schedule(n_steps, batch_size, bool(shuffle or rows.batch_size))
