"""Changes what threads share, in such a way that other threads notice little or nothing."""

import contextlib
import contextvars
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

_T = TypeVar("_T")


@dataclass
class _JointChange:
    n_users: int = 0
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


_LOCK = threading.RLock()
_ACTIVE_CHANGES: dict[Hashable, _JointChange] = {}  # An entry leaves with its last user.
_OVERRIDES = contextvars.ContextVar[dict[Hashable, object]]("overrides")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")


@contextlib.contextmanager
def jointly(
    key: Hashable, change: Callable[[], contextlib.AbstractContextManager]
) -> Iterator[None]:
    """The first thread to enter with this key makes the change, and the last to leave undoes it."""
    with _LOCK:
        joint = _ACTIVE_CHANGES.get(key)
        if joint is None:
            joint = _JointChange()
            joint.undo.enter_context(change())
            _ACTIVE_CHANGES[key] = joint
        joint.n_users += 1
    try:
        yield
    finally:
        with _LOCK:
            joint.n_users -= 1
            if joint.n_users == 0:
                del _ACTIVE_CHANGES[key]
                joint.undo.close()


class _Switch:
    """Acts as an attribute's usual value, except in a thread that has overridden it."""

    def __init__(self, key: Hashable, usual: object) -> None:
        self.key = key
        self.usual = usual

    def value(self) -> Any:
        return _OVERRIDES.get({}).get(self.key, self.usual)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self.value()(*args, **kwargs)

    def __getattr__(self, name: str) -> object:
        return getattr(self.value(), name)


def seen_here(owner: object, name: str) -> Any:
    """An attribute's value in this thread."""
    value = getattr(owner, name)
    return value.value() if isinstance(value, _Switch) else value


@contextlib.contextmanager
def overridden(owner: object, name: str, value: object) -> Iterator[None]:
    """Replace an attribute for a while, in this thread, unseen by Keras's state tracking."""
    key = (id(owner), name)
    state = vars(owner)

    @contextlib.contextmanager
    def switched() -> Iterator[None]:
        was_own = name in state
        usual = getattr(owner, name)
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


def with_our_overrides(function: Callable[..., _T]) -> Callable[..., _T]:
    """Wrap `function` so that it sees this thread's overrides, in whichever thread it runs."""
    context = contextvars.copy_context()
    return lambda *arguments: context.copy().run(function, *arguments)


def others_run_user_code() -> bool:
    """Whether another thread is inside a function that is not from an installed library."""
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    for top in stacks.values():
        for frame, _ in traceback.walk_stack(top):
            if not _is_library_file(frame.f_code.co_filename):
                return True
    return False


def _is_library_file(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or "-packages" in path
