"""A program's model: its layers, and the way in which they are put together."""

import keras
import numpy as np
from keras import layers

from tests.programs import steps
from tests.programs.choices import AnyOf, OneOf, Option, both, given, unless
from tests.programs.layers import (
    AttributeCounter,
    Impute,
    Join,
    SelfAttention,
    VariableCounter,
    torch_module,
)
from tests.programs.rows import LENGTH, WORDS

WIDTH = 8
SEQUENCES = ("ids", "strings", "series")
BUILT = ("Sequential", "functional")


def keeps_positions(choices):
    return choices.task.value.inputs in ("ids", "image")


def pools(choices):
    return not keeps_positions(choices)


def is_a_chain(choices):
    several_inputs = choices.has("inputs in a list", "inputs in a dict")
    return not several_inputs and choices.task.value.truth != "several"


def recurrent(kind, **options):
    return lambda choices: kind(4, return_sequences=keeps_positions(choices), **options)


def keeps_its_count(choices):
    """Under Keras 3.13 on TensorFlow, a layer sees another count of traces with our callbacks."""
    return not (choices.has("tensorflow") and keras.__version__.startswith("3.13."))


QUESTIONS = [
    OneOf(
        "body",
        [
            Option("dense", 2, lambda _: layers.Dense(WIDTH, "relu"), unless("image")),
            Option("LSTM", 0.7, recurrent(layers.LSTM), given(*SEQUENCES)),
            Option("GRU", 0.7, recurrent(layers.GRU), given(*SEQUENCES)),
            Option(
                "stateful RNN", 1.5, recurrent(layers.SimpleRNN, stateful=True), given("series")
            ),
            Option("attention", 1.5, lambda _: SelfAttention(), given(*SEQUENCES)),
            Option("Conv1D", 1.5, lambda _: layers.Conv1D(4, 3), given("series")),
            Option("Conv2D", 1, lambda _: layers.Conv2D(4, 3, padding="same"), given("image")),
        ],
    ),
    OneOf(
        "style",
        [
            Option("Sequential", 3, when=is_a_chain),
            Option("unbuilt Sequential", 1.5, when=both(is_a_chain, unless("stateful RNN"))),
            Option("functional", 3),
            Option("subclassed", 1.5, when=unless("stateful RNN")),
            Option("subclassed without training", 1, when=unless("stateful RNN")),
        ],
    ),
    OneOf(
        "precision",
        [
            Option("full precision", 12, "float32"),
            # Processors lack half-precision kernels for some of the other layers.
            Option("mixed_float16", 1, "mixed_float16", given("table")),
            Option("mixed_bfloat16", 1, "mixed_bfloat16", given("table")),
        ],
    ),
    AnyOf(
        "extras",
        [
            Option("batch norm", 0.15, lambda: layers.BatchNormalization(momentum=0.8)),
            Option("dropout", 0.25, lambda: layers.Dropout(0.2)),
            Option("activity regularizer", 0.04, lambda: layers.ActivityRegularization(l2=1e-3)),
            Option("counter in an attribute", 0.04, AttributeCounter, keeps_its_count),
            Option("counter in a variable", 0.04, VariableCounter),
            Option(
                "TorchModuleWrapper",
                0.08,
                lambda: torch_module(WIDTH),
                lambda c: c.has("torch") and c.has("full precision") and pools(c),
            ),
        ],
    ),
    AnyOf(
        "model_options",
        [
            Option("masked padding", 0.75, when=given("ids", "strings")),
            Option("Normalization", 0.15, when=given("table", "series")),
            Option("kernel regularizer", 0.12),
            Option("frozen first layers", 0.1),
            Option("own train_step", 0.08, when=unless("subclassed without training")),
        ],
    ),
]


