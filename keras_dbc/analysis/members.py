"""Chooses what a predictor averages, by running the model and its folds on some training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.analysis.fold_weights import fold_weights
from keras_dbc.folds import memory
from keras_dbc.held_out import HeldOut, Output
from keras_dbc.held_out.weak_folds import SideBySide
from keras_dbc.models import batch_norm
from keras_dbc.models.caller import as_tensor
from keras_dbc.models.copier import Values
from keras_dbc.models.ensemble import Ensemble
from keras_dbc.models.graph import as_graph
from keras_dbc.tasks import Opaque, Predictions
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import concatenate_padded, to_numpy
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure

_Found = dict[int, SideBySide]  # by the position of each output that is not opaque


class Members(NamedTuple):
    """
    Attributes:
        own: The values that the model gets in place of its own.
        folds: By number, from 0.
        held_out: For each output, the predictions of those folds.
    """

    own: Values
    folds: dict[int, Values]
    held_out: list[Output]


def choose_members(
    model: keras.Model, inputs: Nested, held_out: HeldOut, may_change: bool
) -> Members:
    """The model and those of its folds that are not much weaker. `held_out` is the folds'.

    The moving statistics of batch normalisation lag behind the weights. If they `may_change`, they
    are measured anew, and kept if the folds' held-out rows clearly gain from that.
    """
    members = Members({}, dict(enumerate(fold_weights(model))), held_out.outputs)
    trial = _Trial(model, inputs, members.folds, held_out)
    with Failure() as failure:
        found = trial.run()
    if failure:
        warn(f"The folds are used unchecked, as they could not be run ({failure.description}).")
        return members
    fold_of = trial.splits.fold_of[held_out.rows.ids]
    if may_change and batch_norm.trained_in(trial.model):
        batch_norm.measure_anew(trial.model, trial.batches)
        anew = trial.run()
        if _beats(anew, found) and not _beats(found, anew):
            found = anew
            members = trial.members(found)
            fold_of = trial.fold_of

    sound = {fold: own for fold, own in members.folds.items() if not trial.is_weak(fold, found)}
    if not sound:
        return Members({}, {}, [])
    is_kept = np.isin(fold_of, list(sound))
    return Members(members.own, sound, [_rows_of(output, is_kept) for output in members.held_out])


def _beats(first: _Found, second: _Found) -> bool:
    """In any output."""
    return any(first[position].beats(second[position]) for position in first)


class _Trial:
    """Copies of the model and of its folds, and the sample of rows that the fit kept for them."""

    def __init__(
        self, model: keras.Model, inputs: Nested, folds: dict[int, Values], held_out: HeldOut
    ) -> None:
        record = memory.last_record(model)
        assert record is not None
        assert record.sample is not None
        indices, batches = record.sample
        self._ids = held_out.rows.ids[indices]
        self._recorded = [_rows_of(output, indices) for output in held_out.outputs]
        self.splits = record.splits
        self.fold_of = record.splits.fold_of[self._ids]
        self.batches = keras.tree.map_structure(_as_input, batches)
        self._ensemble = Ensemble({}, folds, inputs)
        by_member = self._ensemble.outputs(as_graph(model, inputs))
        self.model = keras.Model(inputs, keras.tree.flatten(by_member))

    def run(self) -> _Found:
        with backends.runtime_for(self.model).measuring():
            by_batch = [
                [to_numpy(each) for each in self.model(batch, training=False)]
                for batch in self.batches
            ]
        outputs = [concatenate_padded(list(parts)) for parts in zip(*by_batch, strict=True)]
        n_outputs = len(self._recorded)
        return {
            position: self._side_by_side(recorded, outputs[position::n_outputs])
            for position, recorded in enumerate(self._recorded)
            if not isinstance(recorded.task, Opaque)
        }

    def _side_by_side(self, recorded: Output, by_member: Sequence[np.ndarray]) -> SideBySide:
        task, predictions = recorded
        own, *by_fold = (_padded_like(predictions.outputs, each) for each in by_member)
        held_out = np.stack(by_fold)[self.fold_of, np.arange(len(own))]
        return SideBySide(Output(task, predictions._replace(outputs=held_out)), own, by_fold)

    def is_weak(self, fold: int, found: _Found) -> bool:
        """In any output."""
        is_trained_on = np.isin(self._ids, self.splits.folds[fold].train)
        is_held_out = self.fold_of == fold
        return any(each.is_weak(fold, is_trained_on, is_held_out) for each in found.values())

    def members(self, found: _Found) -> Members:
        """As the copies are now, with their predictions for the sample."""
        own, *folds = self._ensemble.values()
        held_out = list(self._recorded)
        for position, side_by_side in found.items():
            held_out[position] = side_by_side.held_out
        return Members(own, dict(enumerate(folds)), held_out)


def _as_input(leaf: Nested) -> Nested:
    return as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf


def _padded_like(recorded: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Batches of sequences may have been padded to other lengths."""
    padded = concatenate_padded([recorded[:0], outputs])
    return padded[tuple(map(slice, recorded.shape))]


def _rows_of(output: Output, which: np.ndarray) -> Output:
    if isinstance(output.task, Opaque):
        return output
    return Output(output.task, Predictions(*(part[which] for part in output.predictions)))
