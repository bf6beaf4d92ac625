"""The other callbacks of a fit: they see our keys wherever they stand, and read them safely.

The running list gets extra turns for our callbacks. The user's callbacks and list are left alone.
"""

import functools
from typing import Any

import keras

from keras_dbc.backends import keras_internals
from keras_dbc.callbacks.guards import Hook, guarded_hook, prepare_monitors, watched_keys
from keras_dbc.callbacks.trials import Trial


class _Turn(keras.callbacks.Callback):
    """A further place in the list for `owner`, at an epoch's end."""

    def __init__(self, owner: Any, hook: Hook) -> None:
        super().__init__()
        self.owner, self.on_epoch_end = owner, hook


class _StepTurn(_Turn):
    """The same, at a training step's beginning."""

    def __init__(self, owner: Any, hook: Hook) -> None:
        super().__init__(owner, lambda epoch, logs: None)
        self.on_train_batch_begin = hook


class _Guard:
    """Passes every hook on to `callback`, but has another for an epoch's end."""

    def __init__(self, owner: Any, callback: Any, hook: Hook) -> None:
        self.owner = owner
        self.callback = callback
        self.on_epoch_end = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self.callback, name)


class CallbackListAdapter:
    """The list that is beginning `owner`. Changes to it count from the next hook on.

    Attributes:
        callbacks: As the user gave them.
    """

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self._list = keras_internals.find_callback_list(owner.model)
        self.leave()  # in case its last run was interrupted
        given = (c for c in self._list.callbacks if not isinstance(c, _Turn))
        self.callbacks = [c.callback if isinstance(c, _Guard) else c for c in given]

    def of_type(self, kind: type) -> list[Any]:
        return [callback for callback in self.callbacks if isinstance(callback, kind)]

    @property
    def trial(self) -> Trial | None:
        return Trial.among(self.callbacks)

    @property
    def has_stopper(self) -> bool:
        return any(hasattr(callback, "stopped_epoch") for callback in self.callbacks)

    @property
    def best_epochs(self) -> list[int]:
        """Those to which Keras's own stoppers may go back."""
        return [stopper.best_epoch for stopper in self.of_type(keras.callbacks.EarlyStopping)]

    def add_step_hook(self, hook: Hook) -> None:
        """Run it last before each step, if a callback of the user's own acts between steps.

        It is left out otherwise, since on JAX it would make each step wait for the last.
        """
        names = "on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end"
        hooks = [getattr(callback, name) for callback in self.callbacks for name in names]
        modules = [getattr(each, "__module__", None) or "" for each in hooks]
        if not all(module.startswith(("keras.", "keras_tuner.")) for module in modules):
            self._list.callbacks = [*self._list.callbacks, _StepTurn(self.owner, hook)]

    def add_turns(self, kind: type, early: Hook, late: Hook) -> None:
        """Run `early` before each earlier callback of this kind, and `late` after later ones."""
        running = self._list.callbacks
        if self.owner in running:  # it may be run by a callback of the user's own instead
            place, turn = running.index(self.owner), functools.partial(_Turn, self.owner)
            groups = [[turn(early), c] if isinstance(c, kind) else [c] for c in running[:place]]
            groups += [[self.owner], *([c, turn(late)] for c in running[place + 1 :])]
            self._list.callbacks = [callback for group in groups for callback in group]

    @property
    def watched_keys(self) -> list[str]:
        """Those of ours that the callbacks monitor or tune on."""
        model = self.owner.model
        return [key for callback in self.callbacks for key in watched_keys(callback, model)]

    def guard(self, logged: list[str]) -> None:
        """Make Keras's monitors and KerasTuner understand our keys."""
        prepare_monitors(self.callbacks, logged, self.owner.model)

        def guarded(callback: Any) -> Any:
            hook = guarded_hook(callback, self.callbacks, self.owner.model)
            return _Guard(self.owner, callback, hook) if hook else callback

        if self.owner in self.callbacks:
            self._list.callbacks = list(map(guarded, self._list.callbacks))

    def leave(self) -> None:
        running = self._list.callbacks
        own = [c for c in running if isinstance(c, _Turn | _Guard) and c.owner is self.owner]
        staying = (c for c in running if not (c in own and isinstance(c, _Turn)))
        self._list.callbacks = [c.callback if c in own else c for c in staying]
