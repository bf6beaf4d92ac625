"""The model's own `test_step`, compiled so that it also gives what its loss was shown."""

from collections.abc import Callable

import keras

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.models import showing
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.failures import Failure

_SHOWN = "keras_dbc"  # the key in a step's logs, and the attribute that keeps the compiled step

Show = Callable[[Nested, dict[str, Nested], Nested], None]
"""Takes a batch, the step's logs, and (targets, outputs, what is attached to those) or None."""


class ShowingStep:
    """It takes the place of `test_function` for one call at a time, so none is left behind."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._runtime = backends.runtime_for(model)
        self._usual = model.test_step
        # If the first cannot be compiled, the second still runs the batch that has been drawn.
        self._steps = [
            keras_internals.compiled_test_step(model, step) for step in (self._step, self._usual)
        ]

    @classmethod
    def of(cls, model: keras.Model) -> "ShowingStep":
        """In `on_test_begin`. It lasts as long as Keras's own function, so it compiles as often."""
        attributes = vars(model.test_function)
        if _SHOWN not in attributes:
            attributes[_SHOWN] = cls(model)
        return attributes[_SHOWN]

    def _step(self, *arguments: Nested) -> Nested:
        with showing.noting_loss_calls(self._model) as calls:
            result = self._usual(*arguments)
        logs, *state = result if keras.config.backend() == "jax" else [result]
        shown = showing.shown_in(calls)
        if shown is not None:
            logs = {**logs, _SHOWN: keras.tree.map_structure(self._whole, shown)}
        return (logs, *state) if state else logs

    def _whole(self, tensor: Nested) -> Nested:
        return None if tensor is None else self._runtime.from_all_replicas(tensor)

    def take_next_call(self, show: Show) -> None:
        """In `on_test_batch_begin`. `show` must not raise."""
        attributes = vars(self._model)
        usual = attributes["test_function"]

        def test_function(*arguments: Nested) -> Nested:
            attributes["test_function"] = usual
            *state, source = arguments
            for batch in keras_internals.draw_step(source, self._model):
                logs, *state = self._run(state, batch)
                shown = logs.pop(_SHOWN, None)
                show(batch, logs, shown)
            return (logs, *state) if state else logs

        attributes["test_function"] = test_function

    def _run(self, state: list[Nested], batch: Nested) -> list[Nested]:
        if len(self._steps) > 1:
            with Failure():
                return self._steps[0](state, batch)
            del self._steps[0]
        return self._steps[0](state, batch)
