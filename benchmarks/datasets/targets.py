"""Numbers to predict, and a label for each word or pixel."""

from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks.datasets import images
from benchmarks.datasets.split import Split, sampled, standardised

IGNORED = -1
_LONGEST = 48  # words


def _from_file(file: Path, seed: int | None, n_train: int | None = None) -> Split:
    """With no seed, the rows stay in their order."""
    table = pd.read_csv(file).drop(columns="year", errors="ignore")
    y = table.pop("label").to_numpy("float32")
    is_train = (table.pop("split") == "train").to_numpy()
    table = pd.get_dummies(table)
    x = table.fillna(table[is_train].median()).to_numpy("float32")
    split = Split(x[is_train], y[is_train], x[~is_train], y[~is_train])
    return standardised(split if seed is None else sampled(split, seed, n_train))


def _divided(x: np.ndarray, y: np.ndarray, n_train: int, seed: int) -> Split:
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [n_train])
    x = x.astype("float32")
    y = y.astype("float32")
    return standardised(Split(x[train], y[train], x[test], y[test]))


def numbers(name: str, folder: Path, seed: int) -> Split:
    if name == "diabetes":
        return _divided(*datasets.load_diabetes(return_X_y=True), 300, seed)
    if name.startswith("friedman"):
        noise = {"friedman1": 1, "friedman3": 0.1}[name]
        make = getattr(datasets, f"make_{name}")
        return _divided(*make(3400, noise=noise, random_state=seed), 400, seed)
    file = next(folder.glob(f"**/{name}.csv.gz"))
    return _from_file(file, None) if name == "beijing_air" else _from_file(file, seed, 800)


def tags(folder: Path, has_mistakes: bool) -> Split:
    """Word ids, with 0 for padding and 1 for a word that the training texts have at most once."""
    table = pd.read_csv(folder / "tagging" / "hausa.csv.gz")
    is_train = (table.split == "train").to_numpy()
    texts = table.text.str.split()
    counts = Counter(word for text in texts[is_train] for word in text)
    ids = {word: index for index, word in enumerate((w for w in counts if counts[w] > 1), 2)}
    names = sorted({tag for line in (*table.label, *table.true_label) for tag in line.split()})

    def padded(lines: list[list[int]], value: int) -> np.ndarray:
        return keras.utils.pad_sequences(lines, _LONGEST, "int32", "post", "post", value)

    def tag_ids(column: pd.Series) -> np.ndarray:
        return padded([[names.index(tag) for tag in line.split()] for line in column], 0)

    x = padded([[ids.get(word, 1) for word in text] for text in texts], 0)
    truth = tag_ids(table.true_label)
    y = tag_ids(table.label) if has_mistakes else truth
    return Split(x[is_train], y[is_train], x[~is_train], truth[~is_train], truth[is_train])


def masks(seed: int) -> Split:
    """Fashion-MNIST at 14×14. A garment's pixels have its class, and its faint edge is ignored."""
    split = images.fashion(seed, 300, 1000)

    def masked(x: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = x.reshape(-1, 14, 2, 14, 2, 1).mean(axis=(2, 4))
        y = np.where(x[..., 0] > 0.1, 1 + classes[:, None, None], IGNORED)
        return x, np.where(x[..., 0] == 0, 0, y)

    return Split(*masked(split.x, split.y), *masked(split.x_test, split.y_test))
