"""Series and spectrograms."""

from pathlib import Path

import numpy as np

from benchmarks.datasets.split import Split, sampled


def signal(file: Path, seed: int, n_train: int | None = None) -> Split:
    """Rows with one channel, scaled by the mean and spread of all training values."""
    with np.load(file) as stored:
        x, x_test = (stored[key][..., None].astype("float32") for key in ("x_train", "x_test"))
        x, x_test = ((part - x.mean()) / x.std() for part in (x, x_test))
        return sampled(Split(x, stored["y_train"], x_test, stored["y_test"]), seed, n_train)
