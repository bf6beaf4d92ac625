"""All that we do to Keras's list of callbacks, and all our reading of the call stack.

Keras tells a callback of the model and of nothing else, so three things are found on the stack:

- The running `fit`, so that `DBCCallback()` needs no data of its own.
- The running `CallbackList`, so that we can work with `TensorBoard`, `BackupAndRestore` and others.
- A running trial of Optuna, which adds no callback that would tell us of it.

The running list gets three kinds of entry, which `leave` takes out again when training ends:

- Extra epoch-end hooks, so that the order in which the user lists callbacks does not matter.
- Hooks around the steps, to see the starting state, each learning rate and the validation pass.
- A wrapper around each callback that would misread our keys, or show too many. See `guards.py`.

The list that the user passed to `fit` is not changed. Of the callbacks in it, only a monitor of our
keys with mode="auto" is: it gets the right mode, which Keras cannot tell from their names.
"""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeVar

import keras
from keras.callbacks import Callback

from keras_dbc.backends import keras_internals
from keras_dbc.backends.keras_internals import FitCall
from keras_dbc.callbacks.base import Hook, MeasuringCallback
from keras_dbc.callbacks.guards import guarded_hook, refuse_tuning_on_risk, set_modes, watched_keys
from keras_dbc.callbacks.keys import OurKeys
from keras_dbc.callbacks.trials import Trial
from keras_dbc.utils.convert import library_of
from keras_dbc.utils.keys import prefix_of

_STEP_HOOKS = "on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end"
_T = TypeVar("_T")


def _call_stack() -> Iterator[FrameType]:
    """The frames of this thread, innermost first."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        yield frame


def find_fit(model: keras.Model) -> FitCall | None:
    """The arguments of the running `model.fit`, or None in a training loop of the user's own."""
    return keras_internals.find_fit(model, _call_stack())


def find_callback_list(model: keras.Model) -> keras.callbacks.CallbackList:
    """The list of `model.fit`, or else the one that is in `on_train_begin`, or an empty one."""
    fit = find_fit(model)
    if fit is not None:
        return fit.callbacks
    return keras_internals.find_beginning_list(_call_stack()) or keras.callbacks.CallbackList()


class _ExtraHook(Callback):
    """An entry in the list that runs one more hook on behalf of `owner`."""

    def __init__(self, owner: Callback, name: str, hook: Callable[..., object]) -> None:
        super().__init__()
        self.owner = owner
        setattr(self, name, hook)


class _Guard:
    """Takes the place of `callback`, and passes on every hook to it except `on_epoch_end`."""

    def __init__(self, owner: Callback, callback: Callback, on_epoch_end: Hook) -> None:
        self.owner = owner
        self.callback = callback
        self.on_epoch_end = on_epoch_end

    def __getattr__(self, name: str) -> object:
        return getattr(self.callback, name)


