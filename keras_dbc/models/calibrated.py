"""The layers that turn several models' outputs into one, all of them Keras's own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import layers, ops

from keras_dbc.held_out import Output
from keras_dbc.held_out.calibration import Scale, scale_of
from keras_dbc.tasks.choices import LEAST_PROBABILITY, LEAST_SHARE, ChoiceTask


class Scaling(NamedTuple):
    """How to read a classifier's output, and how to calibrate it.

    Attributes:
        axis: That of the classes, or None if each value is a decision between two.
    """

    are_logits: bool
    axis: int | None
    scale: Scale

    @classmethod
    def of(cls, output: Output, calibrates: bool) -> "Scaling | None":
        """None for numbers."""
        task, predictions = output
        if not isinstance(task, ChoiceTask):
            return None
        outputs = predictions.outputs
        axis: int | None = -1
        if task.logits(outputs[:1]).size > outputs[0].size:
            axis = None
        elif task.has_one_class:
            axis = 1 + int(np.argmax(outputs.shape[1:]))
        return cls(task.gives_logits(outputs), axis, scale_of(output) if calibrates else Scale())

    def logits(self, output: keras.KerasTensor) -> keras.KerasTensor:
        """As `ChoiceTask.logits` has them, since the temperature was fitted to those."""
        if self.are_logits:
            return output
        if self.axis is not None:
            return ops.log(ops.maximum(output, LEAST_PROBABILITY))
        share = ops.clip(output, LEAST_SHARE, 1 - LEAST_SHARE)
        return ops.log(share) - ops.log1p(-share)


def combined(
    outputs: Sequence[keras.KerasTensor],
    scaling: Scaling | None,
    name: str,
    unique_name: Callable[[str], str],
) -> keras.KerasTensor:
    """Numbers or probabilities, from a layer of this name. The model's own output comes first.

    It counts as much as its folds together, since they trained on fewer rows and may be weaker.
    """
    dtype = "float64" if outputs[0].dtype == "float64" else "float32"

    def options(role: str) -> dict[str, str]:
        return {"dtype": dtype, "name": unique_name(f"{name}_{role}")}

    values = [each if each.dtype == dtype else ops.cast(each, dtype) for each in outputs]
    if scaling is not None:
        values = [scaling.logits(each) for each in values]
    mean, *folds = values
    if folds:
        mean = layers.Average(**options("mean"))([mean] * len(folds) + folds)
    if scaling is None:
        return layers.Activation("linear", dtype=dtype, name=name)(mean)

    temperature, smoothing = scaling.scale
    scaled = layers.Rescaling(1 / temperature, **options("temperature"))(mean)
    if scaling.axis is None:
        n_classes = 2
        probabilities = ops.sigmoid(scaled)
    else:
        n_classes = scaled.shape[scaling.axis]
        # The layer would take a mask of positions for one of classes.
        probabilities = ops.softmax(scaled, scaling.axis)
    smooth = layers.Rescaling(1 - smoothing, smoothing / n_classes, dtype=dtype, name=name)
    return smooth(probabilities)
