"""The jobs of the speed benchmark. Each prints its own figures."""

import functools
import tempfile
import time
import tracemalloc
import warnings
from argparse import Namespace
from collections import defaultdict

import keras
import numpy as np

from benchmarks.speed import baselines, cases
from benchmarks.speed.clock import PeakMemory, megabytes, steady, timed, validation_pass
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, local_dbc
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.prepare import prepare


def _time_hooks(callback: keras.callbacks.Callback) -> dict[str, list[float]]:
    times = defaultdict(list)
    for name in ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"):

        def hook(*args, name=name, run=getattr(callback, name)) -> None:  # noqa: B008
            times[name].append(timed(lambda: run(*args))[0])

        setattr(callback, name, hook)
    return times


def callback_cost(name: str, args: Namespace) -> None:
    """The default callback, with TensorBoard output, as a share of the rest of the same fit."""
    case, (x, y), model = cases.CASES[name], cases.load(name, args.photos), cases.build(name)
    case = case._replace(epochs=args.epochs or case.epochs)
    with tempfile.TemporaryDirectory() as logs:
        callback = DBCCallback(log_dir=logs)
        times = _time_hooks(callback)
        options = {"epochs": case.epochs, "batch_size": case.batch_size, "verbose": 0}
        total, _ = timed(lambda: model.fit(x, y, callbacks=[callback], **options))
    if not args.epochs and not (path := cases.weights_path(name, args.cache)).exists():
        np.savez(path, *model.get_weights())
    ours = sum(map(sum, times.values()))
    epoch, first = (total - ours) / case.epochs, times["on_epoch_end"][0]
    measurement = np.median(times["on_epoch_end"][1:])
    validation = validation_pass(model, x, y, case.batch_size)
    last = callback.results[-1]
    print(f"{len(last.scores)} sets, {last.valid_fraction:.0%} valid at the end")
    print(f"set-up {times['on_train_begin'][0]:.2f} s, compilation {first - measurement:.2f} s")
    print(f"measurement {measurement:.3f} s, epoch {epoch:.2f} s: {measurement / epoch:.1%}")
    print(f"measurement / 10% validation pass: {measurement / validation:.2f}")
    print(f"added to {case.epochs} epochs, set-up included: {ours / (total - ours):.1%}")
    if case.batch_size != 32:
        model.fit(x[:64], y[:64], verbose=0)
        default_epoch, _ = timed(lambda: model.fit(x, y, verbose=0))
        share = ours / case.epochs / default_epoch
        print(f"the same against one epoch at Keras's default batch size of 32: {share:.1%}")


def analysis_cost(name: str, args: Namespace) -> None:
    """`local_dbc` against the baselines."""
    case, (x, y) = cases.CASES[name], cases.load(name, args.photos)
    model = cases.trained(name, x, y, args.cache)
    memory = PeakMemory()
    options = Options(n_pairs=case.n_pairs, n_neighbors=case.n_neighbors)
    set_up, meter = timed(lambda: prepare(model, options.model.load(model, x, y), options))
    first, (result, *_) = timed(meter.measure)
    rise = memory.rise()
    again = steady(meter.measure) if first < 3 else timed(meter.measure)[0]
    del meter
    whole, forward = set_up + first, baselines.bare_forward(model, x)
    segments = np.isfinite(result.crossings).sum()
    print(f"{case.n_pairs} sets of {case.n_neighbors + 1}, {result.valid_fraction:.0%} valid")
    print(f"set-up {set_up:.2f} s, placing and compilation {first - again:.2f} s")
    print(f"steady {again:.2f} s, peak memory {rise:.0f} MB beyond the model and data")
    print(
        f"bare forward passes per valid segment: {again / segments / forward:.1f} steady, "
        f"{whole / segments / forward:.1f} for the whole call"
    )
    print(
        f"10% validation passes: {again / validation_pass(model, x, y, case.batch_size):.1f} steady"
    )
    for label, seconds in baselines.estimates(model, x, result).items():
        print(f"faster than {label}: {seconds / again:.1f}× steady, {seconds / whole:.1f}× whole")
    options = {"n_pairs": min(case.n_pairs // 2, 1000), "n_neighbors": case.n_neighbors}
    fast, plain = (
        local_dbc(model, x, y, **options, method=method, verbose=False).mean
        for method in ("interpolation", "bisection")
    )
    print(f"mean DBC {fast:.6f}, by plain bisection {plain:.6f}")


def photo_memory(args: Namespace) -> None:
    """All 6,000 sets of the paper's photo experiment."""
    x, y = cases.load("photos", args.photos)
    model = cases.trained("photos", x, y, args.cache)
    memory = PeakMemory()
    result = local_dbc(model, x, y, n_pairs=6000, verbose=False)
    print(f"{result}\npeak memory {memory.rise():.0f} MB beyond the model and data")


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


JOBS = {
    "callback-fashion": functools.partial(callback_cost, "fashion"),
    "callback-photos": functools.partial(callback_cost, "photos"),
    "analysis-cancer": functools.partial(analysis_cost, "cancer"),
    "analysis-fashion": functools.partial(analysis_cost, "fashion"),
    "analysis-photos": functools.partial(analysis_cost, "photos"),
    "memory-photos": photo_memory,
    "long-fit": long_fit,
    "many-rows": many_rows,
}


def run(name: str, args: Namespace) -> None:
    warnings.filterwarnings("ignore", "In every measured epoch|The risk signal", DBCWarning)
    print(f"\n{name} on {keras.backend.backend()}")
    JOBS[name](args)
