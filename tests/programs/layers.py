"""Layers that users write themselves."""

import keras
from keras import ops


class Impute(keras.layers.Layer):
    def call(self, x):
        return ops.where(ops.isnan(x), ops.zeros_like(x), x)


class AttributeCounter(keras.layers.Layer):
    """Under a tracing backend this counts traces, so one more trace changes the weights."""

    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.calls = 0

    def call(self, x, training=False):
        if training:
            self.calls += 1
        return x * (1 + 1 / (1 + self.calls))


class VariableCounter(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False, autocast=False)

    def call(self, x, training=False):
        if training:
            self.calls.assign(self.calls + 1)
        return x * ops.cast(1 + 1 / (1 + self.calls), x.dtype)


class SelfAttention(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.attention = keras.layers.MultiHeadAttention(2, 2)

    def build(self, shape):
        self.attention.build(shape, shape)

    def call(self, x):
        return x + self.attention(x, x)


class Join(keras.layers.Layer):
    """Takes a table and a category's id, in a list or a dict."""

    def __init__(self):
        super().__init__()
        self.embedding = keras.layers.Embedding(3, 2)

    def build(self, shape):
        self.embedding.build()

    def call(self, inputs):
        category, table = keras.tree.flatten(inputs)
        return ops.concatenate([self.embedding(category)[:, 0], table], axis=-1)


class Reconstruction(keras.layers.Layer):
    """Squeezes its input through a code of two numbers, and adds the error as a loss."""

    def __init__(self, variational=False):
        super().__init__(dtype="float32")
        self.variational = variational
        self.seeds = keras.random.SeedGenerator(1)

    def build(self, shape):
        self.encoder = self.add_weight(shape=(shape[-1], 4))
        self.decoder = self.add_weight(shape=(2, shape[-1]))

    def call(self, x):
        code, log_variance = ops.split(ops.matmul(x, self.encoder), 2, axis=-1)
        if self.variational:
            self.add_loss(ops.mean(ops.square(code) + ops.exp(log_variance) - log_variance - 1))
            noise = keras.random.normal(ops.shape(code), seed=self.seeds)
            code = code + noise * ops.exp(log_variance / 2)
        decoded = ops.matmul(code, self.decoder)
        self.add_loss(ops.mean(ops.square(x - decoded)))
        return decoded


def torch_module(width):
    from torch import nn

    module = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout(0.1))
    return keras.layers.TorchModuleWrapper(module, output_shape=(None, width))
