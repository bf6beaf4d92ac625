"""Tables: of numbers, and of categories beside numbers."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks.datasets.split import Split, sampled, standardised, stratified

MLBENCH_DIR = Path(os.environ.get("MLBENCH_DIR", "/usr/lib/R/site-library/mlbench/data"))


def wine(seed: int) -> Split:
    return stratified(*datasets.load_wine(return_X_y=True), 100, seed)


def cancer(seed: int) -> Split:
    return stratified(*datasets.load_breast_cancer(return_X_y=True), 341, seed)


def clusters(seed: int, n_train: int = 1500) -> Split:
    """Four classes of two Gaussian clusters each, in 20 features of which 10 are informative."""
    x, y = datasets.make_classification(
        5000, 20, n_informative=10, n_classes=4, class_sep=1.5, flip_y=0, random_state=seed
    )
    return stratified(x, y, n_train, seed)


def teacher(seed: int, n_train: int = 1500) -> Split:
    """Three classes in 12 Gaussian features, labelled by a random tanh network."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(max(5000, n_train + 3000), 12))
    logits = np.tanh(x @ rng.normal(size=(12, 16)) / 2) @ rng.normal(size=(16, 3))
    return stratified(x, logits.argmax(1), n_train, seed)


def ringnorm(seed: int, n_train: int = 500) -> Split:
    """Breiman's two Gaussians in 20 features, of which one lies inside the other."""
    rng, y = np.random.default_rng(seed), np.arange(n_train + 3000) % 2
    x = np.where(y[:, None], rng.normal(20**-0.5, 1, (len(y), 20)), rng.normal(0, 2, (len(y), 20)))
    return stratified(x, y, n_train, seed)


def waveform(seed: int, n_train: int = 600) -> Split:
    """Breiman's three classes, each a mixture of two of three triangular waves, in 21 features."""
    rng, y = np.random.default_rng(seed), np.arange(n_train + 3000) % 3
    waves = (6 - np.abs(np.arange(21) - np.array([[6], [10], [14]]))).clip(0)
    share = rng.random((len(y), 1))
    x = share * waves[y] + (1 - share) * waves[(y + 1) % 3] + rng.normal(size=(len(y), 21))
    return stratified(x, y, n_train, seed)


def led(seed: int, n_train: int = 800) -> Split:
    """Breiman's digits of seven lamps that each fail one time in ten, beside 17 random lamps."""
    rng, y = np.random.default_rng(seed), np.arange(n_train + 3000) % 10
    lit = np.array([0x3F, 0x06, 0x5B, 0x4F, 0x66, 0x6D, 0x7D, 0x07, 0x7F, 0x6F])
    lamps = (lit[y, None] >> np.arange(7) & 1) ^ (rng.random((len(y), 7)) < 0.1)
    return stratified(np.c_[lamps, rng.integers(2, size=(len(y), 17))], y, n_train, seed)


def friedman(seed: int, n_train: int = 800) -> Split:
    """Friedman's first function of 5 among 10 features, cut into three classes."""
    x, value = datasets.make_friedman1(n_train + 3000, noise=1, random_state=seed)
    return stratified(x, np.digitize(value, np.quantile(value, [1 / 3, 2 / 3])), n_train, seed)


def shells(seed: int, n_train: int = 800) -> Split:
    """Three nested shells of one Gaussian in 10 features."""
    x, y = datasets.make_gaussian_quantiles(
        n_samples=n_train + 3000, n_features=10, random_state=seed
    )
    return stratified(x, y, n_train, seed)


def pixels(seed: int, n_train: int = 400) -> Split:
    return stratified(*datasets.load_digits(return_X_y=True), n_train, seed)


