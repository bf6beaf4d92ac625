"""The hyperplane of a linear model, and the one-feature rule that it suggests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import keras
import numpy as np

from keras_dbc.analysis.hyperplane import fit_plane, not_linear
from keras_dbc.backends import keras_internals
from keras_dbc.data.columns import Column
from keras_dbc.models.caller import TRACED_ROWS, Caller
from keras_dbc.models.engine import Engine, predicted
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import ModelOptions, check_model
from keras_dbc.tasks import Classes
from keras_dbc.utils import checks
from keras_dbc.utils.budget import BUDGET, in_steps
from keras_dbc.utils.formats import FrozenResult, public

_CHECKED_ROWS = 2048
# Below this logarithm, a probability's rounding errors swamp it.
_SATURATED_LOG = -7
# A logit may be off by this share of itself.
_LOGIT_ROUNDING = 1e-5
# The logarithm of a probability may be off by this much more.
_LOG_ROUNDING = 1e-3


@public
@dataclass(frozen=True, eq=False)
class DecisionRule(FrozenResult):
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
        test = f"{self.feature_name} {self.direction} {self.threshold:.6g}"
        rule = f"{first} if {test}, else {second}"
        if self.agreement is None:
            return rule
        return f"{rule} (agrees with the model on {self.agreement:.1%} of rows)"


def decision_rule(
    model: keras.Model,
    *,
    classes: Sequence[int] | None = None,
    x: object = None,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
) -> DecisionRule:
    """Read the hyperplane between two classes from a linear SVM, logistic or softmax model.

    The model is probed as a whole, so normalisation and temperature layers are folded in.

    Args:
        model: A Keras classifier with one input, whose logits are linear in it.
        classes: Two class numbers. A binary model defaults to `(1, 0)`.
        x: Rows of data. The plane is then read and checked where they lie, rather than around
            zero, and the one-feature rule is checked on them.
        feature_names: One per feature. By default, the columns of `x` if it is a DataFrame.
        class_names: One per class, in label order.
        from_logits, threshold, output: As for `local_dbc`.

    Examples:
        >>> rule = decision_rule(linear_model, x=x, class_names=["no", "yes"])
        >>> rule.weights.shape, rule.class_names
        ((6,), ('yes', 'no'))
    """
    options = ModelOptions(None, from_logits, threshold, output)
    check_model(model)
    layers = keras_internals.all_layers(model)
    if any(isinstance(layer, keras.layers.Embedding) for layer in layers):
        raise not_linear("it looks its inputs up in an Embedding")
    column = None if x is None else Column(x)
    shape = _input_shape(model, column)
    rng = np.random.default_rng(0)
    sample = None
    if column is not None:
        n_checked = min(_CHECKED_ROWS, 1 + BUDGET.step // (8 * column.width))
        sample = _finite_rows(column, rng.permutation(len(column))[:n_checked])
    traced = rng.normal(size=(TRACED_ROWS, *shape))
    classifier = Classifier(Caller(model, 0, output), [traced], options, Classes())

    n_classes = classifier.head.n_classes
    first, second = _class_pair(classes, n_classes)
    if feature_names is None:
        feature_names = getattr(x, "columns", None)
    features = checks.names("feature_names", feature_names, math.prod(shape))
    names = checks.names("class_names", class_names, n_classes)
    names = names or [f"class {label}" for label in range(n_classes)]

    probe = _Probe(classifier, shape, first, second)
    weights, bias = fit_plane(probe.margin, math.prod(shape), sample, rng)
    feature = int(np.abs(weights).argmax())
    cut_off = -bias / weights[feature]
    sign = np.sign(weights[feature])
    return DecisionRule(
        weights=weights.reshape(shape),
        bias=bias,
        classes=(first, second),
        feature=feature,
        threshold=float(cut_off),
        direction=">" if sign > 0 else "<",
        agreement=None if column is None else probe.agreement(column, feature, cut_off, sign),
        feature_name=features[feature] if features else f"x[{feature}]",
        class_names=(names[first], names[second]),
    )


class _Probe:
    """Runs a model on flat rows, and compares the classes `first` and `second`."""

    def __init__(
        self, classifier: Classifier, shape: tuple[int, ...], first: int, second: int
    ) -> None:
        self._engine = Engine(classifier)
        self._head = classifier.head
        self._shape = shape
        self._first = first
        self._second = second

    def _logits(self, points: np.ndarray) -> np.ndarray:
        return self._engine.logits_of([points.reshape(-1, *self._shape)])[:, 0].astype(float)

    def margin(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first class's logit less the second's, and the rounding error of that."""
        pair = self._logits(points)[:, [self._first, self._second]]
        log_rounding = 0.0
        if self._head.takes_log:
            pair[pair.min(axis=1) < _SATURATED_LOG] = np.nan
            log_rounding = _LOG_ROUNDING
        rounding = _LOGIT_ROUNDING * np.abs(pair).max(axis=1) + log_rounding
        return pair[:, 0] - pair[:, 1], rounding

    def agreement(self, column: Column, feature: int, cut_off: float, sign: float) -> float:
        """`DecisionRule.agreement`, for a rule that picks the first class on the side `sign`."""

        def count(part: slice) -> tuple[int, int]:
            rows = _finite_rows(column, part)
            by_model = predicted(self._logits(rows))
            by_rule = np.where(sign * (rows[:, feature] - cut_off) > 0, self._first, self._second)
            is_either = np.isin(by_model, (self._first, self._second))
            return is_either.sum(), (by_model == by_rule).sum()

        counts = in_steps(count, len(column), column.width + self._head.n_classes)
        n_either, n_agreeing = np.sum(list(counts), axis=0)
        return float(n_agreeing / n_either) if n_either else np.nan


def _finite_rows(column: Column, rows: np.ndarray | slice) -> np.ndarray:
    values = column.take(rows).reshape(-1, column.width)
    if column.is_text or not np.isfinite(values).all():
        raise ValueError("`x` holds text, NaN or infinite values. Pass finite rows of numbers.")
    return values.astype(float)


def _input_shape(model: keras.Model, rows: Column | None) -> tuple[int, ...]:
    """The shape of one row, by the model or else by the data."""
    known = getattr(model, "input_shape", None)
    if not known:
        build_config = model.get_build_config() or {}
        known = build_config.get("input_shape")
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
    if not len(rows) or shape not in (None, rows.shape[1:]):
        raise ValueError(
            f"`x` must hold finite rows of shape {shape}. Received shape {rows.shape}."
        )
    return rows.shape[1:]


def _class_pair(classes: Sequence[int] | None, n_classes: int) -> tuple[int, int]:
    if classes is None and n_classes == 2:
        return 1, 0
    if classes is None or np.shape(classes) != (2,) or classes[0] == classes[1]:
        raise ValueError(
            f"A hyperplane lies between two of the model's {n_classes} classes. Name them, as in "
            f"classes=(0, 1). Received: {classes=}"
        )
    first, second = (checks.integer("classes", label, 0, n_classes - 1) for label in classes)
    return first, second
