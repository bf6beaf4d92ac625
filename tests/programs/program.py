"""Drawing a program, and running it."""

import contextlib
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from tests.programs import callbacks, fitting, metrics, models, rows, tasks, training
from tests.programs.choices import Choices
from tests.programs.streams import Source

# An option may depend only on those that are drawn before it.
QUESTIONS = [
    question
    for module in (tasks, rows, models, metrics, training, fitting, callbacks)
    for question in module.QUESTIONS
]


@dataclass
class Run:
    model: keras.Model
    variables: list  # pairs of a name and an array: the model's, then the optimizer's
    histories: list  # one for each fit
    reads: int | None  # of the stream before the first step, or None if that cannot be counted
    lines: list
    warnings: list
    callbacks: list  # those that `run` was given


class FirstStep(keras.callbacks.Callback):
    """Notes how often the source had been read when the first training step began."""

    def __init__(self, source):
        super().__init__()
        # A function, so that nothing that searches the callbacks finds the data here.
        self.count = lambda: source.reads
        self.reads = None

    def on_train_batch_begin(self, batch, logs=None):
        if self.reads is None:
            self.reads = self.count()


@dataclass(frozen=True)
class Program:
    choices: Choices

    @property
    def seed(self):
        return self.choices.seed

    @property
    def description(self):
        return ", ".join(self.choices.names)

    @property
    def truth(self):
        """What the targets are: one of `tasks.TRUTHS`."""
        return self.choices.task.value.truth

    @property
    def has_validation(self):
        return not self.choices.has("no validation")

    def validation(self):
        """A fresh copy of the validation data, for `model.evaluate(**program.validation())`."""
        return fitting.evaluate_arguments(self.choices) if self.has_validation else None

    def run(self, folder, extra_callbacks=()):
        """Fits a fresh model on fresh data. The folder is for this run's files alone."""
        Path(folder).mkdir(parents=True)
        printed = io.StringIO()
        with (
            fresh_keras(self.choices),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            model, histories, reads = train(self.choices, Path(folder), extra_callbacks)
        lines = printed.getvalue().splitlines()
        return Run(model, variables_of(model), histories, reads, lines, caught, [*extra_callbacks])


def draw(seed, backend=None):
    """Builds nothing. The program runs only on its backend, by default the current one."""
    return Program(Choices(seed, backend or keras.backend.backend(), QUESTIONS))


@contextlib.contextmanager
def fresh_keras(choices):
    filters_tracebacks = keras.config.is_traceback_filtering_enabled()
    # Clearing starts the numbering of names anew, so that two runs log the same keys.
    keras.backend.clear_session(free_memory=False)
    if not filters_tracebacks:
        keras.config.disable_traceback_filtering()
    keras.utils.set_random_seed(choices.seed)
    keras.config.set_dtype_policy(choices.precision.value)
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")


def train(choices, folder, extra_callbacks):
    source = Source(choices, fitting.training_rows(choices))
    model, first_layers = models.make_model(choices, source.data[0])
    training.compile_model(choices, model)
    callbacks.freeze(choices, model, first_layers)
    listed = callbacks.arrange(callbacks.Setting(choices, folder, first_layers), extra_callbacks)
    first_step = FirstStep(source)
    if fitting.counts_reads(choices):
        listed.append(first_step)

    histories = []
    arguments = fitting.fit_arguments(choices, source)
    for start, end in fitting.epoch_ranges(choices):
        if histories and not fitting.can_reuse_data(choices):
            arguments = fitting.fit_arguments(choices, Source(choices, source.data))
        fit = model.fit(**arguments, initial_epoch=start, epochs=end, callbacks=listed, verbose=0)
        histories.append(fit.history)
    return model, histories, first_step.reads


def as_numpy(value):
    return np.array(keras.ops.convert_to_numpy(value))


def variables_of(model):
    variables = [*model.variables, *model.optimizer.variables]
    values = [(variable.path, as_numpy(variable)) for variable in variables]
    if keras.backend.backend() == "torch":
        # Keras does not list the statistics of a wrapped module.
        values += [(name, as_numpy(buffer)) for name, buffer in model.named_buffers()]
    return values