def first_layers(choices, x):
    """Those up to one vector for each row, or for each position if the targets have positions."""
    stack = []
    if choices.has("table with NaN"):
        stack.append(Impute())
    if choices.has("inputs in a list", "inputs in a dict"):
        stack.append(Join())
    if choices.has("uint8"):
        stack.append(layers.Rescaling(1 / 255))
    if choices.has("Normalization"):
        # Given `mean=` instead, it holds arbitrary memory if `fit` builds it on torch.
        normalization = layers.Normalization()
        normalization.adapt(x.astype("float32"))
        stack.append(normalization)
    if choices.has("strings"):
        stack.append(layers.TextVectorization(vocabulary=WORDS[1:], output_sequence_length=LENGTH))
    if choices.has("ids", "strings"):
        stack.append(layers.Embedding(len(WORDS) + 1, 4, mask_zero=choices.has("masked padding")))
    stack.append(choices.body.value(choices))
    if pools(choices) and choices.has("image"):
        stack.append(layers.GlobalAveragePooling2D())
    if pools(choices) and choices.has(*SEQUENCES) and choices.has("dense", "attention", "Conv1D"):
        stack.append(layers.GlobalAveragePooling1D())
    return stack


def middle_layers(choices):
    regularizer = "l2" if choices.has("kernel regularizer") else None
    hidden = layers.Dense(WIDTH, "tanh", kernel_regularizer=regularizer)
    return [hidden, *(extra.value() for extra in choices.extras)]


def make_input(choices, array, name=None):
    shape = list(array.shape[1:])
    if choices.has("varying size"):
        shape[0] = None
    if choices.has("varying size") and choices.has("image"):
        shape[1] = None
    dtype = "float32"
    if choices.has("strings"):
        dtype = "string"
    elif choices.has("usual dtype") and np.issubdtype(array.dtype, np.integer):
        dtype = "int32"
    batch_size = choices.batch_size.value if choices.has("stateful RNN") else None
    return keras.Input(tuple(shape), batch_size, dtype, name=name)


def make_inputs(choices, x):
    if isinstance(x, dict):
        return {name: make_input(choices, array, name) for name, array in x.items()}
    if isinstance(x, tuple):
        return [make_input(choices, array) for array in x]
    return make_input(choices, x)


def forward(stack, head, x):
    for layer in stack:
        x = layer(x)
    if isinstance(head, dict):
        return {name: layer(x) for name, layer in head.items()}
    if isinstance(head, list):
        return [layer(x) for layer in head]
    return head(x)


class WithoutTraining(keras.Model):
    def __init__(self, stack, head):
        super().__init__()
        self.stack = stack
        self.head = head

    def call(self, x):
        return forward(self.stack, self.head, x)


class WithTraining(WithoutTraining):
    def call(self, x, training=False):
        """Keras hands `training` on to the layers."""
        return forward(self.stack, self.head, x)


def with_own_methods(choices, base):
    methods = {}
    if choices.has("own train_step"):
        methods["train_step"] = steps.TRAIN_STEPS[keras.backend.backend()]
    if choices.has("own compute_loss"):
        methods["compute_loss"] = steps.reconstruction_loss
    if not methods:
        return base
    # The class is new each time, since Keras changes the bases of one that is used as functional.
    return type("OwnModel", (base,), methods)


def make_model(choices, x):
    """Gives the model, and its first layers, which a program may freeze."""
    first = first_layers(choices, x)
    stack = first + middle_layers(choices)
    head = choices.task.value.head()
    if choices.has("functional"):
        inputs = make_inputs(choices, x)
        model = with_own_methods(choices, keras.Model)(inputs, forward(stack, head, inputs))
    elif choices.has("Sequential"):
        model = with_own_methods(choices, keras.Sequential)([make_inputs(choices, x), *stack, head])
    elif choices.has("unbuilt Sequential"):
        model = with_own_methods(choices, keras.Sequential)([*stack, head])
    elif choices.has("subclassed"):
        model = with_own_methods(choices, WithTraining)(stack, head)
    else:
        model = with_own_methods(choices, WithoutTraining)(stack, head)
    return model, first
