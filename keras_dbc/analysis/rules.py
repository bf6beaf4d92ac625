"""The hyperplane of a linear model, and the one-feature rule that it suggests."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_dbc.classifier import Classifier, ModelOptions
from keras_dbc.classifier.logits import check_model
from keras_dbc.data.columns import Column
from keras_dbc.engine.engine import Engine, predicted
from keras_dbc.utils import checks, keras_internals

# Long steps lose least to rounding. Short ones are for outputs that saturate.
_STEPS = 2.0 ** np.arange(20, -21, -2)
_CHUNK_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """`x · weights + bias` is positive where `classes[0]` beats `classes[1]`.

    Attributes:
        weights: Shaped like one row of input.
        bias: The margin at zero.
        classes: The two classes.
        feature: The flat index of the largest |weight|. That is the feature that matters most
            only if the features have like scales.
        threshold: Where that feature alone, with the others at zero, reaches the hyperplane.
        direction: ">" or "<": the side of `threshold` on which `classes[0]` wins.
        agreement: Among the given rows that the model puts in either class, the share for which
            the one-feature rule picks the same. None without data.
        feature_name, class_names: As they are printed.
    """

    weights: np.ndarray = field(repr=False)
    bias: float
    classes: tuple[int, int]
    feature: int
    threshold: float
    direction: str
    agreement: float | None
    feature_name: str
    class_names: tuple[str, str]

    def __str__(self) -> str:
        first, second = self.class_names
        rule = (
            f"{first} if {self.feature_name} {self.direction} {self.threshold:.6g}, else {second}"
        )
        if self.agreement is None:
            return rule
        return f"{rule} (agrees with the model on {self.agreement:.1%} of rows)"


def decision_rule(
    model: Any,
    *,
    classes: Sequence[int] | None = None,
    x: Any = None,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[Any] | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
) -> DecisionRule:
    """Read the hyperplane between two classes from a linear SVM, logistic or softmax model.

    The model is probed as a whole, so normalisation and temperature layers are folded in.

    Args:
        model: A Keras classifier with one input, whose logits are linear in it.
        classes: Two class numbers. A binary model defaults to `(1, 0)`.
        x: Rows on which to check the one-feature rule against the model.
        feature_names: One per feature. By default, the columns of `x` if it is a DataFrame.
        class_names: One per class, in label order.
        from_logits, threshold, output: As for `local_dbc`.

    Example:

    ```python
    print(decision_rule(model, x=x_train, class_names=["malignant", "benign"]))
    ```
    """
    check_model(model)
    reading = ModelOptions(None, from_logits, threshold, output)
    if any(isinstance(c, keras.layers.Embedding) for c in keras_internals.all_layers(model)):
        raise _not_linear("it looks its inputs up in an Embedding")
    rows = None if x is None else Column(x).take(slice(None))
    shape = _input_shape(model, rows)
    rng = np.random.default_rng(0)
    classifier = Classifier(model, 0, [rng.normal(size=(7, *shape))], reading)
    first, second = _pair(classes, classifier.head.n_classes)
    if feature_names is None:
        feature_names = getattr(x, "columns", None)
    features = checks.names("feature_names", feature_names, math.prod(shape))
    names = checks.names("class_names", class_names, classifier.head.n_classes)
    engine = Engine(classifier, 1, "bisection")

    def logits(points: np.ndarray) -> np.ndarray:
        inputs = [points.reshape(-1, *shape)]
        return engine.run(lambda: engine.logits(engine.place(inputs), len(points))).astype(float)

    def margin(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The margin, NaN where it has saturated, and the size of its rounding errors."""
        pair = logits(points)[:, [first, second]]
        if classifier.head.takes_log:
            pair[pair.min(axis=1) < -7] = np.nan
        noise = 1e-5 * np.abs(pair).max(axis=1) + 1e-3 * classifier.head.takes_log
        return pair[:, 0] - pair[:, 1], noise

    weights, bias = _fit_plane(margin, math.prod(shape), rng)
    feature = int(np.abs(weights).argmax())
    cut, sign = -bias / weights[feature], np.sign(weights[feature])
    agreement = None
    if rows is not None:
        labels = predicted(logits(rows))
        either = (labels == first) | (labels == second)
        by_rule = sign * (rows.reshape(len(rows), -1)[:, feature] - cut) > 0
        agreement = (
            float(np.mean((by_rule == (labels == first))[either])) if either.any() else np.nan
        )
    return DecisionRule(
        weights=weights.reshape(shape),
        bias=bias,
        classes=(first, second),
        feature=feature,
        threshold=float(cut),
        direction=">" if sign > 0 else "<",
        agreement=agreement,
        feature_name=features[feature] if features else f"x[{feature}]",
        class_names=(names[first], names[second])
        if names
        else (f"class {first}", f"class {second}"),
    )


