"""Reads a model's output as one logit per class."""

import contextlib
import math
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops
from scipy import special

from keras_dbc.backends.arrays import Tensor
from keras_dbc.models import patches
from keras_dbc.models.losses import Loss
from keras_dbc.models.model_options import ModelOptions, activation_of
from keras_dbc.models.trace import Trace
from keras_dbc.tasks import Task
from keras_dbc.utils.errors import TargetsError

_SMALLEST_PROBABILITY = 1e-30
_SATURATED = 1e-7  # In float32, this is a probability's last step before 1.
_TOLERANCE = 0.01  # A probability in half precision may be this far off.


@dataclass(frozen=True)
class Head:
    """How to read the output.

    Attributes:
        n_decisions, n_choices: As the `Task` has them.
        final_activation: The layer with the final sigmoid or softmax, if that can be bypassed.
            Its input does not saturate, as its output does.
        takes_log: Whether the output is probabilities even so.
        offset: The threshold of a decision between two classes, as a logit or a number.
    """

    n_decisions: int
    n_choices: int
    final_activation: keras.Layer | None
    takes_log: bool
    offset: float

    @property
    def n_classes(self) -> int:
        return self.n_decisions * self.n_choices

    def bypassed(self) -> contextlib.AbstractContextManager[None]:
        """A context in which the model leaves out its final activation."""
        if self.final_activation is None:
            return contextlib.nullcontext()
        return patches.without_activation(self.final_activation)

    def logits(self, outputs: Tensor) -> Tensor:
        """(B, decisions, choices) logits, from the outputs of a call made under `bypassed`."""
        width = math.prod(outputs.shape[1:]) // self.n_decisions
        z = ops.cast(ops.reshape(outputs, (-1, self.n_decisions, width)), "float32")
        if width == 1:
            other_class = 1 - z if self.takes_log else ops.zeros_like(z)
            z = ops.concatenate([other_class, z], axis=2)
        if self.takes_log:
            z = ops.log(ops.clip(z, _SMALLEST_PROBABILITY, 1.0))
        if self.offset:
            z = ops.concatenate([z[..., :1], z[..., 1:] - self.offset], axis=2)
        return z

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        """The same, from the outputs of a plain call, in which a sigmoid may have saturated."""
        z = outputs.reshape(len(outputs), self.n_decisions, -1).astype(np.float64)
        is_probability = self.takes_log or self.final_activation is not None
        if z.shape[2] == 1:
            if is_probability:
                z = special.logit(z.clip(_SATURATED, 1 - _SATURATED))
            z = np.concatenate([np.zeros_like(z), z], axis=2)
        elif is_probability:
            z = np.log(z.clip(_SMALLEST_PROBABILITY))
        z[..., 1:] -= self.offset
        return z


def read_head(trace: Trace, options: ModelOptions, loss: Loss, task: Task) -> Head:
    """Find out from a call how to read the model's output, and check that it suits the task."""
    outputs = trace.outputs
    from_logits = options.from_logits
    n_decisions, n_choices = task.decisions(outputs.shape[1:])
    offset = task.cut_off(options.threshold)
    if not task.has_risk:  # Such a task's output is read as it is.
        return Head(n_decisions, n_choices, final_activation=None, takes_log=False, offset=offset)
    if outputs.ndim == 0 or sum(size > 1 for size in outputs.shape[1:]) > 1:
        raise TargetsError(
            f"The model's output has shape {(None, *outputs.shape[1:])}: a prediction per pixel "
            "or per step. Pass a label for each of those, or a model whose output is (N, classes)."
        )
    width = outputs[0].size
    last = _last_layer(trace)
    if not task.has_one_class and (activation_of(last) == "softmax" or loss.picks_one_class):
        raise TargetsError(
            "A row of y does not sum to 1, as multi-label tags need not, but the model picks one "
            "class per row. Pass one-hot labels, and drop any rows of zeros, which have no class. "
            "For tags, give each a sigmoid and use binary cross-entropy."
        )
    if options.threshold is not None and n_choices > 2:
        raise TargetsError(
            f"threshold={options.threshold} applies to binary models, and this one has {width} "
            "classes. Leave `threshold` out."
        )
    if not from_logits and _can_bypass(trace, last):
        return Head(n_decisions, n_choices, final_activation=last, takes_log=False, offset=offset)
    if from_logits is not None:
        takes_log = not from_logits
    else:
        takes_log = _gives_probabilities(outputs.reshape(-1, width // n_decisions), loss, last)
    if takes_log and (np.abs(outputs - 0.5) > 0.501).any():
        raise TargetsError(
            f"from_logits=False, but the model's outputs range from {outputs.min():.3g} to "
            f"{outputs.max():.3g}, so they are not probabilities. Pass from_logits=True."
        )
    return Head(n_decisions, n_choices, final_activation=None, takes_log=takes_log, offset=offset)


def _last_layer(trace: Trace) -> keras.Layer | None:
    """The last layer with an activation whose output is the model's, or None."""
    for layer, _, result in reversed(trace.calls):
        has_activation = hasattr(layer, "activation") or isinstance(layer, keras.layers.Softmax)
        is_cast = isinstance(layer, keras.layers.Activation) and activation_of(layer) == "linear"
        values = result.ravel() if isinstance(result, np.ndarray) else np.empty(0)
        is_model_output = np.array_equal(values, trace.outputs.ravel(), equal_nan=True)
        if has_activation and not is_cast and is_model_output:
            return layer
    return None


def _can_bypass(trace: Trace, layer: keras.Layer | None) -> bool:
    """Whether the model's output is the sigmoid or softmax of what it gives without that."""
    activation = activation_of(layer)
    if activation not in ("sigmoid", "softmax"):
        return False
    if activation == "softmax" and trace.outputs[0].size == 1:
        raise TargetsError(
            "The model ends in a softmax over one unit, which is always 1, so it has no "
            'boundary. Use activation="sigmoid", or two units.'
        )
    with patches.without_activation(layer):
        bypassed = Trace(trace.caller, trace.leaves, steps=())
    z = bypassed.outputs.reshape(len(trace.outputs), -1)
    activated = special.expit(z) if activation == "sigmoid" else special.softmax(z, axis=1)
    return np.allclose(activated.flat, trace.outputs.flat, atol=_TOLERANCE, equal_nan=True)


def _gives_probabilities(outputs: np.ndarray, loss: Loss, last: keras.Layer | None) -> bool:
    """Whether the outputs, with a row for each decision, are probabilities and not logits."""
    if loss.is_regression:
        raise TargetsError(
            f"The model has no final sigmoid or softmax and its loss is {loss.name}, so it looks "
            "like a regression model, which has no decision boundary. If it is a classifier, pass "
            "from_logits=True or from_logits=False."
        )
    is_bounded = bool(((outputs >= 0) & (outputs <= 1)).all())
    if outputs.shape[1] > 1:  # A guess is safe here, as the same class wins either way.
        return is_bounded and np.allclose(outputs.sum(axis=1), 1, atol=_TOLERANCE)
    may_be_negative = activation_of(last) in ("linear", "tanh") or not is_bounded
    if loss.takes_logits or (loss.takes_logits is None and may_be_negative):
        return False
    if loss.takes_logits is False and not may_be_negative:
        return True
    reason = "its loss expects probabilities" if loss.takes_logits is False else "no loss says"
    raise TargetsError(
        "Cannot tell whether the model's single output is a logit, with the boundary at 0, or a "
        "probability, with the boundary at 0.5: it does not end in a sigmoid layer, and "
        f"{reason}. Pass from_logits=True or from_logits=False."
    )
