"""Event files. Every write reaches the file at once, so an interrupt loses nothing."""

import itertools
import os
import time
from pathlib import Path

from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter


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


def run_suffix(log_dir: Path, resumes: bool) -> str:
    """ "" for the run "train", "_2" for "train_2", and so on.

    A new fit gets a new run, because TensorBoard would otherwise drop or overdraw the older
    curves. A fit that resumes carries on in the latest one.
    """
    latest = ""
    for number in itertools.count(1):
        suffix = f"_{number}" if number > 1 else ""
        if not any((log_dir / f"train{suffix}").glob("*tfevents*")):
            break
        latest = suffix
    return latest if resumes else suffix
