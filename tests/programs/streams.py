"""Streams of batches.

Each is made from a `Source`. None draws from a global generator while it makes a batch, since
TensorFlow makes batches in a thread of its own.
"""

import itertools
import math

import keras
import numpy as np

from tests.programs.rows import LENGTH, count_rows, take


class Source:
    """Rows, as the tuple that a batch holds, with a count of how often they were read."""

    def __init__(self, choices, data):
        self.choices = choices
        self.data = data
        self.batch_size = choices.batch_size.value
        self.batches = math.ceil(len(self) / self.batch_size)
        self.reads = 0

    def __len__(self):
        return count_rows(self.data)

    def __getitem__(self, rows):
        self.reads += 1
        return take(self.data, rows)

    def batch(self, index, order=None):
        rows = np.arange(len(self)) if order is None else order
        start = index % self.batches * self.batch_size
        batch = self[rows[start : start + self.batch_size]]
        # Keras takes a size to vary only if the first two batches differ in it.
        if self.choices.has("varying size") and index % 2:
            return self.cropped(batch)
        return batch

    def cropped(self, batch):
        window = np.s_[:, : LENGTH - 1]
        if self.choices.has("image"):
            window = np.s_[:, : LENGTH - 1, : LENGTH - 1]
        parts = 1 if self.choices.task.value.inputs == "any" else 2
        return (*take(batch[:parts], window), *batch[parts:])


def one_pass(source):
    return (source.batch(index) for index in range(source.batches))


def endless(source):
    rng = np.random.default_rng(0)
    while True:
        order = rng.permutation(len(source))
        yield from (source.batch(index, order) for index in range(source.batches))


def one_shot(source):
    """It has a few batches to spare, which Keras takes to build the model and to read ahead."""
    count = (source.batches + 1) * source.choices.epochs.value + 6
    yield from itertools.islice(endless(source), count)


class Batches(keras.utils.PyDataset):
    def __init__(self, source):
        super().__init__()
        self.source = source
        self.order = np.arange(len(source))

    def __len__(self):
        return self.source.batches

    def __getitem__(self, index):
        return self.source.batch(index, self.order)


class OwnShuffle(Batches):
    def __init__(self, source):
        super().__init__(source)
        self.rng = np.random.default_rng(0)

    def on_epoch_end(self):
        self.rng.shuffle(self.order)


class GlobalShuffle(Batches):
    def on_epoch_end(self):
        np.random.shuffle(self.order)


class Counting(Batches):
    """Each batch depends on how many were asked for before it."""

    served = 0

    def __getitem__(self, index):
        self.served += 1
        return self.source.batch(index, np.roll(self.order, self.served))


class EndlessBatches(Batches):
    @property
    def num_batches(self):
        return None


def plain_tf_data(source):
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(source.data)
    return rows.batch(source.batch_size, drop_remainder=source.choices.has("stateful RNN"))


def tf_data(source):
    import tensorflow as tf

    def augment(x, *rest):
        return x + tf.random.normal(tf.shape(x), stddev=0.05, dtype=x.dtype, seed=1), *rest

    has = source.choices.has
    dataset = tf.data.Dataset.from_tensor_slices(source.data)
    if has("unknown length"):
        dataset = dataset.filter(lambda *_: True)
    if has("cache"):
        dataset = dataset.cache()
    if has("seeded shuffle"):
        dataset = dataset.shuffle(len(source), seed=1)
    if has("repeat"):
        dataset = dataset.repeat()
    dataset = dataset.batch(source.batch_size, drop_remainder=has("drop_remainder", "stateful RNN"))
    if has("random map"):
        dataset = dataset.map(augment)
    if has("prefetch"):
        dataset = dataset.prefetch(2)
    if reading_ahead_shows(source.choices):
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        dataset = dataset.with_options(options)
    return dataset


def reading_ahead_shows(choices):
    """Whether later batches depend on how far a thread had read in an iterator that was dropped."""
    reshuffles_in_a_pass = choices.has("repeat") and choices.has("seeded shuffle")
    return reshuffles_in_a_pass or choices.has("random map")


def tf_data_from_generator(source):
    import tensorflow as tf

    def spec(array):
        shape = [None, *array.shape[1:]]
        if source.choices.has("varying size"):
            shape = [None if size == LENGTH else size for size in shape]
        return tf.TensorSpec(shape, array.dtype)

    signature = keras.tree.map_structure(spec, source.data)
    return tf.data.Dataset.from_generator(lambda: one_pass(source), output_signature=signature)


def data_loader(source, shuffle=False):
    from torch.utils.data import DataLoader

    return DataLoader(source, source.batch_size, shuffle=shuffle)


def iterable_data_loader(source):
    from torch.utils.data import DataLoader, IterableDataset

    class Iterable(IterableDataset):
        def __iter__(self):
            return one_pass(source)

    return DataLoader(Iterable(), batch_size=None)


def grain_dataset(source):
    import grain

    batches = grain.MapDataset.source(source).shuffle(seed=1).batch(source.batch_size)
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
