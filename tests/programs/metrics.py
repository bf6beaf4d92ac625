"""The metrics that a program compiles."""

import keras
from keras import metrics, ops

from tests.programs.choices import OneOf, Option

STRINGS = {
    "sparse": ["accuracy"],
    "one-hot": ["accuracy"],
    "binary": ["accuracy"],
    "logit": ["accuracy"],
    "tags": ["binary_accuracy"],
    "numbers": ["mae", "mse"],
}
OBJECTS = {
    "sparse": lambda: [metrics.SparseCategoricalAccuracy(name="right")],
    "one-hot": lambda: [metrics.CategoricalAccuracy(), metrics.TopKCategoricalAccuracy(2)],
    "binary": lambda: [metrics.AUC(num_thresholds=20), metrics.Precision()],
    "logit": lambda: [metrics.BinaryAccuracy(threshold=0.0)],
    "tags": lambda: [metrics.Recall()],
    "numbers": lambda: [metrics.RootMeanSquaredError()],
}


def mean_output(y_true, y_pred):
    return ops.mean(y_pred, axis=-1)


class Extremes(keras.metrics.Metric):
    """Logs two keys, and neither is a mean over rows."""

    def __init__(self):
        super().__init__(name="extremes")
        self.low = self.add_variable((), "zeros", name="low")
        self.high = self.add_variable((), "zeros", name="high")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.low.assign(ops.minimum(self.low, ops.min(y_pred)))
        self.high.assign(ops.maximum(self.high, ops.max(y_pred)))

    def result(self):
        return {"lowest": self.low + 0, "highest": self.high + 0}


def family(choices):
    return choices.task.value.metrics


def has_family(choices):
    return family(choices) is not None


def has_one_target(choices):
    task = choices.task.value
    return task.loss is not None and task.truth != "several"


def for_each_output(choices):
    if choices.has("outputs in a list"):
        return {"metrics": [["accuracy"], ["mae"]]}
    return {"metrics": {"kind": ["accuracy"], "size": ["mae"]}}


QUESTIONS = [
    OneOf(
        "metrics",
        [
            Option("no metrics", 3, lambda _: {}),
            Option("metric strings", 5, lambda c: {"metrics": STRINGS[family(c)]}, has_family),
            Option("metric objects", 2, lambda c: {"metrics": OBJECTS[family(c)]()}, has_family),
            Option(
                "weighted_metrics",
                1.5,
                lambda c: {"weighted_metrics": STRINGS[family(c)]},
                has_family,
            ),
            Option(
                "a metric for each class",
                3,
                lambda _: {"metrics": [metrics.F1Score(threshold=0.5)]},
                lambda c: c.has("one-hot classes", "tags"),
            ),
            Option("metric function", 0.7, lambda _: {"metrics": [mean_output]}, has_one_target),
            Option("Metric subclass", 0.7, lambda _: {"metrics": [Extremes()]}, has_one_target),
            Option(
                "metrics for each output",
                5,
                for_each_output,
                lambda c: c.has("outputs in a list", "outputs in a dict"),
            ),
        ],
    )
]
