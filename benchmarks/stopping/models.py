"""The model of each case."""

from typing import Any

import keras
from keras import layers

from benchmarks.datasets.split import Split
from benchmarks.datasets.text import VOCABULARY
from benchmarks.minilm import encoder, minilm
from benchmarks.resnet import resnet18
from benchmarks.stopping.cases import Case

_DENSE_UNITS = {
    "mlp": (256, 128),
    "mixed": (256, 128),
    "cnn": (128,),
    "head": (256,),
    "tfidf": (64,),
}
_EMBEDDING, _PHOTO_SIZE = 32, 48
_RATES = dict.fromkeys(("bag", "linear", "narrow", "gru"), 3e-3) | {"fcn": 1e-2}
_RATES |= {"minilm": 1e-4, "resnet": 2e-4}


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
    rate = _RATES.get(name, 1e-3)
    if "cosine" in extras:
        steps = case.epochs * -(-len(split.y) // case.batch_size)
        rate = keras.optimizers.schedules.CosineDecay(3e-3, steps)
    return _compiled(model, rate)


def unfreeze(model: keras.Model, trainable: bool) -> keras.Model:
    """Set whether the backbone trains. The head alone takes larger steps."""
    model.get_layer("resnet18").trainable = trainable
    return _compiled(model, _RATES["resnet"] if trainable else 3e-3)


def _compiled(model: keras.Model, rate: Any) -> keras.Model:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    return model


def _body(name: str, x: Any, split: Split) -> Any:
    """What comes before the dense layers."""
    if name == "cnn":
        is_series = len(x.shape) == 3
        for filters in (16, 32):
            convolution, size = (layers.Conv1D, 7) if is_series else (layers.Conv2D, 3)
            x = convolution(filters, size, padding="same", activation="relu")(x)
            x = (layers.MaxPooling1D if is_series else layers.MaxPooling2D)()(x)
    elif name == "narrow":
        x = layers.Dense(16, "tanh", kernel_regularizer=keras.regularizers.L2(1e-3))(x)
    elif name == "residual":
        x = layers.Dense(64)(x)
        for _ in range(2):
            x = x + layers.Dense(64, "relu")(layers.BatchNormalization()(x))
    elif name == "gated":
        x = layers.Dropout(0.3)(layers.Dense(128)(x) * layers.Dense(128, "sigmoid")(x))
    elif name == "fcn":
        for size in (7, 5):
            x = layers.Conv1D(16, size, strides=2, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        x = layers.GlobalAveragePooling1D()(x)
    elif name == "gru":
        x = layers.GRU(24)(layers.Conv1D(16, 8, strides=8)(x))
    elif name == "flat":
        x = layers.Embedding(VOCABULARY, 8)(x)
    elif name == "textcnn":
        x = layers.Conv1D(64, 3, activation="relu")(layers.Embedding(VOCABULARY, _EMBEDDING)(x))
        x = layers.GlobalMaxPooling1D()(x)
    elif name in ("bag", "lstm"):
        pool = layers.LSTM(32) if name == "lstm" else layers.GlobalAveragePooling1D()
        x = pool(layers.Embedding(VOCABULARY, _EMBEDDING, mask_zero=True)(x))
    elif name == "transformer":
        x = encoder(x.shape[1], VOCABULARY, _EMBEDDING, heads=2, depth=1)(x)
    elif name == "minilm":
        x = minilm(x.shape[1], split.words)(x)
    elif name == "resnet":
        backbone = resnet18(_PHOTO_SIZE)
        backbone.trainable = True
        x = backbone(layers.Resizing(_PHOTO_SIZE, _PHOTO_SIZE)(x))
    elif name == "mixed":
        numbers = split.x["numbers"]
        parts = [layers.Normalization(mean=numbers.mean(0), variance=numbers.var(0))(x["numbers"])]
        for key in sorted(x.keys() - {"numbers"}):
            size = 1 + int(max(split.x[key].max(), split.x_test[key].max()))
            parts.append(layers.Flatten()(layers.Embedding(size, 8)(x[key])))
        x = layers.Concatenate()(parts)
    return x
