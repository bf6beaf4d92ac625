"""Every figure that the page shows, as text. The page itself rounds nothing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from keras_dbc.stopping.curves import HELD_OUT_ERROR, VALIDATION
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.runs import Record
from keras_dbc.utils import printing
from keras_dbc.utils.keys import split_key

if TYPE_CHECKING:
    from keras_dbc.held_out.calibration import Calibration

MISSING = "–"


def written(key: str, value: float | None, is_error_a_loss: bool = False) -> str:
    """A logged key's value, with the digits that the report's sentences give it."""
    _, plain = split_key(key)
    if value is None:
        return MISSING
    if key == HELD_OUT_ERROR:
        return format(value, ".4g" if is_error_a_loss else ".3f")
    if plain.startswith("dbc"):
        return format(value, ".4f" if plain == "dbc_bend" else ".3f")
    return printing.metric(key, value)


def all_written(values: Mapping[str, float | None]) -> dict[str, str]:
    return {key: written(key, value) for key, value in values.items()}


class Estimate(TypedDict):
    """One metric's figures for new samples.

    Attributes:
        summary: The report's sentences, if those are on another metric than `sentence` is.
        remark: On validation data whose figure lies outside the folds' interval.
    """

    value: str
    interval: str | None
    baseline: str | None
    sentence: str
    summary: str | None
    remark: str | None


def estimates(assessment: Record, logs: Mapping[str, float | None]) -> dict[str, Estimate]:
    """By metric. `logs` are those of the assessed epoch."""
    found: dict[str, Estimate] = {}
    is_validated = assessment.get("source") == VALIDATION
    for key, metric in assessment["metrics"].items():
        if metric["value"] is None:
            continue
        value = written(key, metric["value"])
        interval = _interval(key, metric["interval"])
        sentence = assessment["sentence"]
        is_its_subject = (
            f"about {value} ({f'90% interval {interval}' if interval else ''}" in sentence
        )
        if not is_its_subject:
            source = "the validation data" if is_validated else "the folds"
            bounds = f" (90% interval {interval})" if interval else ""
            sentence = f"By {source}, expect {key} of about {value}{bounds} on new samples."
        on_validation = None if is_validated else logs.get(f"val_{key}")
        found[key] = {
            "value": value,
            "interval": interval,
            "baseline": None if metric["baseline"] is None else written(key, metric["baseline"]),
            "sentence": sentence,
            "summary": None if is_its_subject else assessment["sentence"],
            "remark": _on_validation(key, metric, on_validation),
        }
    return found


def _interval(key: str, bounds: list[float | None]) -> str | None:
    return None if None in bounds else " to ".join(written(key, bound) for bound in bounds)


def _on_validation(key: str, metric: Record, value: float | None) -> str | None:
    low, high = metric["interval"]
    if value is None or low is None or high is None or low <= value <= high:
        return None
    outside = f"Validation, at {written(key, value)}, lies outside the folds' interval"
    own = metric.get("validation_interval", [None, None])
    if None in own:
        return f"{outside}. Its samples may be few, or unlike the training samples."
    if own[0] <= high and low <= own[1]:
        return f"{outside}, but its own ({_interval(key, own)}) overlaps it, so that may be chance."
    return (
        f"{outside}, and so does all of its own ({_interval(key, own)}). Are its samples "
        "like the training samples? If those come in groups, pass groups=."
    )


def on_confidence(calibration: "Calibration") -> str:
    """With the report's digits, and by its rule."""
    from keras_dbc.held_out.calibration import is_overconfident  # SciPy's optimizers load slowly.

    figures = (
        f"Held-out answers are {calibration['confidence']:.0%} sure on average, and "
        f"{calibration['accuracy']:.0%} right"
    )
    if not is_overconfident(calibration):
        return f"{figures}, so the model is not clearly overconfident."
    return f"{figures}, so the model is overconfident. predictor(model) calibrates it."


def stored_accuracies(assessment: Record) -> dict[str, Any]:
    """Format 3 has accuracies alone, and its sentence gives whole percentages."""

    def whole(value: float | None) -> str | None:
        return None if value is None else f"{value:.0%}"

    bounds = assessment["interval"]
    training = assessment["training_accuracy"]
    return {
        "value": whole(assessment["accuracy"]),
        "interval": None if None in bounds else f"{whole(bounds[0])} to {whole(bounds[1])}",
        "sentence": assessment["sentence"],
        "training": None if training is None else written("accuracy", training),
        "referee": whole(assessment.get("referee_accuracy")),
    }


def ranking_errors(errors: Mapping[str, float]) -> dict[str, str]:
    """As `compare` prints them."""
    return {
        name: f"{error:.4g}" if error < schema.NO_SCORE else MISSING
        for name, error in errors.items()
    }


def add_to_detail(detail: Record) -> None:
    """Give each figure in an epoch's record its text, under a name that begins with "shown"."""
    is_share = detail.get("are_confusions_held_out")  # or else a part of the risk
    for confusion in detail.get("confusions", []):
        confusion["shown"] = format(confusion["rate"], ".1%" if is_share else ".3f")
    for pair in detail["complex_pairs"]:
        pair["shown"] = written("dbc", pair["mean"])
    for suspect in detail.get("suspects", []):
        suspect["shown"] = f"{suspect['score']:.1f}"
        suspect["shown_given"] = printing.number(suspect["given"])
        suspect["shown_suggested"] = printing.number(suspect["suggested"])
    if detail.get("n_measured"):
        detail["shown_share"] = f"{len(detail['suspects']) / detail['n_measured']:.1%}"
    crossings = detail.get("image_crossings", [])
    detail["shown_crossings"] = [MISSING if t is None else f"{t:.2f}" for t in crossings]
