"""How time and memory grow with epochs, rows, classes and features."""

import functools
import tempfile
import time
import tracemalloc
import warnings
from argparse import Namespace

import keras
import numpy as np
from scipy import sparse

from benchmarks.speed.clock import PeakMemory, megabytes, steady, timed
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, compare, data, suspect_labels
from keras_dbc.risk.referee import Referee
from keras_dbc.utils.budget import BUDGET


def _table(n_rows: int) -> tuple[np.ndarray, np.ndarray, keras.Model]:
    y = np.arange(n_rows) % 10
    x = np.random.default_rng(0).standard_normal((n_rows, 200), "float32")
    x[np.arange(n_rows), y] += 8
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(64), keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(x[:5000], y[:5000], epochs=3, verbose=0)
    return x, y, model


def long_fit(_: Namespace) -> None:
    """Memory over 200 measurements."""
    x, y, model = _table(2000)
    sizes = []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: sizes.append(megabytes()))
    with tempfile.TemporaryDirectory() as logs:
        callbacks = [DBCCallback(log_dir=logs), DBCEarlyStopping(patience=200, verbose=0), note]
        model.fit(x, y, epochs=200, batch_size=500, callbacks=callbacks, verbose=0)
    print("MB after 20, 100 and 200 measurements:", *(f"{sizes[i]:.0f}" for i in (19, 99, 199)))


def many_rows(_: Namespace) -> None:
    """Set-up, through the first measurement, at 60,000 and 600,000 rows."""
    x, y, model = _table(600_000)
    figures = []
    for n_rows in (600, 60_000, 600_000):  # the first only warms the libraries up
        callback = DBCCallback(x[:n_rows], y[:n_rows])
        callback.set_model(model)
        tracemalloc.start()
        start = time.perf_counter()
        callback.on_train_begin()
        callback.on_epoch_end(0)
        figures.append((time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    (_, small, large) = np.array(figures)
    print("60,000 rows: {:.2f} s, {:.0f} MB allocated on the host".format(*small))
    print("600,000 rows: {:.1f}× the time, {:.1f}× the memory".format(*large / small))


def suspects(_: Namespace) -> None:
    """`suspect_labels` on 100,000 rows of 200 features, with folds and without."""
    x, y, model = _table(100_000)
    for folds in (0, "auto"):
        memory = PeakMemory()
        suspect_labels(model, x, y, folds=folds, verbose=False)
        print(f"folds={folds!r}: a peak of {memory.rise():.0f} MB beyond the model and data")


class _Batches(keras.utils.PyDataset):
    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        super().__init__()
        self.batches = list(zip(np.split(x, 200), np.split(y, 200), strict=True))

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.batches[index]


def many_classes(_: Namespace) -> None:
    """`compare` on 100,000 rows, and reading a stream of 200,000, at 100 and 1,000 classes."""
    warnings.simplefilter("ignore", DBCWarning)  # the model is untrained
    x = np.random.default_rng(0).standard_normal((200_000, 16), "float32")
    for n_classes in (10, 100, 1000):  # the first only warms the libraries up
        y = np.arange(len(x)) % n_classes
        model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(n_classes, "softmax")])
        jobs = {
            "compare": functools.partial(
                compare, {"a": model}, x[:100_000], y[:100_000], verbose=False
            ),
            "stream": functools.partial(data.load, _Batches(x, y)),
        }
        for name, job in jobs.items():
            seconds, _ = timed(job)
            tracemalloc.start()
            job()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            if n_classes > 10:
                print(f"{name}, {n_classes} classes: {seconds:.1f} s, {peak:.0f} MB on the host")


def label_sets(_: Namespace) -> None:
    """What the callback takes in a fit of three epochs, with 20 rows a class."""
    warnings.simplefilter("ignore", DBCWarning)
    figures, rng = [], np.random.default_rng(0)
    for n_classes in (100, 1000, 10_000):  # the first only warms the libraries up
        y, centres = np.arange(20 * n_classes) % n_classes, rng.normal(size=(n_classes, 32))
        x = (centres[y] + 0.5 * rng.normal(size=(len(y), 32))).astype("float32")
        model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(n_classes, "softmax")])
        model.set_weights([centres.T, -np.square(centres).sum(axis=1) / 2])

        def hooks(model: keras.Model = model, x: np.ndarray = x, y: np.ndarray = y) -> None:
            with tempfile.TemporaryDirectory() as logs:
                (callback := DBCCallback(x, y, log_dir=logs)).set_model(model)
                callback.on_train_begin()
                for epoch in range(3):
                    callback.on_epoch_end(epoch)
                assert np.isfinite([callback.results[-1].mean, callback.results[-1].risk]).all()

        seconds = timed(hooks)[0]
        tracemalloc.start()
        timed(hooks)
        figures.append((seconds, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    (_, small, large) = np.array(figures)
    print("1,000 classes: {:.1f} s, {:.0f} MB allocated on the host".format(*small))
    print("10,000 classes: {:.1f}× the time, {:.1f}× the memory".format(*large / small))


def sparse_matrix(_: Namespace) -> None:
    """What the callback adds to a fit on 20,000 × 50,000 TF-IDF, with 100 words a row."""
    rng, n_rows, n_words = np.random.default_rng(0), 20_000, 50_000
    y = np.arange(n_rows) % 2
    # Word frequencies follow Zipf's law, and odd words are commoner in class 1.
    ranks = ((n_words // 2) ** rng.random((n_rows, 100))).astype(int)
    words = 2 * ranks + (rng.random(ranks.shape) < 0.3 + 0.4 * y[:, None])
    places = np.arange(n_rows).repeat(100), words.ravel()
    x = sparse.csr_matrix((np.full(words.size, 0.1, "float32"), places), (n_rows, n_words))
    stack = [keras.layers.Dense(16, "relu"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((n_words,), sparse=True), *stack])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, batch_size=256, verbose=0)
    memory, callback = PeakMemory(), DBCCallback()
    seconds, _ = timed(
        lambda: model.fit(x, y, batch_size=256, epochs=3, callbacks=[callback], verbose=0)
    )
    print(callback.results[-1])
    print(f"3 epochs in {seconds:.0f} s, peak memory {memory.rise():.0f} MB beyond a bare fit")


def referee(_: Namespace) -> None:
    """Fitting it and labelling the stand-ins, on 1,000 rows and on the most that it ever gets."""
    rng, most, widest = np.random.default_rng(0), BUDGET.referee_rows, BUDGET.referee_width
    for n_rows, width, n_classes, group_size in (
        (1000, 20, 2, 1),
        (1000, widest, 10, 1),
        (most, widest, 10, 1),
        (most, widest, 10, 6),
        (most, widest, 1000, 1),
    ):
        y, groups = np.arange(n_rows) % n_classes, np.arange(n_rows) % (n_rows // group_size)
        x = rng.normal(size=(n_rows, width)) + rng.normal(size=(n_classes, width))[y] / 3
        x[:, 0] *= 100  # so that it also tries the features standardised
        blends = x[rng.integers(n_rows, size=BUDGET.stand_ins(width)[1])]
        fit = functools.partial(Referee, x, y[:, None], np.ones(n_rows), groups, 0.0)
        times = steady(fit), steady(functools.partial(fit().scores, blends))
        case = f"{n_rows} × {width}, {n_classes} classes, groups of {group_size}"
        print("{}: {:.2f} s to fit, {:.2f} s to label".format(case, *times))
