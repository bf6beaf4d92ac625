"""The trial of KerasTuner or Optuna that a fit belongs to."""

import inspect
import re
import sys
import traceback
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keras_dbc.utils.errors import warn


@dataclass
class _Search:
    first_trial: str
    bases: set[tuple[str, int]] = field(default_factory=set)
    has_warned: bool = False


_SEARCHES: weakref.WeakKeyDictionary[Any, _Search] = weakref.WeakKeyDictionary()
"""Each lives as long as its tuner or study."""


def _is_running(value: Any) -> bool:
    """Whether it is a trial of Optuna that has no result yet. Variables outlive their trials."""
    optuna = sys.modules["optuna"]
    if type(value) is not optuna.Trial:
        return False
    running = value.study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.RUNNING])
    return any(trial.number == value.number for trial in running)


class Trial(NamedTuple):
    search: Any
    trial_id: str

    @classmethod
    def among(cls, callbacks: Sequence[Any]) -> "Trial | None":
        """KerasTuner adds a callback that knows its trial, and Optuna's is a caller's variable."""
        for callback in callbacks:
            if hasattr(getattr(callback, "trial", None), "trial_id"):
                return cls(getattr(callback, "tuner", callback), callback.trial.trial_id)
        if "optuna" in sys.modules:
            for frame, _ in traceback.walk_stack(inspect.currentframe()):
                running = [value for value in list(frame.f_locals.values()) if _is_running(value)]
                if running:
                    latest = max(running, key=lambda trial: trial.number)
                    return cls(latest.study, str(latest.number))
        return None

    def has_own_folder(self, folder: str) -> bool:
        """As KerasTuner gives it on TensorFlow, or a user may."""
        name = re.escape(self.trial_id)
        return bool(re.search(rf"\b({name}.execution\d+|trial.?{name})\W?$", folder))

    def note(self, risk_id: str, fixed_weights: int) -> None:
        """Warn, once in a search, of stand-ins that its first trial did not have.

        That trial may have had several, as where each trial loops over the user's own folds.
        """
        search = _SEARCHES.setdefault(self.search, _Search(self.trial_id))
        basis = risk_id, fixed_weights
        if self.trial_id == search.first_trial:
            search.bases.add(basis)
        elif basis not in search.bases and not search.has_warned:
            search.has_warned = True
            warn(
                f"Trial {self.trial_id} has other stand-ins than the trials before it, so their "
                'risks do not compare. Tune on "cv_loss", with DBCCallback(folds=5). Or give every '
                "trial the same rows and, if their frozen layers differ, pass shared=True."
            )
