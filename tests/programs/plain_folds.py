"""Cross-validation by hand: k plain calls of `fit` and `evaluate`, given only `fold_of`."""

import collections
import contextlib
import itertools
import warnings
from dataclasses import dataclass

import keras
import numpy as np

from keras_dbc.backends.keras_internals import draw_step
from tests.programs import callbacks, fitting, models, training
from tests.programs.program import as_numpy, fresh_keras
from tests.programs.rows import count_rows, take


@dataclass
class Step:
    batch: tuple
    rate: float | None = None


class Recorder(keras.callbacks.Callback):
    """Copies each batch on its way into `train_function`."""

    def __init__(self):
        super().__init__()
        self.fits = []

    def on_train_begin(self, logs=None):
        self.fits.append([])
        model = self.model
        n_joined = model.steps_per_execution
        model.steps_per_execution = 1
        model.make_train_function(force=True)
        model.steps_per_execution = n_joined
        one_step = model.train_function

        def train_function(*arguments):
            *state, source = arguments
            batches = draw_step(source, model)
            self.latest = [Step(tuple(keras.tree.map_structure(copy_of, b))) for b in batches]
            self.fits[-1][-1] += self.latest
            for batch in batches:
                result = one_step(*state, iter([batch]))
                state = state and [result[1]]
            return result

        model.train_function = train_function

    def on_epoch_begin(self, epoch, logs=None):
        self.fits[-1].append([])

    def on_train_batch_end(self, batch, logs=None):
        rate = self.model.optimizer.learning_rate
        for step in self.latest:
            step.rate = float(as_numpy(rate)) if isinstance(rate, keras.Variable) else None


def copy_of(leaf):
    is_text = "string" in str(leaf.dtype)
    return np.array(leaf.numpy()) if is_text else as_numpy(leaf)


class Rates(keras.callbacks.Callback):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def on_train_batch_begin(self, batch, logs=None):
        if self.steps[batch].rate is not None:
            self.model.optimizer.learning_rate = self.steps[batch].rate


def keys_of(choices, batch):
    """Each row's content, without any padding or class weight."""
    leaves = keras.tree.flatten(batch[:2] if choices.has("class_weight") else batch)

    def content(values):
        if isinstance(values, str | bytes):
            return values.encode() if isinstance(values, str) else values
        return np.trim_zeros(np.ravel(values).astype("float32"), "b").tobytes()

    return [tuple(map(content, row)) for row in zip(*leaves, strict=True)]


def joined(batches):
    """Padded with zeros."""

    def join(*parts):
        shape = np.max([part.shape for part in parts], axis=0)
        if all(part.shape[1:] == parts[0].shape[1:] for part in parts):
            return np.concatenate(parts)
        gaps = [[(0, 0), *((0, gap) for gap in (shape - part.shape)[1:])] for part in parts]
        return np.concatenate(list(map(np.pad, parts, gaps)))

    return keras.tree.map_structure(join, *batches)


def split_rows(choices, epochs, n_rows, first_fit):
    """Those that `fold_of` speaks of: the arrays', or the first of a stream's.

    If a second fit begins with other rows than the first one did, they are the first one's.
    """
    if choices.has(*fitting.ARRAYS):
        return take(fitting.training_rows(choices), slice(n_rows))
    own, first = (joined([step.batch for step in fit[0]]) for fit in (epochs, first_fit))
    are_same = set(keys_of(choices, own)) == set(keys_of(choices, first))
    return take(own if are_same else first, slice(n_rows))


def steps_by_fold(choices, epochs, rows, fold_of):
    """Each of the fit's batches, less the fold's rows. Equal rows take turns."""
    folds_by_key = collections.defaultdict(list)
    for key, fold in zip(keys_of(choices, rows), fold_of, strict=True):
        folds_by_key[key].append(fold)
    turns = {key: itertools.cycle(folds) for key, folds in folds_by_key.items()}
    # PyTorch's own batch normalisation refuses a single row.
    fewest = 2 if choices.has("TorchModuleWrapper") else 1
    by_fold = [[] for _ in range(fold_of.max() + 1)]
    for step in itertools.chain(*epochs):
        keys = keys_of(choices, step.batch)
        folds = np.array([next(turns[key]) if key in turns else -1 for key in keys])
        for fold, steps in enumerate(by_fold):
            if np.count_nonzero(folds != fold) >= fewest:
                steps.append(Step(take(step.batch, folds != fold), step.rate))
    return by_fold


def as_stream(batches):
    if keras.backend.backend() != "tensorflow":
        return (batch for batch in batches)
    import tensorflow as tf

    def spec(*parts):
        sizes = [set(own) for own in zip(*(part.shape[1:] for part in parts), strict=True)]
        shape = [None, *(own.pop() if len(own) == 1 else None for own in sizes)]
        return tf.TensorSpec(shape, "string" if parts[0].dtype == object else parts[0].dtype)

    batches = keras.tree.lists_to_tuples(batches)
    signature = keras.tree.map_structure(spec, *batches)
    return tf.data.Dataset.from_generator(lambda: iter(batches), output_signature=signature)


