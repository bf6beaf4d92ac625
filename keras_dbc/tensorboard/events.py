"""Event files. Every write reaches the file at once, so an interrupt loses nothing."""

import json
import os
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_dbc.tensorboard import schema


class EventFile:
    """Appends summaries to a new event file in `folder`. It holds no open handle."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self.path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}.dbc"
        self._append(event_pb2.Event(file_version="brain.Event:2"))

    def write(self, summary: bytes, step: int) -> None:
        event = event_pb2.Event(step=step)
        event.summary.ParseFromString(summary)
        self._append(event)

    def _append(self, event: event_pb2.Event) -> None:
        event.wall_time = time.time()
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def _suffixes(log_dir: Path) -> list[str]:
    """ "" for the run "train", "_2" for "train_2", and so on, up to the first that is not there."""
    found = [""]
    while any((log_dir / f"{schema.TRAINING_RUN}{found[-1]}").glob("*tfevents*")):
        found.append(f"_{len(found) + 1}")
    return found


def new_run_suffix(log_dir: Path) -> str:
    """A new fit gets a new run, because TensorBoard would drop or overdraw the older curves."""
    return _suffixes(log_dir)[-1]


def resumed_run_suffix(log_dir: Path, data: str, epoch: int, data_may_differ: bool) -> str | None:
    """The run that a fit from `epoch` on, with this fingerprint of its data, carries on.

    That is the latest on the same data, and by preference one that ended just before `epoch`.
    """
    best, best_match = None, (False, data_may_differ)
    for suffix in _suffixes(log_dir)[:-1] if epoch else ():
        its_data, last_epoch = _data_and_last_epoch(log_dir / f"{schema.TRAINING_RUN}{suffix}")
        match = its_data == data, last_epoch == epoch - 1
        if match >= best_match and (match[0] or data_may_differ):
            best, best_match = suffix, match
    return best


def _data_and_last_epoch(folder: Path) -> tuple[str | None, int | None]:
    data = last_epoch = None
    for file in sorted(folder.glob("*tfevents*")):
        for event in map(event_pb2.Event.FromString, RawEventFileLoader(str(file)).Load()):
            for value in event.summary.value:
                if value.tag == schema.RUN_TAG:
                    data = json.loads(value.tensor.string_val[0]).get("data")
                elif value.tag.startswith(schema.CURVE_PREFIX):
                    last_epoch = event.step
    return data, last_epoch
