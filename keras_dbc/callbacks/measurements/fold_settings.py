"""What callbacks do to the model between its steps, which the folds must follow or end at."""

import sys

import keras
import numpy as np

from keras_dbc.backends.base import Tensors
from keras_dbc.backends.checksums import quick_checksum
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.folds.fold_models import Setting
from keras_dbc.folds.own_steps import runs_in_python, settable_variables
from keras_dbc.models.attributes import Attributes
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.failures import Failure

CHANGED_WEIGHTS = "a callback changed or unfroze the model's weights, which they cannot follow"
_TRACED = "keras_dbc"  # the attribute of `train_function` that keeps what its trace saw


class Settings:
    """Make it just before the first step.

    Attributes:
        obstacle: What a callback has done that the folds cannot follow, if anything.
    """

    def __init__(self, fit: MeasuredFit) -> None:
        model = fit.model
        self._model = model
        self._optimizer = model.optimizer
        self._on_accelerator = fit.runtime.on_accelerator
        self._watches_steps = fit.callback_list.has_custom_step_hook
        self._trainable = model.trainable_variables
        self._settable = settable_variables(model)
        self._in_state = [*self._trainable, *model.non_trainable_variables]
        self._in_state += model.optimizer.variables
        self._values = self._read(None)  # as last seen
        self._weights: int | None = None  # their checksum after the last step that was watched
        self._changed_by_steps: set[int] = set()
        self._attributes: Attributes | None = None
        self._by_step: dict[int, Setting] = {}
        self._first_values = self._values
        self._have_steps_ended = False  # in this epoch
        self.obstacle: str | None = None

    def before_step(self, step: int) -> None:
        """Once every callback has had its turn."""
        self._have_steps_ended = False
        if self._watches_steps:
            self._watch_next_call(step)
        elif step == 0:
            self._note_callbacks(0, None)

    def _watch_next_call(self, step: int) -> None:
        """It takes the place of `train_function` for one call, so nothing is left behind."""
        attributes = vars(self._model)
        usual = attributes["train_function"]
        is_jax = keras.config.backend() == "jax"

        def train_function(*arguments: Nested) -> Nested:
            attributes["train_function"] = usual
            with Failure() as before:
                self._note_callbacks(step, arguments[0] if is_jax else None)
            result = usual(*arguments)
            with Failure() as after:
                state = result[1] if is_jax else None
                self._note_steps(self._read(state))
                self._weights = self._checksum(state)
                self._attributes = Attributes(self._model) if self._attributes else None
            if before or after:
                self.obstacle = (before or after).reason
            return result

        attributes["train_function"] = train_function

    def _tensors(self, variables: list[keras.Variable], state: Nested) -> Tensors:
        """While JAX trains, the values are in its `state`, and not in the model."""
        if state is None:
            return [variable.value for variable in variables]
        by_id = dict(zip(map(id, self._in_state), keras.tree.flatten(state), strict=False))
        return [by_id[id(variable)] for variable in variables]

    def _read(self, state: Nested) -> dict[int, np.ndarray]:
        pairs = zip(self._settable, self._tensors(self._settable, state), strict=True)
        return {id(variable): np.array(to_numpy(tensor)) for variable, tensor in pairs}

    def _checksum(self, state: Nested) -> int:
        return quick_checksum(self._tensors(self._trainable, state), self._on_accelerator)

    def _differing(self, values: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        old = self._values
        return {key: new for key, new in values.items() if new.tobytes() != old[key].tobytes()}

    def _note_steps(self, values: dict[int, np.ndarray]) -> None:
        self._changed_by_steps.update(self._differing(values))
        self._values = values

    def _note_callbacks(self, step: int, state: Nested) -> None:
        values = self._read(state)
        changed = self._differing(values)
        self._values = values
        has_new_weights = self._weights is not None and self._weights != self._checksum(state)
        if has_new_weights or not self._changed_by_steps.isdisjoint(changed):
            self.obstacle = CHANGED_WEIGHTS
        attributes = self._new_attributes(step)
        if step == 0:
            self._first_values = values
        if step == 0 or changed or attributes:
            self._by_step[step] = Setting(attributes, changed)

    def _new_attributes(self, step: int) -> Attributes | None:
        """A traced step keeps those of its first batch, even in a later fit."""
        model = self._model
        if not runs_in_python(model):
            if step:
                return None
            return vars(model.train_function).setdefault(_TRACED, Attributes(model))
        earlier = self._attributes
        self._attributes = Attributes(model)
        return self._attributes if step == 0 or self._attributes != earlier else None

    def after_steps(self) -> None:
        """What has changed so far is the steps' doing, and what changes later a callback's."""
        if not (self._watches_steps or self._have_steps_ended):
            rates = {id(each) for each in self._settable if "learning_rate" in each.name}
            self._changed_by_steps.update(self._differing(self._read(None)).keys() - rates)
        self._have_steps_ended = True

    def take(self, holds_averages: bool) -> dict[int, Setting]:
        """Those of the epoch that has just ended. The model may hold its weights' averages now."""
        if self._model.optimizer is not self._optimizer:
            self.obstacle = "a callback replaced the optimizer, which they cannot follow"
        self.after_steps()
        values = self._read(None)
        late = self._differing(values)
        is_watched = self._watches_steps and not holds_averages
        if is_watched and self._weights not in (None, self._checksum(None)):
            self.obstacle = CHANGED_WEIGHTS
        self._values = values
        settings = self._by_step
        self._by_step = {}
        if 0 in settings:  # The folds may come from a backup, or from an earlier fit.
            settings[0] = settings[0]._replace(values=self._of_callbacks(self._first_values))
        if self._of_callbacks(late):
            settings[sys.maxsize] = Setting(None, self._of_callbacks(late))
        return settings

    def _of_callbacks(self, values: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        return {key: value for key, value in values.items() if key not in self._changed_by_steps}