def evaluate_eagerly(model):
    """On TensorFlow, an output's loss gives a batch the weight 1 in a trace that takes any size."""
    if keras.backend.backend() == "tensorflow":
        usual = model.run_eagerly
        model.run_eagerly = True
        model.make_test_function(force=True)
        model.run_eagerly = usual


def evaluate(choices, model, rows, epochs):
    options = {"return_dict": True, "verbose": 0}
    evaluate_eagerly(model)
    size = choices.batch_size.value
    rows = rows[:2] if choices.has("class_weight") else rows
    if choices.has(*fitting.ARRAYS):
        return model.evaluate(**fitting.named(choices.form.value(rows)), batch_size=size, **options)
    if choices.has("varying size"):
        batches = of_two_lengths(rows, size, [step.batch for step in epochs[0]])
    else:
        batches = in_batches(rows, size)
    return model.evaluate(as_stream(batches), steps=len(batches), **options)


def in_batches(rows, size):
    return [take(rows, slice(at, at + size)) for at in range(0, count_rows(rows), size)]


def of_two_lengths(rows, size, taken):
    """If the fit's longer batches had next to no short row, short and long ones stay apart."""
    narrowest = min(taken, key=lambda batch: batch[0][0].size)

    def are_short(batch):
        singles = in_batches(batch, 1)
        return np.array([shortened(row, narrowest) is not row for row in singles])

    longer = [batch for batch in taken if batch[0][0].size > narrowest[0][0].size]
    n_padded = sum(are_short(batch).sum() for batch in longer)
    parts = [rows]
    if n_padded <= 0.05 * sum(map(count_rows, taken)):
        parts = [take(rows, are_short(rows)), take(rows, ~are_short(rows))]
    return [shortened(batch, narrowest) for part in parts for batch in in_batches(part, size)]


def shortened(batch, narrowest):
    """To the length of the fit's shortest batch, if that cuts off only padding."""
    pairs = zip(batch, narrowest, strict=False)
    cut = tuple(own[:, : short.shape[1]] if own.ndim > 1 else own for own, short in pairs)
    return cut if list(map(np.count_nonzero, cut)) == list(map(np.count_nonzero, batch)) else batch


def reseed(model, noise):
    """Other dropout masks, for the same starting weights."""
    keras.utils.set_random_seed(noise)
    for variable in model.variables:
        if "seed_generator" in variable.path:
            variable.assign(np.array([noise, 0]))


@contextlib.contextmanager
def new_model(choices, noise):
    with fresh_keras(choices), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, first_layers = models.make_model(choices, fitting.training_rows(choices)[0])
        training.compile_model(choices, model)
        model.steps_per_execution = 1  # JAX could not stack batches of several sizes.
        if choices.has("tensorflow"):
            model.jit_compile = False  # It would compile for each of those sizes.
        callbacks.freeze(choices, model, first_layers)
        setting = callbacks.Setting(choices, None, first_layers)
        acting = ("clip the weights", *callbacks.UNFREEZING[:2])
        own = [option.value(setting) for option in choices.callbacks if option.name in acting]
        own.append(callbacks.FreshStatistics())
        if noise:
            own.append(
                keras.callbacks.LambdaCallback(on_train_begin=lambda _: reseed(model, noise))
            )
        yield model, own


def cross_validate(choices, fits, folds_of, noise=0):
    """For each fit, the folds' mean scores after its last epoch.

    Args:
        fits: Each is a list of epochs, as the `Recorder` has them.
        folds_of: Each fit's `fold_of`.
        noise: Other than 0, a seed for other random numbers in training.
    """
    pairs = zip(fits, folds_of, strict=True)
    rows = [split_rows(choices, fit, len(fold_of), fits[0]) for fit, fold_of in pairs]
    steps = [steps_by_fold(choices, *each) for each in zip(fits, rows, folds_of, strict=True)]
    scores = [[] for _ in fits]
    for fold in range(len(steps[0])):
        with new_model(choices, noise and 100 * noise + fold) as (model, listed):
            for index, fold_of in enumerate(folds_of):
                own = steps[index][fold]
                stream = as_stream([step.batch for step in own])
                with_rates = [*listed, Rates(own)]
                model.fit(
                    stream, steps_per_epoch=len(own), shuffle=False, callbacks=with_rates, verbose=0
                )
                held_out = take(rows[index], fold_of == fold)
                scores[index].append(evaluate(choices, model, held_out, fits[index]))
    return list(map(weighted_mean, scores, folds_of))


def weighted_mean(by_fold, fold_of):
    sizes = np.bincount(fold_of[fold_of >= 0])
    return {
        key: np.average([as_numpy(scores[key]) for scores in by_fold], 0, sizes)
        for key in by_fold[0]
    }
