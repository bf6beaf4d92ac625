"""A program's optimizer, and the other arguments of `compile`."""

from functools import partial

from keras import ops, optimizers
from keras.optimizers import schedules

from tests.programs.choices import AnyOf, OneOf, Option, given, unless
from tests.programs.tasks import make_loss

RATE = 0.01


class WarmUp(schedules.LearningRateSchedule):
    """It has no `get_config`, so the optimizer cannot be copied through its config."""

    def __call__(self, step):
        return RATE * ops.minimum(1.0, (ops.cast(step, "float32") + 1) / 5)


def can_join_steps(choices):
    """On TensorFlow, a layer that counts traces would see another count with our callbacks."""
    counts_traces = choices.has("tensorflow") and choices.has("counter in an attribute")
    return not (choices.has("torch") or counts_traces)


QUESTIONS = [
    OneOf(
        "optimizer",
        [
            Option("Adam", 6, optimizers.Adam),
            Option("AdamW", 1.5, optimizers.AdamW),
            Option("SGD", 1, optimizers.SGD),
            Option("Nesterov", 1, partial(optimizers.SGD, momentum=0.9, nesterov=True)),
            Option("RMSprop", 1.5, optimizers.RMSprop),
            Option("Adagrad", 0.5, optimizers.Adagrad),
            Option("Nadam", 0.5, optimizers.Nadam),
            Option("Lion", 0.5, optimizers.Lion),
        ],
    ),
    OneOf(
        "rate",
        [
            Option("constant rate", 12, lambda: RATE),
            Option("exponential decay", 1, lambda: schedules.ExponentialDecay(RATE, 5, 0.5)),
            Option("cosine decay", 1, lambda: schedules.CosineDecay(RATE, 20)),
            Option("schedule without get_config", 1, WarmUp),
        ],
    ),
    AnyOf(
        "optimizer_options",
        [
            Option("clipnorm", 0.05, {"clipnorm": 0.5}),
            Option("global_clipnorm", 0.04, {"global_clipnorm": 0.5}, unless("clipnorm")),
            Option("clipvalue", 0.04, {"clipvalue": 0.1}, unless("clipnorm", "global_clipnorm")),
            Option("weight decay", 0.07, {"weight_decay": 0.05}),
            Option("EMA", 0.09, {"use_ema": True, "ema_momentum": 0.8}, unless("mixed_float16")),
            Option("accumulation", 0.06, {"gradient_accumulation_steps": 2}),
        ],
    ),
    AnyOf(
        "compile_options",
        [
            Option("steps_per_execution", 0.1, {"steps_per_execution": 2}, can_join_steps),
            Option("run_eagerly", 0.03, {"run_eagerly": True}),
            # torch.compile takes many seconds, and needs a C++ compiler.
            Option(
                "jit_compile",
                0.07,
                {"jit_compile": True},
                unless("torch", "strings", "run_eagerly"),
            ),
            # On JAX this is the same as `run_eagerly`, which is slow there.
            Option("jit_compile off", 0.03, {"jit_compile": False}, unless("jax", "jit_compile")),
            Option("loss_weights", 0.4, {"loss_weights": [1.0, 0.3]}, given("outputs in a list")),
        ],
    ),
]


def merged(options):
    return {key: value for option in options for key, value in option.value.items()}


def compile_model(choices, model):
    optimizer = choices.optimizer.value(choices.rate.value(), **merged(choices.optimizer_options))
    model.compile(
        optimizer,
        make_loss(choices),
        **choices.metrics.value(choices),
        **merged(choices.compile_options),
    )
