"""Changes to what other threads share, made so that those do not notice, or notice least."""

import contextlib
import contextvars
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

_LOCK = threading.RLock()
_HELD: dict[Hashable, tuple[int, contextlib.ExitStack]] = {}
_OVERRIDES = contextvars.ContextVar[dict[Hashable, Any]]("overrides")
_LIBRARIES = sysconfig.get_path("stdlib"), "<frozen"  # and any folder of packages


@contextlib.contextmanager
def jointly(
    key: Hashable, change: Callable[[], contextlib.AbstractContextManager]
) -> Iterator[None]:
    """The first thread to enter with this key makes the change, and the last to leave undoes it."""
    with _LOCK:
        users, undo = _HELD.get(key) or (0, contextlib.ExitStack())
        if not users:
            undo.enter_context(change())
        _HELD[key] = users + 1, undo
    try:
        yield
    finally:
        with _LOCK:
            if users := _HELD.pop(key)[0] - 1:
                _HELD[key] = users, undo
            else:
                undo.close()


class _Switch:
    """Acts as an attribute's usual value, except in a thread that has overridden it."""

    def __init__(self, key: Hashable, usual: Any) -> None:
        self.key, self.usual = key, usual

    def value(self) -> Any:
        return _OVERRIDES.get({}).get(self.key, self.usual)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.value()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value(), name)


def seen_here(owner: Any, name: str) -> Any:
    """An attribute's value in this thread."""
    value = getattr(owner, name)
    return value.value() if isinstance(value, _Switch) else value


@contextlib.contextmanager
def overridden(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute for a while, in this thread, unseen by Keras's state tracking."""
    key, state = (id(owner), name), vars(owner)

    @contextlib.contextmanager
    def switched() -> Iterator[None]:
        was_own, usual = name in state, getattr(owner, name)
        state[name] = _Switch(key, usual)
        try:
            yield
        finally:
            if was_own:
                state[name] = usual
            else:
                del state[name]

    with jointly(key, switched):
        token = _OVERRIDES.set(_OVERRIDES.get({}) | {key: value})
        try:
            yield
        finally:
            _OVERRIDES.reset(token)


def with_our_overrides(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a thread that works on this one's behalf."""
    context = contextvars.copy_context()
    return lambda *arguments: context.copy().run(function, *arguments)


def others_run_user_code() -> bool:
    """Whether another thread is inside a function that is not from an installed library."""
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    frames = (frame for top in stacks.values() for frame, _ in traceback.walk_stack(top))
    files = {frame.f_code.co_filename for frame in frames}
    return any(not (file.startswith(_LIBRARIES) or "-packages" in file) for file in files)
