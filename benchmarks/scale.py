"""How CPU time and peak memory grow, by tenfold steps, for the callback and each function."""

import argparse
import contextlib
import ctypes
import gc
import io
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd
from keras import layers
from scipy import sparse

import keras_dbc
from benchmarks.speed.clock import PeakMemory
from benchmarks.stopping.report import print_table


class Size(NamedTuple):
    rows: int = 20_000
    features: int = 20
    classes: int = 3
    epochs: int = 3
    side: int = 0  # of photos, which then take the place of the features
    form: str = "arrays"
    folds: int | str = "auto"
    with_functions: bool = True


SERIES = {
    "rows": [Size(rows=n) for n in (20_000, 200_000, 2_000_000)],
    "no-folds": [Size(n, folds=0, with_functions=False) for n in (200_000, 2_000_000)],
    "features": [Size(2000, features=n) for n in (100, 1000, 10_000)],
    "classes": [Size(classes=n) for n in (10, 100, 1000)],
    "epochs": [Size(128, epochs=2001, with_functions=False)],
    "photos": [Size(200, side=n) for n in (22, 71, 224)],
    "duplicates": [Size(rows=n, form="duplicates") for n in (10_000, 100_000)],
    "DataFrame": [Size(rows=n, form="DataFrame") for n in (10_000, 100_000)],
    "PyDataset": [Size(rows=n, form="PyDataset") for n in (10_000, 100_000)],
    "sparse": [Size(2000, features=n, form="sparse") for n in (2000, 20_000)],
}
_BATCH_SIZE = 256
_PHOTO_BATCH_SIZE = 16
_WORDS = 50  # in a sparse row


class Cost(NamedTuple):
    seconds: float
    megabytes: float = np.nan


class _Batches(keras.utils.PyDataset):
    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        super().__init__()
        self.x = x
        self.y = y

    def __len__(self) -> int:
        return -(-len(self.x) // _BATCH_SIZE)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(index * _BATCH_SIZE, (index + 1) * _BATCH_SIZE)
        return self.x[rows], self.y[rows]


def draw(size: Size) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.permutation(size.rows) % size.classes
    if size.side:
        x = rng.integers(160, size=(size.rows, size.side, size.side, 3), dtype="uint8")
        x[np.arange(size.rows), ..., y] += 90
        return x, y
    if size.form == "sparse":
        words = rng.integers(size.features, size=(size.rows, _WORDS))
        words[:, 0] = y
        cells = np.arange(size.rows).repeat(_WORDS), words.ravel()
        shape = size.rows, size.features
        return sparse.csr_matrix((np.ones(words.size, "float32"), cells), shape), y
    centres = rng.standard_normal((size.classes, size.features), "float32")
    x = rng.standard_normal((size.rows, size.features), "float32")
    x += centres[y] * np.float32(min(1, 5 / size.features**0.5))
    if size.form == "duplicates":  # Each row has three near ones.
        originals = rng.permutation(size.rows) // 4
        return x[originals] + 0.01 * rng.standard_normal(x.shape, "float32"), y[originals]
    return x, y


def build(size: Size, x: np.ndarray) -> keras.Model:
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(32, "relu")]
    if size.side:
        convolution = layers.Conv2D(8, 3, strides=2, activation="relu")
        hidden = [layers.Rescaling(1 / 255), convolution, layers.GlobalAveragePooling2D()]
    output = layers.Dense(size.classes, "softmax")
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, output])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def in_form(size: Size, x: np.ndarray, y: np.ndarray) -> tuple[object, object]:
    if size.form == "PyDataset":
        return _Batches(x, y), None
    return (pd.DataFrame(x), pd.Series(y)) if size.form == "DataFrame" else (x, y)


def cost_of(work: Callable[[], object]) -> Cost:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Memory that earlier work has freed would hide a rise.
    memory = PeakMemory()
    start = time.process_time()
    work()
    return Cost(time.process_time() - start, memory.rise())