class CallbackListAdapter:
    """The running list, as one of our callbacks sees it. Make it in `on_train_begin`.

    Each change replaces the list that Keras is looping over, so it counts from the next hook on.

    Attributes:
        owner: Our callback.
        name, prefix: Those of a named `DBCCallback`, and of its keys. Otherwise None and "".
        callbacks: All of them, as the user gave them.
    """

    def __init__(self, owner: Callback) -> None:
        self.owner = owner
        self.name = owner.name if isinstance(owner, MeasuringCallback) else None
        self.prefix = prefix_of(self.name)
        self._list = find_callback_list(owner.model)
        self.leave()  # An interrupted run may have left entries in a list that is used again.
        self.callbacks: list[Callback] = []
        for entry in self._list.callbacks:
            if isinstance(entry, _Guard):
                self.callbacks.append(entry.callback)
            elif not isinstance(entry, _ExtraHook):
                self.callbacks.append(entry)

    def of_type(self, kind: type[_T]) -> list[_T]:
        return [callback for callback in self.callbacks if isinstance(callback, kind)]

    @property
    def measuring(self) -> list[MeasuringCallback]:
        """Every `DBCCallback`, with the unnamed one first. Another callback may run the owner."""
        callbacks = (
            self.callbacks if self.owner in self.callbacks else [self.owner, *self.callbacks]
        )
        found = [callback for callback in callbacks if isinstance(callback, MeasuringCallback)]
        return sorted(found, key=lambda callback: callback.name is not None)

    @functools.cached_property
    def our_keys(self) -> OurKeys:
        prefixes = {prefix_of(each.name) for each in self.measuring}
        fixed = {key for each in self.measuring for key in each.fixed_keys}
        return OurKeys(self.owner.model, prefixes, fixed)

    @property
    def trial(self) -> Trial | None:
        """The trial of a hyperparameter search that this fit belongs to."""
        return Trial.of_keras_tuner(self.callbacks) or Trial.of_optuna(_call_stack())

    @property
    def has_stopper(self) -> bool:
        return any(hasattr(callback, "stopped_epoch") for callback in self.callbacks)

    @property
    def best_epochs(self) -> list[int]:
        """The epochs to which Keras's own stoppers may go back."""
        return [stopper.best_epoch for stopper in self.of_type(keras.callbacks.EarlyStopping)]

    @functools.cached_property
    def demanded_keys(self) -> list[str]:
        """Those of the owner's keys, less its name, that a callback is to monitor or tune on."""
        own = OurKeys(self.owner.model, [self.prefix], self.our_keys.fixed)
        keys = [key for callback in self.callbacks for key in watched_keys(callback, own)]
        return [key.removeprefix(self.prefix) for key in keys]

    @property
    def has_custom_step_hook(self) -> bool:
        """Whether a callback of the user's own acts between steps."""
        return any(map(_has_custom_step_hook, self.callbacks))

    @property
    def runs_user_code(self) -> bool:
        """Whether a callback is the user's own, or calls a function of theirs."""
        wrappers = keras.callbacks.LambdaCallback, keras.callbacks.LearningRateScheduler
        return any(
            library_of(callback) not in ("keras", "keras_dbc") or isinstance(callback, wrappers)
            for callback in self.callbacks
        )

    def add_hook(self, name: str, hook: Callable[..., object]) -> None:
        """Run `hook` after every callback's method of this name."""
        self._list.callbacks = [*self._list.callbacks, _ExtraHook(self.owner, name, hook)]

    def add_epoch_end_hooks(self, kind: type, before_earlier: Hook, after_later: Hook) -> None:
        """Let the owner act as if it stood both first and last in the list.

        Args:
            kind: The class of the earlier callbacks that need the owner to act before them.
            before_earlier: Runs before each such callback that is listed ahead of the owner.
            after_later: Runs after each callback that is listed behind the owner.
        """
        running = self._list.callbacks
        if self.owner not in running:
            return  # A callback of the user's own runs the owner, so its position is unknown.
        position = running.index(self.owner)
        entries = []
        for callback in running[:position]:
            if isinstance(callback, kind) and not self._is_independent(callback):
                entries.append(_ExtraHook(self.owner, "on_epoch_end", before_earlier))
            entries.append(callback)
        entries.append(self.owner)
        for callback in running[position + 1 :]:
            entries.append(callback)
            if not self._is_independent(callback):
                entries.append(_ExtraHook(self.owner, "on_epoch_end", after_later))
        self._list.callbacks = entries

    def _is_independent(self, entry: Callback) -> bool:
        """One `DBCCallback` needs no hook around another's, which would double their number."""
        owner = entry.owner if isinstance(entry, _ExtraHook) else entry
        return isinstance(owner, MeasuringCallback) and isinstance(self.owner, MeasuringCallback)

    def guard(self) -> None:
        """Make Keras's monitors and the tuners understand the keys of every `DBCCallback`."""
        refuse_tuning_on_risk(self.callbacks, self.our_keys)
        set_modes(self.callbacks, self.our_keys)
        if self.owner not in self.callbacks or self.owner is not self.measuring[0]:
            return
        entries = []
        for callback in self._list.callbacks:
            hook = guarded_hook(callback, self.callbacks, self.our_keys)
            entries.append(callback if hook is None else _Guard(self.owner, callback, hook))
        self._list.callbacks = entries

    def leave(self) -> None:
        """Undo the owner's changes to the list."""
        entries = []
        for entry in self._list.callbacks:
            is_ours = isinstance(entry, _ExtraHook | _Guard) and entry.owner is self.owner
            if not is_ours:
                entries.append(entry)
            elif isinstance(entry, _Guard):
                entries.append(entry.callback)
        self._list.callbacks = entries


def _has_custom_step_hook(callback: Callback) -> bool:
    for name in _STEP_HOOKS:
        module = getattr(getattr(callback, name), "__module__", None) or ""
        if not module.startswith(("keras.", "keras_tuner.")):
            return True
    return False
