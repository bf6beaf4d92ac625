"""The form in which a program gives `fit` its data, and `fit`'s other arguments."""

import math
from functools import partial

import keras
import numpy as np

from tests.programs import streams
from tests.programs.choices import AnyOf, OneOf, Option, both, given, unless
from tests.programs.rows import count_rows, make_rows, take

SPLIT = 0.25
ARRAYS = ("arrays", "pandas", "tensors")
GENERATORS = ("endless generator", "one-shot generator", "generator of one pass")
CHANGING_PY_DATASETS = (
    "PyDataset with its own shuffle",
    "PyDataset with a global shuffle",
    "PyDataset with a counter",
)
PY_DATASETS = ("PyDataset", "endless PyDataset", *CHANGING_PY_DATASETS)
LOADERS = ("DataLoader", "shuffled DataLoader")
NEED_STEPS = ("repeat", "endless PyDataset", "endless generator", "one-shot generator")

# Strings need TensorFlow's own tensors, and a stateful RNN needs a batch size that is known.
FREE = unless("strings", "stateful RNN")
ON_TORCH = both(FREE, given("torch"))


def as_arrays(data):
    return tuple(list(part) if isinstance(part, tuple) else part for part in data)


def as_tensors(data):
    return keras.tree.map_structure(keras.ops.convert_to_tensor, as_arrays(data))


def as_pandas(data):
    import pandas as pd

    def convert(array):
        return pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)

    return keras.tree.map_structure(convert, as_arrays(data))


def can_vary(choices):
    by_batch = choices.has(*PY_DATASETS, *GENERATORS, "from_generator", "IterableDataset")
    return by_batch and choices.has("ids", "series", "image")


def can_take_noise(choices):
    return choices.has("table", "series", "image") and not choices.has("int32", "uint8")


def can_weigh_classes(choices):
    form_allows = choices.has(*ARRAYS, *PY_DATASETS, "tf.data")
    # For `class_weight`, Keras adds a prefetch to a tf.data set.
    races = streams.reading_ahead_shows(choices)
    return choices.task.value.class_weights and form_allows and not races


def can_weigh_rows(choices):
    return choices.task.value.row_weights and not choices.has("class_weight")


def can_cut_epochs(choices):
    # TensorFlow's thread would read on while the data set changes at the epoch's end.
    if choices.has(*CHANGING_PY_DATASETS):
        return not choices.has("tensorflow")
    has_length = choices.has(*ARRAYS, *LOADERS, "PyDataset", "tf.data")
    return has_length and not choices.has("unknown length", "repeat")


QUESTIONS = [
    OneOf(
        "form",
        [
            Option("arrays", 14, as_arrays),
            Option("pandas", 3, as_pandas, given("table", "table with NaN")),
            Option("tensors", 1.5, as_tensors, unless("strings")),
            Option("tf.data", 7, streams.tf_data),
            Option("from_generator", 1, streams.tf_data_from_generator, FREE),
            Option("PyDataset", 1, streams.Batches, FREE),
            Option("PyDataset with its own shuffle", 0.8, streams.OwnShuffle, FREE),
            Option("PyDataset with a global shuffle", 0.8, streams.GlobalShuffle, FREE),
            Option("PyDataset with a counter", 0.8, streams.Counting, FREE),
            Option("endless PyDataset", 0.8, streams.EndlessBatches, FREE),
            Option("DataLoader", 1, streams.data_loader, ON_TORCH),
            Option("shuffled DataLoader", 3, partial(streams.data_loader, shuffle=True), ON_TORCH),
            Option("IterableDataset", 1, streams.iterable_data_loader, ON_TORCH),
            Option("endless generator", 1.2, streams.endless, FREE),
            Option("one-shot generator", 0.8, streams.one_shot, FREE),
            Option("generator of one pass", 0.5, streams.one_pass, FREE),
            Option("Grain", 1.2, streams.grain_dataset, FREE),
        ],
    ),
    AnyOf(
        "stream_options",
        [
            Option("varying size", 0.5, when=can_vary),
            Option("seeded shuffle", 0.6, when=given("tf.data")),
            Option("repeat", 0.25, when=given("tf.data")),
            Option("drop_remainder", 0.2, when=given("tf.data")),
            Option("unknown length", 0.15, when=given("tf.data")),
            Option("cache", 0.2, when=given("tf.data")),
            Option("random map", 0.25, when=both(given("tf.data"), can_take_noise)),
            Option(
                "prefetch",
                0.4,
                when=lambda c: c.has("tf.data") and not streams.reading_ahead_shows(c),
            ),
        ],
    ),
    OneOf(
        "rows",
        [
            # These leave no short batch, whose shape would have to be compiled as well.
            Option("96 rows", 5, 96),
            Option("192 rows", 1, 192),
            *(Option(f"{n} rows", 1, n, unless("stateful RNN")) for n in (60, 100, 150, 200)),
        ],
    ),
    OneOf(
        "batch_size",
        [
            Option("batches of 32", 5, 32),
            Option("batches of 16", 2, 16),
            Option("batches of 24", 2, 24, unless("stateful RNN")),
            Option("one batch", 0.7, 256, both(given(*ARRAYS), unless("stateful RNN"))),
        ],
    ),
    OneOf("epochs", [Option("2 epochs", 1, 2), Option("3 epochs", 1, 3)]),
    OneOf(
        "validation",
        [
            Option("no validation", 10),
            Option("validation_split", 4, when=both(given(*ARRAYS), unless("stateful RNN"))),
            Option("validation arrays", 3),
            Option("validation tf.data", 1.2, streams.plain_tf_data),
            Option("repeated validation", 0.5, lambda s: streams.plain_tf_data(s).repeat()),
            Option("validation PyDataset", 0.8, streams.Batches, FREE),
            Option("validation DataLoader", 1, streams.data_loader, ON_TORCH),
        ],
    ),
    AnyOf(
        "fit_options",
        [
            Option("no shuffle", 0.2, when=given(*ARRAYS, *PY_DATASETS)),
            Option("class_weight", 0.15, when=can_weigh_classes),
            Option("sample_weight", 0.17, when=can_weigh_rows),
            Option("zero weights", 0.5, when=given("sample_weight")),
            Option("validation_freq", 0.15, when=unless("no validation")),
            Option("validation_steps", 0.15, when=unless("no validation")),
            Option("steps_per_epoch", 0.08, when=can_cut_epochs),
            Option("initial_epoch", 0.07),
            # On JAX, a fit with EMA leaves weights and averages in one buffer, and the next fails.
            Option("second fit", 0.1, when=lambda c: not (c.has("jax") and c.has("EMA"))),
            Option("second fit continues", 0.5, when=given("second fit")),
        ],
    ),
]


