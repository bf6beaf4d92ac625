"""The trial of KerasTuner or Optuna that a fit belongs to."""

import re
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

import keras

from keras_dbc.utils.errors import warn


@dataclass
class _Search:
    """What we remember of a search. `bases` has what its first trial measured risk on."""

    first_trial: str
    bases: set[tuple[str, int]] = field(default_factory=set)
    has_warned: bool = False


# An entry lives only as long as its tuner or study.
_SEARCHES: weakref.WeakKeyDictionary[object, _Search] = weakref.WeakKeyDictionary()


class Trial(NamedTuple):
    """One trial of a hyperparameter search."""

    search: object  # KerasTuner's tuner, or Optuna's study
    trial_id: str

    @classmethod
    def of_keras_tuner(cls, callbacks: Sequence[keras.callbacks.Callback]) -> "Trial | None":
        """KerasTuner adds a callback to the list, which knows its trial."""
        for callback in callbacks:
            if hasattr(getattr(callback, "trial", None), "trial_id"):
                return cls(getattr(callback, "tuner", callback), callback.trial.trial_id)
        return None

    @classmethod
    def of_optuna(cls, frames: Iterable[FrameType]) -> "Trial | None":
        """Optuna's trial is a variable of the user's objective function, which called `fit`."""
        optuna = sys.modules.get("optuna")  # It is no dependency of ours, so we never import it.
        if optuna is None:
            return None
        for frame in frames:
            trials = [
                value for value in list(frame.f_locals.values()) if type(value) is optuna.Trial
            ]
            running = []
            for trial in trials:
                # A variable may outlive its trial, so the study is asked which have no result yet.
                states = [optuna.trial.TrialState.RUNNING]
                unfinished = trial.study.get_trials(deepcopy=False, states=states)
                if any(other.number == trial.number for other in unfinished):
                    running.append(trial)
            if running:
                latest = max(running, key=lambda trial: trial.number)
                return cls(latest.study, str(latest.number))
        return None

    def has_own_folder(self, folder: str) -> bool:
        """Whether it is named after this trial, by KerasTuner on TensorFlow or by the user."""
        name = re.escape(self.trial_id)
        return bool(re.search(rf"\b({name}.execution\d+|trial.?{name})\W?$", folder))

    def note(self, risk_id: str, fixed_weights: int) -> None:
        """Warn, once in a search, of stand-ins that its first trial did not have.

        That trial may have had several, as where each trial loops over the user's own folds.
        """
        search = _SEARCHES.setdefault(self.search, _Search(self.trial_id))
        basis = (risk_id, fixed_weights)
        if self.trial_id == search.first_trial:
            search.bases.add(basis)
        elif basis not in search.bases and not search.has_warned:
            search.has_warned = True
            warn(
                f"Trial {self.trial_id} has other stand-ins than the trials before it, so their "
                'risks do not compare. Tune on "cv_loss", with DBCCallback(folds=5). Or give every '
                "trial the same rows and, if their frozen layers differ, pass shared=True."
            )
