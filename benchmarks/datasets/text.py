"""Texts: raw, as token ids, or as TF-IDF."""

import re
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.datasets.split import Split, sampled

VOCABULARY = 10_000


def texts(name: str, folder: Path, seed: int, n_train: int | None = 4000) -> Split:
    table = pd.read_csv(next(folder.glob(f"**/text/{name}.csv.gz")))
    truth, classes = pd.factorize(table.get("true_label", table.label), sort=True)
    x, y = table.text.to_numpy(object), classes.get_indexer(table.label)
    train = (table.split == "train").to_numpy()
    return sampled(Split(x[train], y[train], x[~train], truth[~train], truth[train]), seed, n_train)


def as_tokens(split: Split, vocabulary: int = VOCABULARY) -> Split:
    """Ids by falling frequency. 0 pads, and 1 is a word that the training texts lack."""
    train, test = ([re.findall(r"\w+", t.lower()) for t in x] for x in (split.x, split.x_test))
    common = Counter(word for text in train for word in text).most_common(vocabulary - 2)
    ids = {word: index for index, (word, _) in enumerate(common, 2)}
    length = int(np.quantile([len(text) for text in train], 0.95))

    def encode(part: list[list[str]]) -> np.ndarray:
        rows = [[ids.get(word, 1) for word in text] or [1] for text in part]
        return keras.utils.pad_sequences(rows, length, padding="post", truncating="post")

    return split._replace(x=encode(train), x_test=encode(test))


def as_tfidf(split: Split) -> Split:
    tfidf = TfidfVectorizer(max_features=4000, dtype=np.float32).fit(split.x)
    x, x_test = (tfidf.transform(part).toarray() for part in (split.x, split.x_test))
    return split._replace(x=x, x_test=x_test)
