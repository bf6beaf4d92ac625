"""The jobs of the speed benchmark. Each prints its own figures."""

import functools
import tempfile
import warnings
from argparse import Namespace
from collections import defaultdict

import keras
import numpy as np

from benchmarks.datasets import images, tables
from benchmarks.datasets.split import Split
from benchmarks.resnet import resnet18
from benchmarks.speed import baselines, cases, scale
from benchmarks.speed.clock import PeakMemory, steady, timed, validation_pass
from keras_dbc import DBCCallback, DBCWarning, local_dbc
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


def frozen_backbone(args: Namespace) -> None:
    """A head on a frozen ResNet-18, with 600 photos and 20 epochs."""
    split = images.photos(args.photos, 0, size := 96)
    head = [keras.layers.Dropout(0.2), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((size, size, 3)), resnet18(size), *head])
    model.compile("adam", "binary_crossentropy")
    callback = DBCCallback()
    times = _time_hooks(callback)
    total, _ = timed(
        lambda: model.fit(split.x[:600], split.y[:600], epochs=20, callbacks=[callback], verbose=0)
    )
    ours = sum(map(sum, times.values()))
    print(f"{callback.results[-1]}, on {callback.results[-1].stand_ins}\n{callback.report()}")
    print(f"added to a fit of {total - ours:.0f} s, set-up included: {ours / (total - ours):.1%}")


def small_tables(_: Namespace) -> None:
    """30 epochs with the callback and its logs, and with a validation split, against a bare fit."""
    for name, split in (("cancer", tables.cancer(0)), ("digits", images.digits(0))):

        def fit(split: Split = split, **options: object) -> float:
            hidden = [keras.layers.Dense(units, "relu") for units in (128, 64)]
            last = keras.layers.Dense(split.n_classes, "softmax")
            model = keras.Sequential(
                [keras.Input(split.x.shape[1:]), keras.layers.Flatten(), *hidden, last]
            )
            model.compile("adam", "sparse_categorical_crossentropy")
            return timed(lambda: model.fit(split.x, split.y, epochs=30, verbose=0, **options))[0]

        _, bare, held_out = fit(), fit(), fit(validation_split=0.1)
        with tempfile.TemporaryDirectory() as logs:
            ours = fit(callbacks=[DBCCallback(log_dir=logs)])
        print(f"{name}: {ours / bare:.2f}× a bare fit; validation_split=0.1 {held_out / bare:.2f}×")


JOBS = {
    "callback-frozen": frozen_backbone,
    "callback-small": small_tables,
    "callback-fashion": functools.partial(callback_cost, "fashion"),
    "callback-photos": functools.partial(callback_cost, "photos"),
    "analysis-cancer": functools.partial(analysis_cost, "cancer"),
    "analysis-fashion": functools.partial(analysis_cost, "fashion"),
    "analysis-photos": functools.partial(analysis_cost, "photos"),
    "memory-photos": photo_memory,
    "long-fit": scale.long_fit,
    "many-rows": scale.many_rows,
    "many-classes": scale.many_classes,
    "sparse": scale.sparse_matrix,
}


def run(name: str, args: Namespace) -> None:
    warnings.filterwarnings("ignore", "In every measured epoch|The risk signal", DBCWarning)
    print(f"\n{name} on {keras.backend.backend()}")
    JOBS[name](args)
