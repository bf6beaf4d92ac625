"""What all the measurements of one fit share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends.checksums import Checksum
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.candidates import CandidateWeights
from keras_dbc.callbacks.continuing import Continuation
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.callbacks.training_data import TrainingData
from keras_dbc.data import Dataset
from keras_dbc.data.addresses import folder_names
from keras_dbc.models.caller import build_if_needed
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.results.assessment import missing_classes
from keras_dbc.stopping.decision import decide
from keras_dbc.tensorboard.writing import records
from keras_dbc.utils.errors import LeftOutError
from keras_dbc.utils.failures import Failure

_T = TypeVar("_T")


class Display(NamedTuple):
    """The callback's options that change what is shown, and no value."""

    class_names: Sequence[object] | None
    pictures: bool
    log_rows: bool

    @property
    def shows_rows(self) -> bool:
        return self.log_rows and self.pictures


class FixedWeights:
    """Those that something was prepared with."""

    def __init__(self, runtime: backends.Runtime, weights: Sequence[keras.Variable]) -> None:
        self._present = Checksum(runtime, weights)
        self.checksum = self._present()

    @property
    def have_changed(self) -> bool:
        return self._present() != self.checksum


class MeasuredFit:
    """The model, its rows and features, the user's options, and the run so far.

    Attributes:
        continuation: Joins this fit's history to what came before it.
        features, fixed_weights: None until `current_features` has prepared them.
        has_diverged: Whether held-out predictions have been NaN.
        validated_epoch: The latest in which Keras has run its validation.
        run_record: For the tab. Each measurement adds its fields.
    """

    def __init__(
        self,
        callback_list: CallbackListAdapter,
        data: TrainingData,
        options: Options,
        display: Display,
        continuation: Continuation,
    ) -> None:
        self.callback_list = callback_list
        self.data = data
        self.options = options
        self.display = display
        self.continuation = continuation
        self.run: TrainingState = continuation.run
        self.candidates = CandidateWeights(self.run, callback_list)
        self.trial = callback_list.trial
        self.runtime = backends.runtime_for(self.model)
        self.features: Features | None = None
        self.fixed_weights: FixedWeights | None = None
        self.run_record = records.blank_run_record()
        self.has_diverged = False
        self.validated_epoch: int | None = None
        self._wanted: tuple[int | None, set[int]] = None, set()  # as of an epoch
        self._is_current = False
        self._failure = Failure()
        self._said: set[str] = set()
        self._lines: list[str] = []

    @property
    def model(self) -> keras.Model:
        """On JAX, asking the callback for it also brings the weights back from training."""
        return self.callback_list.owner.model

    def note_new_weights(self) -> None:
        self._is_current = False

    def current_features(self) -> Features:
        """They are prepared again once weights that were taken for fixed have changed."""
        if not self._is_current:
            self._is_current = True
            with Failure() as self._failure:
                self._refresh_features()
        if self._failure or self.features is None:
            raise LeftOutError(self._failure.reason)
        return self.features

    def _refresh_features(self) -> None:
        if self.fixed_weights and not self.fixed_weights.have_changed:
            return
        if self.features and self.run.epoch != self.run.first_epoch and self.is_first("unfrozen"):
            self.say(
                f"frozen weights changed in epoch {self.run.epoch + 1}, so the features did too. "
                "Values from here on do not compare with earlier ones."
            )
        # This frees the device, and they stay None if the rest fails.
        self.features = None
        self.fixed_weights = None
        self.keep_features(self.features_of(self.data.dataset()))

    def features_of(self, rows: Dataset) -> Features:
        build_if_needed(self.model, rows)
        return Features(self.model, rows, self.options.model, self.options.seed)

    def keep_features(self, features: Features) -> None:
        self.run.class_names = self.class_names_for(features)
        self.fixed_weights = FixedWeights(self.runtime, features.fixed_weights)
        self.features = features
        self.run.findings.note = missing_classes(features)
        self.run_record |= records.of_rows(features, self.run.class_names, self.display.log_rows)

    def class_names_for(self, features: Features) -> list[str] | None:
        n_classes = features.classifier.head.n_classes
        task = features.inputs.task
        names = self.display.class_names
        if names is None and task.has_one_class and self.data.fit and not self.data.is_given:
            names = folder_names(self.data.fit.x, n_classes)
        return task.class_names(names, n_classes)

    def still_wanted(self, by_epoch: dict[int, _T]) -> dict[int, _T]:
        """Before an epoch, what belongs to weights that the model may yet end with."""
        run = self.run
        if self._wanted[0] != run.epoch:
            self._wanted = run.epoch, decide(run.history).wanted
        kept = {*self._wanted[1], *run.weights, *self.callback_list.best_epochs}
        kept.add(max(by_epoch, default=0))
        return {epoch: value for epoch, value in by_epoch.items() if epoch in kept}

    def build(self) -> None:
        """Just before the first step, create the variables that it would."""
        batch = self.data.watch.first_batch() if self.data.watch else None
        if batch is not None:
            self.runtime.build_as_first_step(batch)

    def from_chief(self, values: Iterable[float]) -> list[float]:
        """Every worker must make the same calls, whatever has failed on it."""
        return self.runtime.from_chief(np.array([*values], float)).tolist()

    def is_first(self, kind: str) -> bool:
        """Whether this is the first call with this kind of message."""
        is_first = kind not in self._said
        self._said.add(kind)
        return is_first

    def say(self, line: str) -> None:
        """It waits for `print_lines`, so that it does not break into the progress bar."""
        name = self.callback_list.name
        who = "DBCCallback" if name is None else f"DBCCallback({name=})"
        self._lines.append(f"{who}: {line}")

    def print_lines(self) -> None:
        if self._lines and self.runtime.is_chief:
            print(*self._lines, sep="\n")
        self._lines = []
