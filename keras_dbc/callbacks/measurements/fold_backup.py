"""The folds' weights and optimizers, in a file beside `BackupAndRestore`'s."""

import keras
import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.state import Weights
from keras_dbc.folds.fold_models import FoldModels
from keras_dbc.folds.memory import Checkpoint, FoldRecord, FoldState
from keras_dbc.models.signature import Signature
from keras_dbc.stopping.curves import MeasurementConfig, MetricHistory
from keras_dbc.utils.sorting import inverse_permutation


class FoldBackup:
    """Its lists of arrays are named "<epoch> <part>". Predictions are made again from them."""

    def __init__(self, callback_list: CallbackListAdapter) -> None:
        self._backup = Backup(callback_list, "dbc_folds")
        self._start_backup = Backup(callback_list, "dbc_fold_start")
        keras_backups = callback_list.of_type(keras.callbacks.BackupAndRestore)
        self._saves_within_epochs = any(each.save_freq != "epoch" for each in keras_backups)
        self._stored = self._backup.load()
        self._states: dict[int, FoldState] = {}

    @property
    def exists(self) -> bool:
        return self._stored is not None

    @property
    def indices(self) -> list[int]:
        """Those of the variables of which the stored folds have their own."""
        _, arrays = self._stored or (None, {})
        weights = [listed for name, listed in arrays.items() if name.endswith(" weights")]
        return list(_by_index(weights[0])) if weights else []

    def first_state(self, start: Weights, epoch: int, n_steps: int) -> Weights:
        """The model's at the first step of this epoch, which is `start` unless that is resumed.

        Keras may back the model up within an epoch, before there are any folds to back up.
        """
        if not self._saves_within_epochs or self.exists:
            return start
        label, arrays = self._start_backup.load() or (MetricHistory(), {})
        if arrays and label.start == epoch and arrays["steps"][0] < n_steps:
            stored = arrays["state"]
            if [value.shape for value in stored] == [value.shape for value in start]:
                return stored
        arrays = {"state": start, "steps": [np.array(n_steps)]}
        self._start_backup.save(MetricHistory(start=epoch), arrays)
        return start

    def save(self, models: FoldModels, record: FoldRecord, epoch: int) -> None:
        label = _label(record, epoch)
        if not self._backup.lacks(label):
            return
        # Keras's backup may stay an epoch behind ours.
        self._states = {at: state for at, state in self._states.items() if at == epoch - 1}
        self._states[epoch] = models.state().on_host()
        arrays: dict[str, Weights] = {}
        for at, state in self._states.items():
            arrays[f"{at} weights"] = _listed(state)
            arrays[f"{at} optimizer"] = state.optimizer
        for at, checkpoint in record.checkpoints.items():
            signature = checkpoint.signature
            arrays[f"{at} ended"] = _listed(checkpoint.weights.on_host())
            arrays[f"{at} signature"] = [np.array(signature.indices), np.array(signature.checksum)]
        self._backup.save(label, arrays)

    def restore(self, models: FoldModels, record: FoldRecord, epoch: int) -> bool:
        """Whether the folds are now as they were after this epoch."""
        label, arrays = self._stored or (MetricHistory(), {})
        self._stored = None
        if label.basis != _label(record, epoch).basis or f"{epoch} weights" not in arrays:
            return False
        for name in arrays:
            at, part = name.split()
            if part == "ended" and int(at) <= epoch:
                indices, value = arrays[f"{at} signature"]
                weights = FoldState(_by_index(arrays[name]), [])
                models.load(weights)
                signature = Signature(indices.tolist(), int(value))
                record.checkpoints[int(at)] = Checkpoint(signature, weights, models.predict())
        state = FoldState(_by_index(arrays[f"{epoch} weights"]), arrays[f"{epoch} optimizer"])
        self._states = {epoch: state}
        models.load(state)
        return True


def _label(record: FoldRecord, epoch: int) -> MetricHistory:
    """It says which rows and folds the file is of, and when it was saved."""
    ranks = inverse_permutation(record.by_content)
    folds = checksum(ranks[fold.held_out] for fold in record.splits.folds)
    return MetricHistory(MeasurementConfig(f"{record.identity}-{folds}"), start=epoch)


def _listed(state: FoldState) -> Weights:
    return [np.array(list(state.weights)), *state.weights.values()]


def _by_index(listed: Weights) -> dict[int, np.ndarray]:
    return dict(zip(listed[0].tolist(), listed[1:], strict=True))
