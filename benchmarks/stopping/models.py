"""The model of each case."""

from typing import Any

import keras
from keras import layers

from benchmarks.datasets.split import Split
from benchmarks.datasets.text import VOCABULARY
from benchmarks.stopping.cases import Case

_DENSE_UNITS = {
    "mlp": (256, 128),
    "mixed": (256, 128),
    "cnn": (128,),
    "head": (256,),
    "tfidf": (64,),
}
_EMBEDDING = 32


def build(case: Case, split: Split, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    name, *extras = case.model.split("+")
    arrays = split.x if isinstance(split.x, dict) else {"x": split.x}
    named = {key: keras.Input(x.shape[1:], dtype=x.dtype, name=key) for key, x in arrays.items()}
    inputs = named.get("x", named)
    x = inputs
    if "augment" in extras:
        x = layers.RandomTranslation(0.06, 0.06, "nearest")(layers.RandomFlip("horizontal")(x))
    x = layers.Flatten()(_body(name, x, split))
    for units in _DENSE_UNITS.get(name, ()):
        x = layers.Dense(units, activation="relu")(x)
        x = layers.Dropout(0.3)(x) if "dropout" in extras else x
    model = keras.Model(inputs, layers.Dense(split.n_classes)(x))
    rate = 3e-3 if name == "bag" else 1e-3
    if "cosine" in extras:
        steps = case.epochs * -(-len(split.y) // case.batch_size)
        rate = keras.optimizers.schedules.CosineDecay(3e-3, steps)
    model.compile(
        keras.optimizers.Adam(rate),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model


def _body(name: str, x: Any, split: Split) -> Any:
    """What comes before the dense layers."""
    if name == "cnn":
        is_series = len(x.shape) == 3
        for filters in (16, 32):
            convolution, size = (layers.Conv1D, 7) if is_series else (layers.Conv2D, 3)
            x = convolution(filters, size, padding="same", activation="relu")(x)
            x = (layers.MaxPooling1D if is_series else layers.MaxPooling2D)()(x)
    elif name == "textcnn":
        x = layers.Conv1D(64, 3, activation="relu")(layers.Embedding(VOCABULARY, _EMBEDDING)(x))
        x = layers.GlobalMaxPooling1D()(x)
    elif name in ("bag", "lstm"):
        pool = layers.LSTM(32) if name == "lstm" else layers.GlobalAveragePooling1D()
        x = pool(layers.Embedding(VOCABULARY, _EMBEDDING, mask_zero=True)(x))
    elif name == "mixed":
        numbers = split.x["numbers"]
        parts = [layers.Normalization(mean=numbers.mean(0), variance=numbers.var(0))(x["numbers"])]
        for key in sorted(x.keys() - {"numbers"}):
            size = 1 + int(max(split.x[key].max(), split.x_test[key].max()))
            parts.append(layers.Flatten()(layers.Embedding(size, 8)(x[key])))
        x = layers.Concatenate()(parts)
    return x
