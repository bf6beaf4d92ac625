"""The weights of the epochs that may yet be kept, for measuring one of them at the end."""

import math
from contextlib import AbstractContextManager

import keras

from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.final_weights import as_if_ended, holding, snapshot, state_of
from keras_dbc.callbacks.state import TrainingState, Weights
from keras_dbc.stopping.decision import decide

_MOST_HELD_VALUES = 2**24  # A larger model's weights are copied only by a stopper.


class CandidateWeights:
    """Those that a stopper holds, or else copies of our own."""

    def __init__(self, run: TrainingState, callback_list: CallbackListAdapter) -> None:
        self._run = run
        self._callback_list = callback_list
        self._own: dict[int, Weights] = {}
        self._epoch: int | None = None
        self._wanted: set[int] = set()  # as of that epoch

    @property
    def _model(self) -> keras.Model:
        return self._callback_list.owner.model

    def hold(self) -> None:
        """Copy the present epoch's, if it may be kept."""
        run = self._run
        n_values = sum(math.prod(weight.shape) for weight in self._model.weights)
        if run.restores or n_values > _MOST_HELD_VALUES:
            return
        # An epoch may be measured again with other weights, so only the next one lets any go.
        if run.epoch != self._epoch:
            self._own = {at: weights for at, weights in self._own.items() if at in self._wanted}
        self._epoch = run.epoch
        self._wanted = decide(run.history).wanted
        self._own.pop(run.epoch, None)
        if run.epoch in self._wanted:
            with self.loaded(run.epoch):
                self._own[run.epoch] = snapshot(self._model)

    def __contains__(self, epoch: int) -> bool:
        return epoch == self._run.epoch or epoch in self._own or epoch in self._run.weights

    def loaded(self, epoch: int) -> AbstractContextManager[None]:
        """A context in which the model has that epoch's weights."""
        if epoch == self._run.epoch:
            return as_if_ended(self._model, self._callback_list.callbacks)
        weights = self._own[epoch] if epoch in self._own else self._run.weights[epoch]
        return holding(zip(state_of(self._model), weights, strict=False))