def fit(
    size: Size, model: keras.Model, data: tuple, *callbacks: object
) -> tuple[np.ndarray, float]:
    """Each epoch's seconds, with the fit's beginning and end in the first and last, and its MB."""
    times = [time.process_time()]
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: times.append(time.process_time()) if epoch else None
    )
    batch_size = _PHOTO_BATCH_SIZE if size.side else _BATCH_SIZE
    options = {"batch_size": None if data[1] is None else batch_size, "epochs": size.epochs}
    cost = cost_of(lambda: model.fit(*data, callbacks=[clock, *callbacks], verbose=0, **options))
    return np.diff([*times, time.process_time()]), cost.megabytes


def fit_costs(size: Size, x: np.ndarray, data: tuple) -> tuple[keras.Model, dict[str, Cost]]:
    model = build(size, x)
    with tempfile.TemporaryDirectory() as folder:
        backup = keras.callbacks.BackupAndRestore(f"{folder}/backup")
        bare, bare_memory = fit(size._replace(epochs=2), build(size, x), data, backup)
        callback = keras_dbc.DBCCallback(log_dir=f"{folder}/logs", folds=size.folds)
        stopper = keras_dbc.DBCEarlyStopping(patience=size.epochs, verbose=0)
        ours, memory = fit(size, model, data, callback, stopper, backup)
    if size.epochs > Size().epochs:
        around = {epoch: ours[epoch - 16 : epoch] for epoch in (20, 200, 2000)}
        return model, {f"epoch {at:,}": Cost(times.mean()) for at, times in around.items()}
    return model, {
        "bare epoch": Cost(bare[1], bare_memory),
        "epoch": Cost(ours[1], memory),
        "set-up": Cost(ours[0] - bare[0] - (ours[1] - bare[1])),
        "end": Cost(ours[2] - ours[1]),
        "report": cost_of(callback.report),
    }


def measure(size: Size) -> dict[str, Cost]:
    x, y = draw(size)
    data = in_form(size, x, y)
    model, costs = fit_costs(size, x, data)
    if not size.with_functions:
        return costs
    held_out = x[: size.rows // 5], y[: size.rows // 5]
    ends = x[: size.rows // 10], x[-(size.rows // 10) :]
    functions = {
        "local_dbc": lambda: keras_dbc.local_dbc(model, *data, n_pairs="auto"),
        "global_dbc": lambda: keras_dbc.global_dbc(model, *data, n_pairs=200),
        "boundary_points": lambda: keras_dbc.boundary_points(model, *ends),
        "assess": lambda: keras_dbc.assess(model, *data, validation_data=held_out),
        "compare": lambda: keras_dbc.compare({"a": model}, *data, n_pairs="auto"),
        "suspect_labels": lambda: keras_dbc.suspect_labels(model, *data),
        "predictor": lambda: keras_dbc.predictor(model, validation_data=held_out),
    }
    return costs | {name: cost_of(work) for name, work in functions.items()}


def measure_quietly(size: Size) -> dict[str, Cost]:
    warnings.simplefilter("ignore", keras_dbc.DBCWarning)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return measure(size)


def cell(cost: Cost, before: Cost | None) -> str:
    text = f"{cost.seconds:.2f} s"
    if before and before.seconds > 0.05:
        text += f" ({cost.seconds / before.seconds:.1f}×)"
    return text if np.isnan(cost.megabytes) else f"{text}, {cost.megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", nargs="+", choices=list(SERIES), default=list(SERIES))
    parser.add_argument("--cache", type=Path, default=Path(".cache/scale"))
    parser.add_argument("--fit-only", action="store_true", help="leaves the functions out")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    # This loads all that a process loads once.
    measure_quietly(Size(300, with_functions=not args.fit_only))
    for name in args.series:
        sizes = SERIES[name]
        if args.fit_only:
            sizes = [size._replace(with_functions=False) for size in sizes]
        columns = []
        for size in sizes:
            stored = args.cache / f"{keras.backend.backend()} {' '.join(map(str, size))}.json"
            if not stored.exists():
                stored.write_text(json.dumps(measure_quietly(size)))
            columns.append(json.loads(stored.read_text()))
        rows = []
        for job in columns[0]:
            costs = [Cost(*column[job]) for column in columns]
            rows.append([job, *map(cell, costs, [None, *costs])])
        varied = (f for f in Size._fields if len({getattr(size, f) for size in sizes}) > 1)
        field = next(varied, "epochs")
        print_table([name, *(f"{field}={getattr(size, field):,}" for size in sizes)], rows)


if __name__ == "__main__":
    main()
