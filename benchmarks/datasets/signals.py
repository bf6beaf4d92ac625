"""Series and spectrograms."""

from pathlib import Path

import numpy as np

from benchmarks.datasets.split import Split, sampled, stratified


def bells(seed: int, n_train: int = 200) -> Split:
    """Saito's cylinders, bells and funnels of 128 steps, with three times his noise."""
    rng, y = np.random.default_rng(seed), np.arange(n_train + 2000) % 3
    start, length = rng.integers(16, 33, (len(y), 1)), rng.integers(32, 97, (len(y), 1))
    rise = (np.arange(128) - start) / length
    shape = np.choose(y[:, None], [1, rise, 1 - rise]) * (np.abs(rise - 0.5) <= 0.5)
    x = rng.normal(6, 1, (len(y), 1)) * shape + rng.normal(0, 3, shape.shape)
    return stratified(x[..., None] / 4, y, n_train, seed, scale=False)


def steps(seed: int, n_train: int = 800) -> Split:
    """After Geurts's two patterns: a step up or down in each half of 128 values of noise."""
    rng, y = np.random.default_rng(seed), np.arange(n_train + 2000) % 4
    x = rng.normal(size=(len(y), 128))
    for half in (0, 1):
        since = np.arange(128) - 64 * half - rng.integers(12, 52, (len(y), 1)) + 0.5
        x += np.where(y >> half & 1, 2, -2)[:, None] * np.sign(since) * (np.abs(since) < 12)
    return stratified(x[..., None] / 2, y, n_train, seed, scale=False)


def signal(file: Path, seed: int, n_train: int | None = None) -> Split:
    """Rows with one channel, scaled by the mean and spread of all training values."""
    with np.load(file) as stored:
        x, x_test = (stored[key][..., None].astype("float32") for key in ("x_train", "x_test"))
        x, x_test = ((part - x.mean()) / x.std() for part in (x, x_test))
        return sampled(Split(x, stored["y_train"], x_test, stored["y_test"]), seed, n_train)


def shortened(split: Split, most_steps: int = 128) -> Split:
    """Each run of a few steps is averaged."""
    run = -(-split.x.shape[1] // most_steps)
    n_steps = split.x.shape[1] // run

    def average(x: np.ndarray) -> np.ndarray:
        return x[:, : n_steps * run].reshape(len(x), n_steps, run, 1).mean(axis=2)

    return split._replace(x=average(split.x), x_test=average(split.x_test))
