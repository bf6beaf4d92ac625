"""A model's output as one logit per class."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from keras_dbc.classifier import patches
from keras_dbc.classifier.trace import Trace, output_names
from keras_dbc.data.columns import to_numpy
from keras_dbc.data.labels import choose_output

_REGRESSION = ("mse", "mae", "mape", "msle", "huber", "logcosh", "poisson")
_REGRESSION_PREFIXES = ("meansquared", "meanabsolute")


@dataclass(frozen=True)
class Head:
    """How to read the output.

    Attributes:
        n_classes: Two for a single output.
        squashing_layer: The final sigmoid or softmax, if it can be bypassed. Its input does not
            saturate, as its output does.
        takes_log: Whether the output is probabilities even so.
        offset: The logit of a binary threshold.
    """

    n_classes: int
    squashing_layer: Any
    takes_log: bool
    offset: float

    def bypassed(self) -> contextlib.AbstractContextManager[None]:
        if self.squashing_layer is None:
            return contextlib.nullcontext()
        return patches.without_activation(self.squashing_layer)

    def logits(self, outputs: Any) -> Any:
        """(B, n_classes) logits, from the outputs of a call made under `bypassed`."""
        width = math.prod(outputs.shape[1:])
        z = ops.cast(ops.reshape(outputs, (-1, width)), "float32")
        if width == 1:
            z = ops.concatenate([1 - z if self.takes_log else ops.zeros_like(z), z], axis=1)
        if self.takes_log:
            z = ops.log(ops.clip(z, 1e-30, 1.0))
        return z - ops.convert_to_tensor([0.0, self.offset]) if self.offset else z


def read_head(trace: Trace, from_logits: bool | None, threshold: float | None) -> Head:
    outputs = trace.outputs
    if outputs.ndim == 0 or sum(size > 1 for size in outputs.shape[1:]) > 1:
        raise ValueError(
            f"The model's output has shape {(None, *outputs.shape[1:])}: a prediction per pixel "
            "or per step. DBC needs one class per row: pass a model whose output is (N, classes)."
        )
    width = outputs[0].size
    if threshold is not None and width > 2:
        raise ValueError(
            f"threshold={threshold} applies to binary models, and this one has {width} classes. "
            "Leave `threshold` out."
        )
    last = _last_layer(trace)
    squashing = last if not from_logits and _can_bypass(trace, last) else None
    if squashing is not None:
        takes_log = False
    elif from_logits is not None:
        takes_log = not from_logits
    else:
        takes_log = _infer_probabilities(trace, last)
    if takes_log and ((outputs < -1e-3) | (outputs > 1.001)).any():
        raise ValueError(
            f"from_logits=False, but the model's outputs range from {outputs.min():.3g} to "
            f"{outputs.max():.3g}, so they are not probabilities. Pass from_logits=True."
        )
    return Head(max(2, width), squashing, takes_log, float(special.logit(threshold or 0.5)))


def _last_layer(trace: Trace) -> Any:
    """The last layer with an activation whose output is the model's, or None."""
    for layer, _, result in reversed(trace.calls):
        activated = hasattr(layer, "activation") or isinstance(layer, keras.layers.Softmax)
        is_cast = isinstance(layer, keras.layers.Activation) and _activation(layer) == "linear"
        if (
            activated
            and not is_cast
            and ops.is_tensor(result)
            and math.prod(result.shape) == trace.outputs.size
            and np.array_equal(to_numpy(result).ravel(), trace.outputs.ravel(), equal_nan=True)
        ):
            return layer
    return None


def _activation(layer: Any) -> str:
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", "")


def _can_bypass(trace: Trace, layer: Any) -> bool:
    if _activation(layer) not in ("sigmoid", "softmax"):
        return False
    if _activation(layer) == "softmax" and trace.outputs[0].size == 1:
        raise ValueError(
            "The model ends in a softmax over one unit, which is always 1, so it has no "
            'boundary. Use activation="sigmoid", or two units.'
        )
    with patches.without_activation(layer):
        z = trace.caller.eager(trace.leaves).reshape(len(trace.outputs), -1)
    squashed = special.expit(z) if _activation(layer) == "sigmoid" else special.softmax(z, axis=1)
    return np.allclose(squashed.ravel(), trace.outputs.ravel(), atol=0.01, equal_nan=True)


def loss_of(model: Any, output: int | str | None) -> tuple[str, bool | None]:
    """The loss's name in plain letters, and whether it takes logits, where that is known."""
    try:
        loss = choose_output(getattr(model, "loss", None), output, output_names(model), "loss")
    except ValueError:  # the chosen output has no loss
        return "", None
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    name = name.lower().replace("_", "")
    if "hinge" in name:
        return name, True
    if name == "bce" or (name.startswith("binary") and name.endswith("crossentropy")):
        return name, bool(getattr(loss, "from_logits", False))
    return name, getattr(loss, "from_logits", None)


def refuse_regression(loss: str) -> None:
    if loss in _REGRESSION or loss.startswith(_REGRESSION_PREFIXES):
        raise ValueError(
            f"The model has no final sigmoid or softmax and its loss is {loss}, so it looks like "
            "a regression model, which has no decision boundary. If it is a classifier, pass "
            "from_logits=True or from_logits=False."
        )


def _infer_probabilities(trace: Trace, last: Any) -> bool:
    loss, takes_logits = loss_of(trace.caller.model, trace.caller.output)
    refuse_regression(loss)
    outputs = trace.outputs.reshape(len(trace.outputs), -1)
    bounded = bool(((outputs >= 0) & (outputs <= 1)).all())
    if outputs.shape[1] > 1:  # the winning class is the same either way
        return bounded and np.allclose(outputs.sum(axis=1), 1, atol=0.01)
    signed = _activation(last) in ("linear", "tanh") or not bounded
    if takes_logits or (takes_logits is None and signed):
        return False
    if takes_logits is False and not signed:
        return True
    raise ValueError(
        "Cannot tell whether the model's single output is a logit, with the boundary at 0, or a "
        "probability, with the boundary at 0.5: it does not end in a sigmoid layer, and "
        + ("its loss expects probabilities. " if takes_logits is False else "no loss says. ")
        + "Pass from_logits=True or from_logits=False."
    )