def make_data(choices, count, part):
    """Gives (x,), (x, y) or (x, y, sample_weight)."""
    x, y = make_rows(choices, count, part)
    if y is None:
        return (x,)
    if not choices.has("sample_weight"):
        return x, y
    weights = np.random.default_rng(part).uniform(0.5, 2, count).astype("float32")
    if choices.has("zero weights"):
        weights[::4] = 0
    return x, y, weights


def training_rows(choices):
    return make_data(choices, choices.rows.value, part=0)


def validation_rows(choices):
    if choices.has("validation_split"):
        kept = math.floor(choices.rows.value * (1 - SPLIT))
        return take(training_rows(choices), slice(kept, None))
    return make_data(choices, 96 if choices.has("96 rows", "192 rows") else 40, part=1)


def validation_steps(choices):
    if choices.has("validation_steps"):
        return 1
    return 2 if choices.has("repeated validation") else None


def validates_one_batch(choices):
    if validation_steps(choices):
        return validation_steps(choices) == 1
    return count_rows(validation_rows(choices)) <= choices.batch_size.value


def named(arrays):
    return dict(zip(("x", "y", "sample_weight"), arrays, strict=False))


def evaluate_arguments(choices):
    """A fresh copy of the validation data, as arguments of `model.evaluate`."""
    data = validation_rows(choices)
    arguments = {"steps": validation_steps(choices)}
    if choices.validation.value:
        return arguments | {"x": choices.validation.value(streams.Source(choices, data))}
    # Pandas gives targets another rank, and a step that was traced for one may refuse the other.
    form = choices.form.value if choices.has("validation_split") else as_arrays
    return arguments | named(form(data)) | {"batch_size": choices.batch_size.value}


def validation_arguments(choices):
    if choices.has("no validation"):
        return {}
    arguments = {"validation_steps": validation_steps(choices)}
    if choices.has("validation_freq"):
        arguments["validation_freq"] = 2
    if choices.has("validation_split"):
        arguments["validation_split"] = SPLIT
    elif choices.has("validation arrays"):
        arguments["validation_data"] = as_arrays(validation_rows(choices))
        arguments["validation_batch_size"] = choices.batch_size.value
    else:
        arguments["validation_data"] = evaluate_arguments(choices)["x"]
    return arguments


def fit_arguments(choices, source):
    """All but the epochs and the callbacks."""
    if choices.has(*ARRAYS):
        arguments = named(choices.form.value(source.data))
        arguments["batch_size"] = source.batch_size
    else:
        arguments = {"x": choices.form.value(source)}
    if choices.has("no shuffle"):
        arguments["shuffle"] = False
    if choices.has("class_weight"):
        arguments["class_weight"] = {0: 2.0, 1: 0.5, 2: 1.0}
    if choices.has(*NEED_STEPS):
        arguments["steps_per_epoch"] = source.batches
    if choices.has("steps_per_epoch"):
        arguments["steps_per_epoch"] = max(1, len(source) // source.batch_size // 2)
    return arguments | validation_arguments(choices)


def epoch_ranges(choices):
    """The `initial_epoch` and `epochs` of each fit."""
    start = 3 if choices.has("initial_epoch") else 0
    end = start + choices.epochs.value
    if choices.has("second fit continues"):
        return [(start, end), (end, end + 2)]
    if choices.has("second fit"):
        return [(start, end), (0, 2)]
    return [(start, end)]


def can_reuse_data(choices):
    """Whether a second fit can take the first one's stream, which a thread may have read on."""
    if choices.has(*GENERATORS):
        return False
    return not (choices.has("tensorflow") and choices.has("PyDataset with a counter"))


def counts_reads(choices):
    """Whether no other thread reads the source before the first training step."""
    return choices.has(*PY_DATASETS, *GENERATORS, *LOADERS, "IterableDataset")