def profile(seed: int, n_train: int = 1000) -> Split:
    """Two classes that tilt the answers to 20 questions of 30 choices each, one-hot."""
    rng, y = np.random.default_rng(seed), np.arange(n_train + 3000) % 2
    ids = rng.integers(30, size=(len(y), 20))
    ids = np.where(rng.random(ids.shape) < 0.35, ids // 2 * 2 + y[:, None], ids)
    return stratified(np.eye(30)[ids].reshape(len(y), -1), y, n_train, seed, scale=False)


def haystack(seed: int) -> Split:
    """Two classes set by 3 of 600 features, so that nearest neighbours say nothing."""
    x = np.random.default_rng(seed).normal(size=(5000, 600))
    return stratified(x, (x[:, :3].sum(1) > 0).astype(int), 1500, seed)


def customers(seed: int, n_train: int = 2000) -> Split:
    """Two classes set by 4 numbers and 4 categories. A fifth, of 800 values, says nothing."""
    rng = np.random.default_rng(seed)
    n, sizes = n_train + 3000, (3, 6, 12, 40, 800)
    numbers = rng.normal(size=(n, 6)).astype("float32")
    ids = np.column_stack([(size * rng.random(n) ** 2).astype("int32") for size in sizes])
    effects = sum(rng.normal(size=size)[ids[:, i]] for i, size in enumerate(sizes[:4]))
    score = effects + numbers[:, 0] * numbers[:, 1] + numbers[:, 2] - np.abs(numbers[:, 3])
    y = (score > np.median(score)).astype(int)
    x = {"numbers": numbers, **{f"category_{i}": ids[:, i : i + 1] for i in range(len(sizes))}}
    return _divide(x, y, np.arange(n) < n_train)


def _divide(x: dict[str, np.ndarray], y: np.ndarray, train: np.ndarray) -> Split:
    first, second = ({name: leaf[rows] for name, leaf in x.items()} for rows in (train, ~train))
    return Split(first, y[train], second, y[~train])


def _mlbench(name: str, label: str, n_train: int, seed: int, scale: bool = True) -> Split:
    """A table of the UCI repository, as the R package mlbench (Leisch and Dimitriadou) ships it."""
    if not MLBENCH_DIR.is_dir():
        raise SystemExit(f"No tables in {MLBENCH_DIR}. Install r-cran-mlbench, or set MLBENCH_DIR.")
    import rdata  # only these tables need it

    table = rdata.read_rda(MLBENCH_DIR / f"{name}.rda", default_encoding="ascii")[name]
    y = table.pop(label).cat.codes.to_numpy(int)
    split = stratified(table.to_numpy().astype(float), y, n_train, seed, scale)
    return split._replace(x_test=split.x_test[:4000], y_test=split.y_test[:4000])


def glass(seed: int) -> Split:
    return _mlbench("Glass", "Type", 130, seed)


def ionosphere(seed: int) -> Split:
    return _mlbench("Ionosphere", "Class", 200, seed)


def satellite(seed: int, n_train: int = 1500) -> Split:
    return _mlbench("Satellite", "classes", n_train, seed)


def letters(seed: int, n_train: int = 2500) -> Split:
    return _mlbench("LetterRecognition", "lettr", n_train, seed)


def dna(seed: int, n_train: int = 1200) -> Split:
    return _mlbench("DNA", "Class", n_train, seed, scale=False)


def _read(file: Path) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The features, the class numbers, and which rows are for training."""
    table = pd.read_csv(file)
    return table, pd.factorize(table.pop("label"), sort=True)[0], table.pop("split") == "train"


def numeric_table(name: str, folder: Path, seed: int, n_train: int | None = None) -> Split:
    """Columns of text are one-hot encoded."""
    table, y, train = _read(next(folder.glob(f"**/tables/{name}.csv.gz")))
    x = pd.get_dummies(table).to_numpy("float32")
    return standardised(sampled(Split(x[train], y[train], x[~train], y[~train]), seed, n_train))


def adult(folder: Path, seed: int, n_train: int = 3000) -> Split:
    """Census rows: the numbers unscaled, and an id for each category, with 0 for a gap."""
    table, y, train = _read(folder / "tables" / "adult.csv.gz")
    x = {"numbers": table.select_dtypes("number").to_numpy("float32")}
    for name, column in table.select_dtypes(exclude="number").items():
        x[name] = 1 + pd.factorize(column, sort=True)[0][:, None].astype("int32")
    return sampled(_divide(x, y, train.to_numpy()), seed, n_train)