def _not_linear(reason: str) -> ValueError:
    return ValueError(
        f"The model is not linear: {reason}. So no single hyperplane is its boundary. Pass a model "
        "with no activation before its final sigmoid or softmax, or use boundary_points."
    )


def _input_shape(model: Any, rows: np.ndarray | None) -> tuple[int, ...]:
    known = getattr(model, "input_shape", None)
    known = known or (model.get_build_config() or {}).get("input_shape")
    if known and not all(isinstance(size, int | None) for size in known):
        raise ValueError(
            f"The model has several inputs, {known}, and a rule names features of one array. "
            "Wrap it in a model that takes them concatenated."
        )
    shape = tuple(known[1:]) if known and None not in known[1:] else None
    if rows is None:
        if shape is None:
            raise ValueError("The model does not tell its input shape. Pass some rows as `x`.")
        return shape
    if not len(rows) or not np.isfinite(rows).all() or shape not in (None, rows.shape[1:]):
        raise ValueError(
            f"`x` must hold finite rows of shape {shape}. Received shape {rows.shape}."
        )
    return rows.shape[1:]


def _pair(classes: Sequence[int] | None, n_classes: int) -> tuple[int, int]:
    if classes is None and n_classes == 2:
        return 1, 0
    if classes is None or np.shape(classes) != (2,) or classes[0] == classes[1]:
        raise ValueError(
            f"A hyperplane lies between two of the model's {n_classes} classes. Name them, as in "
            f"classes=(0, 1). Received: {classes=}"
        )
    first, second = (checks.integer("classes", c, 0, n_classes - 1) for c in classes)
    return first, second


def _fit_plane(
    margin: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], d: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Read the plane off the axes, then check it at random points of many scales."""
    bias, weights = float(margin(np.zeros((1, d)))[0][0]), np.full(d, np.nan)
    for step in _STEPS:
        unknown = np.flatnonzero(np.isnan(weights))
        for start in range(0, len(unknown), size := max(1, _CHUNK_VALUES // d)):
            features = unknown[start : start + size]
            axes = step * (features[:, None] == np.arange(d))
            weights[features] = (margin(axes)[0] - margin(-axes)[0]) / (2 * step)
    if not np.isfinite([bias, *weights]).all():
        raise ValueError(
            "The model's output is saturated or NaN near zero, so its hyperplane cannot be read. "
            "End the model in logits, or in a sigmoid or softmax layer."
        )
    points = rng.normal(size=(16, len(_STEPS), d)) * _STEPS[:, None]
    points = points.reshape(-1, d)
    values, noise = margin(points)
    tolerance = 1e-4 * (np.abs(points) @ np.abs(weights) + abs(bias)) + noise
    if (np.abs(values - points @ weights - bias) > tolerance).any():
        raise _not_linear("its logits depart from the plane through their values on the axes")
    if not weights.any():
        raise ValueError("The two classes have equal weights, so no boundary lies between them.")
    return weights, bias
