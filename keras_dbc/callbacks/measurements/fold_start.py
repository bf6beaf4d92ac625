"""The weights that a fit's folds start from, which must not have seen their held-out rows."""

import keras
import numpy as np

from keras_dbc.backends.base import overrides
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.final_weights import Variable, training_state
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.fold_backup import FoldBackup
from keras_dbc.folds import choice, starting_weights
from keras_dbc.folds.fold_models import FoldModels
from keras_dbc.folds.memory import FoldRecord, FoldState
from keras_dbc.folds.own_steps import is_small
from keras_dbc.folds.rows import Rows
from keras_dbc.models.features import Features
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure

_MAY_HAVE_SEEN = (
    "the model's starting weights may have been trained on these rows already, and no folds were "
    "kept from then. Use the callback from the first fit on, or pass folds=5 if the weights come "
    "from other data"
)
_NO_BACKUP = "the run is resumed, and the backup has no folds for these rows that can be read"


class FoldStart:
    """They are the model's own, an earlier fit's folds' or a backup's."""

    def __init__(self, fit: MeasuredFit, backup: FoldBackup) -> None:
        self._fit = fit
        self._backup = backup
        self._first_values: dict[keras.Layer, bytes] = {}  # of the layers that the fit trains

    def watch_training(self) -> None:
        """With folds or without, so that a later fit's are not started from these layers."""
        fit = self._fit
        if fit.runtime.runs_alone and not fit.runtime.is_distributed:
            layers = starting_weights.trained_layers(fit.model)
            self._first_values = {layer: starting_weights.first_values(layer) for layer in layers}
            fit.callback_list.add_hook("on_epoch_end", self._note_training)

    def _note_training(self, epoch: int, logs: Logs | None = None) -> None:
        if self._first_values:
            with Failure():
                starting_weights.note_training(self._first_values, self._fit.data.dataset())
        self._first_values = {}

    def first_state(self) -> list[tuple[Variable, np.ndarray]]:
        """The model's, as `holding` takes it. Call it just before the first step."""
        model = self._fit.model
        variables, values = zip(*_starting_state(model), strict=True)
        first = self._backup.first_state(list(values), self._fit.run.epoch, n_steps_of(model))
        return list(zip(variables, first, strict=True))

    def indices_kept_apart(self, earlier: FoldRecord | None) -> list[int]:
        """Those of the variables that earlier folds have trained, which may be frozen by now."""
        epoch = earlier.epoch_of(self._fit.model) if earlier else None
        if earlier is None or epoch is None:
            return self._backup.indices
        return list(earlier.checkpoints[epoch].weights.weights)

    def obstacle(self, features: Features, rows: Rows) -> str | None:
        """Why new folds must not start from the model's weights, if so."""
        fit = self._fit
        if fit.run.is_resumed:
            return _NO_BACKUP
        seen = starting_weights.layers_that_saw(fit.model, rows.data)
        if seen:
            return (
                f"the layer {seen[0].name!r} has been trained on these rows already, by an earlier "
                "fit whose folds do not continue here. Use validation data, or new layers"
            )
        if not starting_weights.may_have_seen(features.caller, rows):
            return None
        if choice.is_auto(fit.options.folds) or self._backup.exists:
            return _MAY_HAVE_SEEN
        warn(
            "The model's starting weights already fit these rows. If they were trained on "
            "them, the folds have seen their held-out rows, and every cv_ value is too good."
        )
        return None

    def carry_on(self, models: FoldModels, earlier: FoldRecord, record: FoldRecord) -> None:
        """From the `earlier` folds, whose epochs the new `record` may go back to."""
        first_epoch = self._fit.run.epoch
        model = self._fit.model
        epoch = earlier.epoch_of(model)
        assert epoch is not None
        is_same = earlier.optimizer is not None and earlier.optimizer() is model.optimizer
        is_same = is_same and earlier.iterations == n_steps_of(model)
        slots = earlier.optimizer_state if is_same else []
        models.load(FoldState(earlier.checkpoints[epoch].weights.weights, slots))
        if first_epoch > 0 and np.array_equal(earlier.by_content, record.by_content):
            checkpoints = earlier.checkpoints
            record.checkpoints = {at: checkpoints[at] for at in checkpoints if at < first_epoch}


def n_steps_of(model: keras.Model) -> int:
    return int(keras.ops.convert_to_numpy(model.optimizer.iterations))


def _starting_state(model: keras.Model) -> list[tuple[Variable, np.ndarray]]:
    """A frozen layer may count its calls, and the model's own step may change any weight."""
    state = training_state(model)
    known = {id(variable) for variable, _ in state}
    has_own_step = overrides(model, "train_step")
    for weight in model.weights:
        if id(weight) not in known and (has_own_step or is_small(weight)):
            state.append((weight, np.array(keras.ops.convert_to_numpy(weight))))
    return state
