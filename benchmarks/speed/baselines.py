"""Other ways to get the same scores, each timed on a sample, and the limit for any of them."""

from collections.abc import Callable

import keras
import numpy as np

from benchmarks.speed.clock import steady, timed
from keras_dbc import LocalDBC, backends, dbc_score

_BATCH_VALUES = 2**20


def bare_forward(model: keras.Model, x: np.ndarray) -> float:
    """Seconds per row of a compiled call on rows already on the device, at its best batch size."""
    runtime, times = backends.runtime_for(model), []
    for size in (8, 32, 128, 512, 2048, 8192):
        if size * x[0].size <= 4 * _BATCH_VALUES:
            batch = runtime.place(x[np.arange(size) % len(x)])
            call = runtime.compile(lambda _, rows: [model(rows[0], training=False)])
            with runtime.measuring():
                work = lambda c=call, b=batch: keras.ops.convert_to_numpy(c([], [b])[0])  # noqa: E731
                times.append(steady(work, 15) / size)
    return min(times)


def _bisect(predict: Callable, a: np.ndarray, b: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Check both ends and halve eight times, with all the given segments in each call."""

    def inside(points: np.ndarray) -> np.ndarray:
        logits = predict(points)
        return (logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0) == classes

    inside(b)
    for _ in range(8):
        middle = (a + b) / 2
        crossed = inside(middle).reshape(-1, *[1] * (a.ndim - 1))
        a, b = np.where(crossed, a, middle), np.where(crossed, middle, b)
    return (a + b) / 2


def _score_sets(predict: Callable, x: np.ndarray, result: LocalDBC, sets: np.ndarray) -> None:
    m = result.neighbors.shape[1]
    a, b = x[result.anchors[sets].repeat(m)], x[result.neighbors[sets].ravel()]
    for points in np.split(
        _bisect(predict, a, b, result.neighbor_classes[sets].repeat(m)), len(sets)
    ):
        dbc_score(points)


def estimates(model: keras.Model, x: np.ndarray, result: LocalDBC) -> dict[str, float]:
    """Seconds that each baseline would need for the valid sets of `result`."""
    valid, m = np.flatnonzero(np.isfinite(result.scores)), result.neighbors.shape[1]

    def in_batches_of(n_sets: int, n_batches: int) -> float:
        batches = np.resize(valid, (n_batches + 1, n_sets))
        times = [
            timed(lambda s=s: _score_sets(model.predict_on_batch, x, result, s))[0] for s in batches
        ]
        return np.median(times[1:]) * len(valid) / n_sets

    one_predict = steady(lambda: model.predict(x[:1], verbose=0), 10)
    per_batch = int(np.clip(_BATCH_VALUES // 4 // (m * x[0].size), 2, len(valid)))
    return {
        "the paper's procedure, one predict per point": one_predict * 9 * m * len(valid),
        "NumPy, one set at a time": in_batches_of(1, 5 if x[0].size > 10_000 else 40),
        "NumPy, batched": in_batches_of(per_batch, 9),
    }
