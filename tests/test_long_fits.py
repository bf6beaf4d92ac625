"""A late epoch takes the work of an early one. Work is counted, and never timed."""

from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.callbacks.state import TrainingState
from tests.helpers import PythonSteps, blobs, trainable

pytestmark = pytest.mark.any_backend


class LongPast(keras.callbacks.Callback):
    """After a fit's first epoch, it gives every earlier one that epoch's values. Then it counts."""

    def __init__(self, first_epoch, folder):
        self.first_epoch = first_epoch
        self.folder = folder
        self.steps = []
        self.log_sizes = []
        self.counter = PythonSteps()

    def on_train_begin(self, logs=None):
        self.run = TrainingState.of(logs)

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.first_epoch + 1:
            self._add_the_past()
            self.counter.__enter__()
        self.steps.append(self.counter.count)
        self.log_sizes.append(sum(path.stat().st_size for path in self.folder.rglob("events*")))

    def _add_the_past(self):
        def filled(by_epoch):
            if self.first_epoch not in by_epoch:
                return by_epoch
            return dict.fromkeys(range(self.first_epoch + 1), by_epoch[self.first_epoch])

        history = self.run.history
        self.run.history = replace(
            history,
            points=filled(history.points),
            confusions=filled(history.confusions),
            logs={key: filled(values) for key, values in history.logs.items()},
            held_out={source: filled(errors) for source, errors in history.held_out.items()},
        )

    def on_train_end(self, logs=None):
        self.counter.__exit__()


def work_of_an_epoch(epoch, folder, **options):
    """Our lines of Python, the bytes of events, and the longest history that is backed up."""
    past = LongPast(epoch, folder)
    callbacks = [
        past,
        DBCCallback(log_dir=folder / "logs", n_pairs=8, folds=2, pictures=False),
        DBCEarlyStopping(start_from_epoch=1, verbose=0, **options),
        keras.callbacks.BackupAndRestore(folder / "backup"),
    ]
    x, y = blobs()
    with mock.patch("numpy.savez", wraps=np.savez) as saved:
        trainable().fit(
            x,
            y,
            validation_split=0.2,
            batch_size=120,
            initial_epoch=epoch,
            epochs=epoch + 7,
            callbacks=callbacks,
            verbose=0,
        )
    histories = [call.kwargs["history"] for call in saved.call_args_list[-8:]]
    return np.diff(past.steps)[-1], np.diff(past.log_sizes)[-1], max(map(len, histories))


@pytest.mark.filterwarnings("ignore:Training resumes at epoch")
@pytest.mark.parametrize("options", [{}, {"monitor": "dbc"}])
def test_epoch_2000_takes_the_work_of_epoch_20(tmp_path, options):
    early = work_of_an_epoch(20, tmp_path / "early", **options)
    late = work_of_an_epoch(2000, tmp_path / "late", **options)
    assert min(early) > 0
    np.testing.assert_array_less(late, 1.2 * np.array(early))
