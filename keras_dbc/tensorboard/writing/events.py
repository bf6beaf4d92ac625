"""Event files, in a local or a remote folder."""

import contextlib
import io
import itertools
import json
import secrets
import time

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_dbc.backends.keras_internals import files
from keras_dbc.tensorboard import schema


class EventFile:
    """Adds summaries to the run in `folder`. It holds no open handle.

    A remote file cannot be relied on to grow, so there each flush makes a new one.
    """

    def __init__(self, folder: str) -> None:
        with contextlib.suppress(FileExistsError):
            files.makedirs(folder)
        self._folder = folder
        self._waiting = io.BytesIO()
        self.path: str | None = None

    def write(self, summary: bytes, step: int) -> None:
        event = event_pb2.Event(step=step)
        event.summary.ParseFromString(summary)
        self._waiting.write(_record(event))

    def flush(self) -> None:
        events = self._waiting.getvalue()
        if not events:
            return
        if self.path is None or files.is_remote_path(self.path):
            self.begin_file(events)
        else:
            with files.File(self.path, "ab") as file:
                file.write(events)
        self._waiting = io.BytesIO()

    def begin_file(self, events: bytes = b"") -> None:
        """TensorBoard reads a run's files in the order of their names."""
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{nanoseconds:09}.{secrets.token_hex(4)}.dbc"
        self.path = files.join(self._folder, name)
        with files.File(self.path, "wb") as file:
            file.write(_record(event_pb2.Event(file_version="brain.Event:2")) + events)


def _record(event: event_pb2.Event) -> bytes:
    event.wall_time = time.time()
    content = io.BytesIO()
    RecordWriter(content).write(event.SerializeToString())
    return content.getvalue()


def _suffix(number: int) -> str:
    """ "" for the run "train", "_2" for "train_2", and so on."""
    return f"_{number}" if number > 1 else ""


def _folder(log_dir: str, number: int) -> str:
    return files.join(log_dir, schema.TRAINING_RUN + _suffix(number))


def claim_new_run(log_dir: str) -> tuple[str, EventFile]:
    """Its suffix and its file. In an old run, TensorBoard would drop or overdraw the curves.

    Fits that begin together get a run each. Only one can make a local folder. Any number can make
    a remote one, so each puts a file in it, and keeps the run only if it finds no other there.
    """
    number = 0
    while True:
        number += 1
        folder = _folder(log_dir, number)
        if files.exists(folder):
            continue
        try:
            files.makedirs(folder)
        except FileExistsError:
            if files.isdir(folder):
                continue
            raise
        events = EventFile(folder)
        events.begin_file()
        if sum("tfevents" in name for name in files.listdir(folder)) <= 1:
            return _suffix(number), events


def resumed_run_suffix(log_dir: str, data: str, epoch: int, data_may_differ: bool) -> str | None:
    """The run that a fit from `epoch` on, with this fingerprint of its data, carries on.

    That is the latest on the same data, and by preference one that ended just before `epoch`.
    """
    if epoch == 0:
        return None
    best = None
    best_match = (False, data_may_differ)
    for number in itertools.count(1):
        folder = _folder(log_dir, number)
        if not files.isdir(folder):
            break
        its_data, last_epoch = _data_and_last_epoch(folder)
        has_same_data = its_data == data
        match = (has_same_data, last_epoch == epoch - 1)
        if match >= best_match and (has_same_data or data_may_differ):
            best = _suffix(number)
            best_match = match
    return best


def _data_and_last_epoch(folder: str) -> tuple[str | None, int | None]:
    data = None
    last_epoch = None
    for name in sorted(name for name in files.listdir(folder) if "tfevents" in name):
        stored = RawEventFileLoader(files.join(folder, name)).Load()
        for event in map(event_pb2.Event.FromString, stored):
            for value in event.summary.value:
                if value.tag == schema.RUN_TAG:
                    data = json.loads(value.tensor.string_val[0]).get("data")
                elif value.tag.startswith(schema.CURVE_PREFIX):
                    last_epoch = event.step
    return data, last_epoch
