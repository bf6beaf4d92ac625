"""The report that a pickled callback of releases 1 to 3 gave. They stored only what it rests on."""

import math

from keras_dbc.legacy.classes import History, Point, Yardstick
from keras_dbc.legacy.verdicts import stored_verdict
from keras_dbc.results.assessment import Assessment
from keras_dbc.results.report import Report

_Z = 1.645
_LEAST_SPREAD = 0.015
_DIVERGED = "the model's outputs are NaN or infinite: its weights may have diverged"
_TOO_MANY = (
    "the model has learned from many more rows than the referee can take, and fits them far "
    "better. With so many, holding a few thousand out costs little"
)


def stored_report(history: History, class_names: list[str] | None, yardstick: Yardstick) -> Report:
    verdict = stored_verdict(history)
    points = {at: point for at, point in sorted(history.points.items()) if at != history.start}
    shown = max(points, default=0) if verdict.best_epoch is None else verdict.best_epoch
    pairs, rates = history.confusions.get(shown) or ((), ())
    metrics = (key for key in history.logs if not key.startswith("dbc"))
    curves = {key: dict(sorted(history.logs[key].items())) for key in metrics}
    curves["dbc_risk"] = {epoch: point.risk for epoch, point in points.items()}
    curves["dbc_risk_fit"] = {epoch: point.error for epoch, point in points.items()}
    return Report(
        status=verdict.status,
        sentence=verdict.sentence,
        best_epoch=verdict.best_epoch,
        confusions=[(int(first), int(second)) for first, second in pairs],
        confusion_rates=[float(rate) for rate in rates],
        class_names=class_names,
        stand_ins=yardstick.stand_ins,
        curves=curves,
        assessment=_assessment(history.points.get(shown, Point()), yardstick),
    )


def _assessment(point: Point, yardstick: Yardstick) -> Assessment:
    referee = yardstick.referee_accuracy
    referee_spread = math.hypot(_standard_error(referee, yardstick.n_effective), _LEAST_SPREAD)
    is_beaten = referee - point.accuracy > _Z * referee_spread
    floor = max(0.0, min(referee - 0.75 * point.regret, point.accuracy))
    unseen = (1 - yardstick.seen) * (point.accuracy - floor) / 2

    obstacle = None
    if point.has_diverged:
        obstacle = _DIVERGED
    elif yardstick.obstacle or math.isnan(point.regret):
        obstacle = yardstick.obstacle or "this epoch was not measured for it"
    elif unseen > 0.03:
        obstacle = _TOO_MANY
        is_beaten = False

    if obstacle:
        accuracy = math.nan
        low = math.nan
        high = math.nan
        sentence = f"The accuracy on new rows cannot be told: {obstacle}."
    else:
        accuracy = floor + unseen
        apart = math.hypot(0.3 * point.regret, _LEAST_SPREAD, unseen)
        margin = _Z * math.hypot(_standard_error(accuracy, yardstick.n_effective), apart)
        low = max(0.0, accuracy - margin)
        high = min(1.0, accuracy + margin)
        is_beaten |= referee - accuracy > _Z * apart
        weighted = ", and weighted as in the loss" if yardstick.is_weighted else ""
        sentence = (
            f"Expect an accuracy of about {accuracy:.0%} ({low:.0%} to {high:.0%}) on new rows "
            f"that are labelled as these were{weighted}."
        )
    if is_beaten:
        sentence += (
            f" The referee, a simple kernel model, beats this one with {referee:.0%} on rows that "
            "it has not seen, so there is room to improve."
        )
    assessment = Assessment(
        risk=point.risk,
        stand_ins=yardstick.stand_ins,
        training_accuracy=point.accuracy,
        accuracy=accuracy,
        accuracy_interval=(low, high),
        sentence=sentence,
    )
    vars(assessment).update(referee_accuracy=referee, format_version=1)
    return assessment


def _standard_error(share: float, n_rows: float) -> float:
    share = (share * n_rows + 2) / (n_rows + 4)
    return math.sqrt(share * (1 - share) / (n_rows + 4))
