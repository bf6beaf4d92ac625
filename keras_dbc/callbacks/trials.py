"""The trial of KerasTuner or Optuna that a fit belongs to."""

import re
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import NamedTuple

import keras


class Trial(NamedTuple):
    """One trial of a hyperparameter search."""

    trial_id: str

    @classmethod
    def of_keras_tuner(cls, callbacks: Sequence[keras.callbacks.Callback]) -> "Trial | None":
        """KerasTuner adds a callback to the list, which knows its trial."""
        for callback in callbacks:
            if hasattr(getattr(callback, "trial", None), "trial_id"):
                return cls(callback.trial.trial_id)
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
                return cls(str(latest.number))
        return None

    def has_own_folder(self, folder: str) -> bool:
        """Whether it is named after this trial, by KerasTuner on TensorFlow or by the user."""
        name = re.escape(self.trial_id)
        return bool(re.search(rf"\b({name}.execution\d+|trial.?{name})\W?$", folder))
