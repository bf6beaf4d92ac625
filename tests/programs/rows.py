"""A program's rows, as NumPy arrays."""

import keras
import numpy as np

from tests.programs.choices import AnyOf, OneOf, Option, both, given, unless

WORDS = ["", *(f"word{letter}" for letter in "abcdefghijk")]
LENGTH = 6


def mixed(causes, rng, *shape):
    """Noisy values between 0 and 1, from which the causes can be learnt."""
    weights = np.random.default_rng(0).normal(size=(4, np.prod(shape)))
    values = causes @ weights / 2 + rng.normal(0, 0.5, (len(causes), weights.shape[1]))
    return (1 / (1 + np.exp(-values))).reshape(-1, *shape).astype("float32")


def table(causes, rng):
    return mixed(causes, rng, 6)


def table_with_nan(causes, rng):
    x = table(causes, rng)
    x[rng.random(x.shape) < 0.1] = np.nan
    return x


def input_list(causes, rng):
    return rng.integers(0, 3, (len(causes), 1), dtype="int32"), table(causes, rng)


def input_dict(causes, rng):
    return dict(zip(("category", "table"), input_list(causes, rng), strict=True))


def ids(causes, rng):
    tokens = 1 + (mixed(causes, rng, LENGTH) * (len(WORDS) - 2)).astype("int32")
    lengths = rng.integers(3, LENGTH + 1, (len(causes), 1))
    return tokens * (np.arange(LENGTH) < lengths)


def strings(causes, rng):
    texts = [" ".join(WORDS[token] for token in row if token) for row in ids(causes, rng)]
    return np.array(texts, dtype=object)


def series(causes, rng):
    return mixed(causes, rng, LENGTH, 2)


def image(causes, rng):
    return mixed(causes, rng, LENGTH, LENGTH, 1)


def takes(*kinds):
    return lambda choices: choices.task.value.inputs in ("any", *kinds)


def targets_are_not_inputs(choices):
    return choices.task.value.inputs == "any"


QUESTIONS = [
    OneOf(
        "inputs",
        [
            Option("table", 10, table, takes("table")),
            Option("table with NaN", 1, table_with_nan, takes()),
            Option("inputs in a list", 1, input_list, takes()),
            Option("inputs in a dict", 1, input_dict, takes()),
            Option("ids", 2.5, ids, takes("ids")),
            Option("strings", 1, strings, both(takes(), given("tensorflow"))),
            Option("series", 2.5, series, takes()),
            Option("image", 2, image, takes("image")),
        ],
    ),
    OneOf(
        "dtype",
        [
            Option("usual dtype", 10),
            Option("float64", 2, "float64", given("table", "table with NaN", "series", "image")),
            Option("float16", 0.7, "float16", given("table", "series")),
            Option("int32", 0.7, "int32", both(given("table"), targets_are_not_inputs)),
            Option("uint8", 6, "uint8", both(given("image"), targets_are_not_inputs)),
        ],
    ),
    AnyOf("order", [Option("sorted rows", 0.07, when=unless("a class of one row"))]),
]


def make_rows(choices, count, part):
    """Gives x and y. Each `part`, 0 for training and 1 for validation, has rows of its own."""
    rng = np.random.default_rng([choices.seed, part])
    causes = rng.normal(size=(count, 4)).astype("float32")
    if choices.has("sorted rows"):
        causes = causes[np.argsort(causes[:, 0])]
    x = choices.inputs.value(causes, rng)
    if choices.has("int32"):
        x = x * 5
    if choices.has("uint8"):
        x = x * 255
    if choices.dtype.value:
        x = x.astype(choices.dtype.value)
    return x, choices.task.value.targets(x, causes)


def take(data, rows):
    return keras.tree.map_structure(lambda array: array[rows], data)


def count_rows(data):
    return len(keras.tree.flatten(data)[0])
