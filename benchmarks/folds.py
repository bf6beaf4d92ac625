"""What the folds cost, and whether their one approximation holds, on the backend in KERAS_BACKEND.

python -m benchmarks.folds speed --against ../release4
python -m benchmarks.folds backbone
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
from keras import layers

from benchmarks.datasets import images, signals, tables
from benchmarks.datasets.split import Split
from benchmarks.speed import small
from benchmarks.speed.clock import timed
from keras_dbc import DBCCallback

CASES = ("breast cancer", "digits", "Conv1D")
_ROUNDS = 3
_SEEDS = 5
_HEAD_EPOCHS = 20


def serve() -> None:
    """Times each fit that is asked for, with the package that is first on the path."""
    series = signals.bells(0, 300)
    splits = tables.cancer(0), images.digits(0), series._replace(x=series.x[:, ::2])
    makers = small.mlp, small.mlp, small.conv1d
    for line in sys.stdin:
        case, variant = json.loads(line)
        split = splits[CASES.index(case)]
        build = functools.partial(makers[CASES.index(case)], split)
        work = functools.partial(small.fit, build, split, DBCCallback())
        if variant == "by hand":
            work = functools.partial(small.folds_by_hand, build, split)
        start = time.process_time()
        seconds, _ = timed(work)
        print("seconds", seconds, time.process_time() - start, flush=True)


def _worker(checkout: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", __file__, "serve"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
    )


def _seconds(worker: subprocess.Popen[str], case: str, variant: str = "default") -> np.ndarray:
    """On the clock, and of CPU."""
    assert worker.stdin and worker.stdout
    print(json.dumps([case, variant]), file=worker.stdin, flush=True)
    answer = next(line for line in worker.stdout if line.startswith("seconds"))
    return np.array(answer.split()[1:], float)


def speed(against: Path) -> None:
    """Default fits of `small.py`, here and in another checkout by turns."""
    with _worker(Path(__file__).parents[1]) as ours, _worker(against) as theirs:
        for worker in (ours, theirs):
            _seconds(worker, CASES[0])  # This pays for the imports.
        for case in CASES:
            rounds = [[_seconds(each, case) for each in (ours, theirs)] for _ in range(_ROUNDS)]
            own, other = np.median(rounds, axis=0)
            by_hand = _seconds(ours, case, "by hand")
            for index, clock in enumerate(("clock", "CPU")):
                print(
                    f"{case}, {clock}: {own[index]:.2f} s, {own[index] / other[index]:.2f} of the "
                    f"other checkout's, and {own[index] / by_hand[index]:.2f} of folds by hand",
                    flush=True,
                )


def _classifier(*stack: keras.Layer) -> keras.Model:
    model = keras.Sequential([keras.Input((64,)), *stack, layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def _with_backbone(split: Split, rate: float, seed: int) -> list[float]:
    """The backbone learns from a third of the training rows, and the head from the others."""
    keras.utils.set_random_seed(seed)
    x = split.x.reshape(len(split.x), -1)
    n_first = len(x) // 3
    stack = [layers.Dense(128, "relu"), layers.Dropout(rate)]
    stack += [layers.Dense(64, "relu"), layers.Dropout(rate)]
    backbone = keras.Sequential([keras.Input((64,)), *stack])
    _classifier(backbone).fit(x[:n_first], split.y[:n_first], epochs=_HEAD_EPOCHS, verbose=0)
    backbone.trainable = False
    model = _classifier(backbone)
    callback = DBCCallback(n_pairs=0, every=_HEAD_EPOCHS)
    model.fit(x[n_first:], split.y[n_first:], None, _HEAD_EPOCHS, 0, [callback])
    found = callback.report().assessment
    x_test = split.x_test.reshape(len(split.x_test), -1)
    _, accuracy = model.evaluate(x_test, split.y_test, batch_size=len(x_test), verbose=0)
    low, high = found.accuracy_interval
    return [model.history.history["cv_acc"][-1] - accuracy, low <= accuracy <= high]


def backbone() -> None:
    """The folds leave a frozen backbone's dropout off, while the model trains with it on."""
    for rate in (0.0, 0.1, 0.3, 0.5):
        runs = [_with_backbone(images.digits(seed), rate, seed) for seed in range(_SEEDS)]
        errors, holds = np.transpose(runs)
        print(
            f"Dropout of {rate}: cv_accuracy less test accuracy is {100 * errors.mean():+.1f} "
            f"points on average, and off by {100 * np.abs(errors).max():.1f} at worst. "
            f"{holds.sum():.0f} of {_SEEDS} intervals hold.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["speed", "backbone", "serve"])
    parser.add_argument("--against", type=Path, default=Path(), help="another checkout")
    args = parser.parse_args()
    {"speed": lambda: speed(args.against), "backbone": backbone, "serve": serve}[args.job]()


if __name__ == "__main__":
    main()
