"""What every measurement provides."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.models.features import Features
from keras_dbc.utils.failures import Failure


class Epoch(NamedTuple):
    """
    Attributes:
        number: From 0.
        is_due: Whether it is a fit's first or last, or one that `every=` calls for.
        is_last: Whether training ends with it, as far as is known.
    """

    number: int
    is_due: bool
    is_last: bool


class Measurement(abc.ABC):
    """Its methods are called in the order below. Any but `close` may raise.

    If `begin` or `prepare` does, it is left out of the fit. If `measure` or `note` does, that
    epoch's values are NaN. The others go on either way. `group.py` has that policy.

    Attributes:
        name: As in "no boundary, because".
        keys: Those that it logs. Callbacks can monitor the ones that the class declares.
        recovers: Whether a later epoch may succeed after one has failed.
    """

    name: str
    keys: Sequence[str] = ()
    recovers = True

    def __init__(self, fit: MeasuredFit) -> None:
        self.fit = fit

    @property
    def is_asked_for(self) -> bool:
        """Whether the user has passed or monitored something that needs it."""
        return False

    def check(self, features: Features) -> None:  # noqa: B027 (it is optional)
        """If it is asked for, raise before the first step what these rows show to be in the way."""

    def begin(self) -> None:  # noqa: B027 (it is optional)
        """Just before the first step, when every callback has had its turn."""

    def prepare(self) -> None:  # noqa: B027 (it is optional)
        """At the end of the first epoch, when the rows of any stream are known."""

    def begin_epoch(self) -> None:  # noqa: B027 (it is optional)
        """Before each later epoch."""

    def is_due(self, epoch: Epoch) -> bool:
        return epoch.is_due

    @abc.abstractmethod
    def measure(self, epoch: Epoch) -> None:
        """With the weights that `fit` would end with. It comes again if a callback changes them."""

    @abc.abstractmethod
    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        """After each `measure`, add to the run's history, and return the values to log."""

    def back_up(self) -> None:  # noqa: B027 (it is optional)
        """Save what a resumed fit needs besides the history."""

    def end(self) -> None:  # noqa: B027 (it is optional)
        """When training ends."""

    def close(self, reason: str) -> None:  # noqa: B027 (it is optional)
        """Free its memory, for a reason in words that can follow "because"."""
