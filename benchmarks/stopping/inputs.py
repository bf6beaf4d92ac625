"""The data of each case."""

import functools
from pathlib import Path

import keras
import numpy as np

from benchmarks.datasets import images, signals, tables, text, twists
from benchmarks.datasets.split import Split, corrupt, sampled
from benchmarks.minilm import as_word_pieces, minilm
from benchmarks.resnet import resnet18
from benchmarks.stopping import cases

_BACKBONE_SIZE, _TEST_ROWS = 96, 1000
_COMMON_WORDS = 600  # a vocabulary with no rare word, as a large or narrow corpus has


def load(case: cases.Case, seed: int, folder: Path, cache: Path) -> Split:
    split = _with_own_labels(case, seed, folder, cache)
    if case.noise != "real":
        clean = split if split.y_true is None else split._replace(y=split.y_true)
        split = corrupt(clean, case.noise, seed)
    twist = getattr(twists, case.twist, None)
    return twist(split, np.random.default_rng([seed, 2])) if twist else split


def _with_own_labels(case: cases.Case, seed: int, folder: Path, cache: Path) -> Split:
    size, model = {"n_train": case.rows} if case.rows else {}, case.model.split("+")[0]
    if case.kind == cases.FROZEN:
        return sampled(_frozen_features(case.data, folder, cache), seed, **size)
    if model in ("minilm", "resnet"):
        load = _photos(case.data, folder, 32) if model == "resnet" else None
        split = sampled(load, seed, **size) if load else text.texts(case.data, folder, seed, **size)
        split = split._replace(x_test=split.x_test[:_TEST_ROWS], y_test=split.y_test[:_TEST_ROWS])
        return split if load else as_word_pieces(split)
    if any(folder.glob(f"**/text/{case.data}.csv.gz")):
        texts = text.texts(case.data, folder, seed, **size)
        if model == "tfidf":
            return text.as_tfidf(texts)
        return text.as_tokens(texts, _COMMON_WORDS if "common" in case.model else text.VOCABULARY)
    if file := next(folder.glob(f"**/{case.data}.npz"), None):
        split = signals.signal(file, seed, **size)
        return signals.shortened(split) if case.short else split
    if case.kind == cases.PHOTOS:
        return sampled(_photos(case.data, folder, 32), seed, **size)
    if case.data == "fashion":
        return images.fashion(seed, case.rows or 4000, 4000)
    if case.data == "adult":
        return tables.adult(folder, seed, **size)
    if any(folder.glob(f"**/tables/{case.data}.csv.gz")):
        return tables.numeric_table(case.data, folder, seed, **size)
    source = {cases.GREY: images, cases.SIGNALS: signals}.get(case.kind, tables)
    return getattr(source, case.data)(seed, **size)


@functools.lru_cache(maxsize=1)
def _photos(name: str, folder: Path, size: int) -> Split:
    if name == "cats_dogs":
        return images.photos(folder / name, 0, size)
    x, y, x_test, y_test, y_true = images.cifar10n(folder, "worst_annotator")[:5]
    return Split(x[:4000], y[:4000], x_test[:2000], y_test[:2000], y_true[:4000])


def _with_backbone(name: str, folder: Path) -> tuple[Split, keras.Model]:
    if any(folder.glob(f"**/text/{name}.csv.gz")):
        split = as_word_pieces(text.texts(name, folder, 0, 2000))
        return split, minilm(split.x.shape[1], split.words)
    if name in ("fashion", "mnist"):
        split = images.fashion(0, 1000, 2000) if name == "fashion" else images.mnist(0)
        split = split._replace(x=split.x.repeat(3, axis=3), x_test=split.x_test.repeat(3, axis=3))
    else:
        split = _photos(name, folder, _BACKBONE_SIZE)
    resize = keras.layers.Resizing(_BACKBONE_SIZE, _BACKBONE_SIZE)
    return split, keras.Sequential([resize, resnet18(_BACKBONE_SIZE)])


def _frozen_features(name: str, folder: Path, cache: Path) -> Split:
    """A head trains the same on stored features as on a frozen backbone, and far sooner."""
    file = cache / f"{name}-features.npz"
    if not file.exists():
        split, backbone = _with_backbone(name, folder)
        x, x_test = (backbone.predict(part, verbose=0) for part in (split.x, split.x_test))
        fields = split._replace(x=x, x_test=x_test)._asdict()
        np.savez(file, **{k: value for k, value in fields.items() if isinstance(value, np.ndarray)})
    with np.load(file) as stored:
        return Split(**stored)
