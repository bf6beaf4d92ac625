"""A small BERT in Keras, new or with the weights of sentence-transformers/all-MiniLM-L6-v2."""

import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from benchmarks.datasets.split import Split

_NAME, _WIDTH, _HEADS, _DEPTH = "sentence-transformers/all-MiniLM-L6-v2", 384, 12, 3


class Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="uniform")

    def call(self, x: Any) -> Any:
        return x + self.table


def encoder(length: int, n_words: int, width: int, heads: int, depth: int) -> keras.Model:
    """From ids, of which 0 pads, to the mean of the last states."""
    ids = keras.Input((length,), dtype="int32")
    is_word = ops.not_equal(ids, 0)
    x = Positions(name="positions")(layers.Embedding(n_words, width, name="words")(ids))
    x = layers.LayerNormalization(epsilon=1e-12, name="norm")(x)
    for i in range(depth):
        attend = layers.MultiHeadAttention(heads, width // heads, name=f"attention{i}")
        seen = attend(x, x, attention_mask=ops.expand_dims(is_word, 1))
        x = layers.LayerNormalization(epsilon=1e-12, name=f"norm{i}")(x + layers.Dropout(0.1)(seen))
        wide = layers.Dense(4 * width, "gelu", name=f"up{i}")(x)
        change = layers.Dropout(0.1)(layers.Dense(width, name=f"down{i}")(wide))
        x = layers.LayerNormalization(epsilon=1e-12, name=f"last_norm{i}")(x + change)
    return keras.Model(ids, layers.GlobalAveragePooling1D()(x, mask=is_word))


def as_word_pieces(split: Split, most: int = 24) -> Split:
    """MiniLM's own ids, renumbered without those that never occur. `words` has the originals."""
    from huggingface_hub import hf_hub_download

    lines = Path(hf_hub_download(_NAME, "vocab.txt")).read_text("utf-8").splitlines()
    vocabulary = {piece: index for index, piece in enumerate(lines)}

    def pieces(word: str, prefix: str = "") -> list[str]:
        """The longest known start of the word, and then the same for the rest."""
        end = next((n for n in range(len(word), 0, -1) if prefix + word[:n] in vocabulary), 0)
        return [prefix + word[:end], *pieces(word[end:], "##")] if end else ["[UNK]"] * bool(word)

    texts = (re.findall(r"\w+|\S", text.lower()) for text in (*split.x, *split.x_test))
    rows = [[piece for word in text for piece in pieces(word)] for text in texts]
    length = min(most, 2 + int(np.quantile([len(row) for row in rows[: len(split.x)]], 0.95)))
    rows = [[vocabulary[p] for p in ("[CLS]", *row[: length - 2], "[SEP]")] for row in rows]
    ids = keras.utils.pad_sequences(rows, length, padding="post")
    words, ids = np.unique(ids, return_inverse=True)
    x, x_test = np.split(ids.reshape(-1, length).astype("int32"), [len(split.x)])
    return split._replace(x=x, x_test=x_test, words=words)


def minilm(length: int, words: np.ndarray) -> keras.Model:
    """Its first three layers, pretrained, for the ids of `as_word_pieces`."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download(_NAME, "model.safetensors"))
    model = encoder(length, len(words), _WIDTH, _HEADS, _DEPTH)

    def load(name: str, *sources: str) -> None:
        layer = model.get_layer(name)
        values = [stored[f"{source}.{part}"].T for source in sources for part in ("weight", "bias")]
        layer.set_weights([v.reshape(w.shape) for v, w in zip(values, layer.weights, strict=True)])

    tables = {k: stored[f"embeddings.{k}_embeddings.weight"] for k in ("position", "token_type")}
    model.get_layer("words").set_weights([stored["embeddings.word_embeddings.weight"][words]])
    model.get_layer("positions").set_weights(
        [tables["position"][:length] + tables["token_type"][0]]
    )
    load("norm", "embeddings.LayerNorm")
    for i in range(_DEPTH):
        block = f"encoder.layer.{i}"
        parts = ("self.query", "self.key", "self.value", "output.dense")
        load(f"attention{i}", *(f"{block}.attention.{part}" for part in parts))
        load(f"norm{i}", f"{block}.attention.output.LayerNorm")
        load(f"up{i}", f"{block}.intermediate.dense")
        load(f"down{i}", f"{block}.output.dense")
        load(f"last_norm{i}", f"{block}.output.LayerNorm")
    return model
