"""Event files, in a local or a remote folder."""

import contextlib
import io
import itertools
import json
import os
import time

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_dbc.tensorboard import schema
from keras_dbc.utils.keras_internals import files


class EventFile:
    """Appends summaries to a new event file in `folder`. It holds no open handle."""

    def __init__(self, folder: str) -> None:
        with contextlib.suppress(FileExistsError):
            files.makedirs(folder)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}.dbc"
        self.path, self._waiting = files.join(folder, name), io.BytesIO()
        self._add(event_pb2.Event(file_version="brain.Event:2"))

    def write(self, summary: bytes, step: int) -> None:
        event = event_pb2.Event(step=step)
        event.summary.ParseFromString(summary)
        self._add(event)

    def _add(self, event: event_pb2.Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._waiting).write(event.SerializeToString())

    def flush(self) -> None:
        if self._waiting.tell():
            with files.File(self.path, "ab") as file:
                file.write(self._waiting.getvalue())
            self._waiting = io.BytesIO()


def _suffix(number: int) -> str:
    """ "" for the run "train", "_2" for "train_2", and so on."""
    return f"_{number}" * (number > 1)


def _folder(log_dir: str, number: int) -> str:
    return files.join(log_dir, schema.TRAINING_RUN + _suffix(number))


def new_run_suffix(log_dir: str) -> str:
    """A new fit gets a new run, because TensorBoard would drop or overdraw the older curves.

    Making its folder claims it, so that fits which begin together get one each.
    """
    number = 1
    while True:
        if not files.exists(_folder(log_dir, number)):
            try:
                files.makedirs(_folder(log_dir, number))
                return _suffix(number)
            except FileExistsError:
                if not files.isdir(_folder(log_dir, number)):
                    raise
        number += 1


def resumed_run_suffix(log_dir: str, data: str, epoch: int, data_may_differ: bool) -> str | None:
    """The run that a fit from `epoch` on, with this fingerprint of its data, carries on.

    That is the latest on the same data, and by preference one that ended just before `epoch`.
    """
    best, best_match = None, (False, data_may_differ)
    for number in itertools.count(1) if epoch else ():
        if not files.isdir(folder := _folder(log_dir, number)):
            break
        its_data, last_epoch = _data_and_last_epoch(folder)
        match = its_data == data, last_epoch == epoch - 1
        if match >= best_match and (match[0] or data_may_differ):
            best, best_match = _suffix(number), match
    return best


def _data_and_last_epoch(folder: str) -> tuple[str | None, int | None]:
    data = last_epoch = None
    for name in sorted(name for name in files.listdir(folder) if "tfevents" in name):
        stored = RawEventFileLoader(files.join(folder, name)).Load()
        for event in map(event_pb2.Event.FromString, stored):
            for value in event.summary.value:
                if value.tag == schema.RUN_TAG:
                    data = json.loads(value.tensor.string_val[0]).get("data")
                elif value.tag.startswith(schema.CURVE_PREFIX):
                    last_epoch = event.step
    return data, last_epoch
