"""A model, checked against the data, behind one function from points to logits."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_dbc import backends, data
from keras_dbc.classifier import patches
from keras_dbc.classifier.head import read_head
from keras_dbc.classifier.inputs import input_dtypes
from keras_dbc.classifier.space import find_space
from keras_dbc.classifier.trace import Caller, Trace, output_names
from keras_dbc.data import randomness
from keras_dbc.utils import checks, keras_internals

TRACED_ROWS = 7


@dataclass(frozen=True)
class ModelOptions:
    """The user's options for how to read a model. `local_dbc` describes them."""

    layer: Any = None
    from_logits: bool | None = None
    threshold: float | None = None
    output: int | str | None = None

    def __post_init__(self) -> None:
        checks.one_of("from_logits", self.from_logits, (None, True, False))
        threshold: Any = self.threshold
        if not (threshold is None or (isinstance(threshold, numbers.Real) and 0 < threshold < 1)):  # type: ignore[operator]
            raise ValueError(
                f"`threshold` must be a probability between 0 and 1. Received: {threshold=}"
            )
        if not isinstance(self.layer, str | int | keras.Layer | None):
            raise ValueError(
                f"`layer` must be a layer, its name or its index. Received: layer={self.layer!r}"
            )
        if not isinstance(self.output, str | None):
            checks.integer("output", self.output, 0)

    def load(
        self, model: Any, x: Any, y: Any, sample_weight: Any = None, steps: int | None = None
    ) -> data.Dataset:
        """Read the data, with the labels of the chosen output."""
        names = output_names(model)
        return data.load(x, y, sample_weight, output=self.output, output_names=names, steps=steps)


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise ValueError(f"Expected a keras.Model. Received a {type(model).__name__}.")
    if not model.built:
        raise ValueError(
            f"The model {model.name!r} is not built, so it has no weights and no boundary yet. "
            "Train it, or build it and load its weights."
        )


class Classifier:
    """The model's logits in a space, and the checks that make them trustworthy.

    Args:
        model: A built model.
        structure: The nesting of its inputs.
        rows: A few rows of each input, to try the model on.
        reading: How to read it.
    """

    def __init__(
        self, model: Any, structure: Any, rows: Sequence[np.ndarray], reading: ModelOptions
    ) -> None:
        check_model(model)
        for layer in keras_internals.all_layers(model):
            if getattr(layer, "stateful", False):
                raise ValueError(
                    f"Layer {layer.name!r} is a stateful RNN: its prediction depends on earlier "
                    "batches, so it has no fixed boundary. Use a copy with stateful=False."
                )
        self.model, self.runtime = model, backends.runtime_for(model)
        self._caller = Caller(model, structure, reading.output)
        rows = [leaf[np.arange(TRACED_ROWS) % len(leaf)] for leaf in rows]
        self._full_precision = True
        try:
            trace, discrete = self._try(rows)
        except Exception:  # the model may cast to half precision itself
            self._full_precision = False
            trace, discrete = self._try(rows)
        with self.measuring():
            self.head = read_head(trace, reading.from_logits, reading.threshold)
            self.space = find_space(trace, reading.layer, discrete)
            repeatable = trace.is_repeatable()
        if not repeatable:
            checks.warn(
                "The model's prediction for a row changes from call to call or with the rest of "
                "the batch, so its boundary is blurred and the scores are noisy. Let its random "
                "and batch normalisation layers follow the `training` argument."
            )
        self.values_per_row = trace.values_per_row
        held = keras.tree.flatten([rows, [o for c, _, o in trace.calls if c in self.space.cuts]])
        self.values_per_point = sum(math.prod(leaf.shape[1:]) for leaf in held)

    @classmethod
    def for_data(cls, model: Any, dataset: data.Dataset, reading: ModelOptions) -> "Classifier":
        """Build a classifier, and check that the labels fit its output."""
        spread = np.linspace(0, len(dataset.order) - 1, TRACED_ROWS).astype(int)
        self = cls(model, dataset.structure, dataset.take(dataset.order[spread]), reading)
        n_classes, largest = self.head.n_classes, max(dataset.members)
        if largest >= n_classes or dataset.label_width not in (1, n_classes):
            found = f"go up to {largest}" if largest >= n_classes else "have another width"
            raise ValueError(
                f"The model predicts {n_classes} classes, but the labels {found}. Pass labels "
                f"from 0 to {n_classes - 1}. If they are regression targets, DBC does not apply."
            )
        return self

    def _try(self, rows: Sequence[np.ndarray]) -> tuple[Trace, list[bool]]:
        with self.measuring():
            self._dtypes, discrete = input_dtypes(self._caller, rows)
            return Trace(self._caller, self.prepare(rows)), discrete

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Every call of the model happens in here, so that training is left as it was."""
        with (
            randomness.preserved(),
            self.runtime.measuring(),
            patches.deterministic(self.model, self._full_precision),
        ):
            yield

    def prepare(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Inputs in the dtypes that the model is fed."""
        return [
            (np.rint(leaf) if dtype == "int32" and leaf.dtype.kind == "f" else leaf).astype(
                dtype, copy=False
            )
            for leaf, dtype in zip(leaves, self._dtypes, strict=True)
        ]

    def encode(self, inputs: Sequence[Any]) -> list[Any]:
        return self.space.encode(self._caller, inputs)

    def logits(self, point: Sequence[Any]) -> Any:
        """(B, classes). The predicted class is the first with the largest logit."""
        with self.head.bypassed():
            return self.head.logits(self.space.outputs(self._caller, point))


def build_if_needed(model: Any, dataset: data.Dataset) -> None:
    """Create the weights of a model that `fit` has not called yet, as its first step would."""
    if not model.built:
        leaves = dataset.take(dataset.order[:2])
        leaves = [x.astype(keras.config.floatx()) if x.dtype.kind == "f" else x for x in leaves]
        with keras.StatelessScope():
            model(dataset.pack([keras.ops.convert_to_tensor(leaf) for leaf in leaves]))
