"""What held-out rows add to a verdict, without changing which epoch is kept."""

import math
from statistics import median

import numpy as np

from keras_dbc.stopping.curves import VALIDATION, MetricHistory, name_epoch
from keras_dbc.stopping.evidence import StoppingDecision
from keras_dbc.stopping.signal import Signal, at_epochs

_SOME_SKILL = 1.0  # standard errors
_CLEAR_SKILL = 2.5
_ENOUGH_ROWS = 100  # on which a model that has learned would show a clear skill
_SOARING = 1.25  # times the lowest loss
_LEAST_RISE = 0.03


def diagnosed(
    history: MetricHistory, signal: Signal, decision: StoppingDecision
) -> StoppingDecision:
    held_out = signal.held_out
    if held_out is None or decision.status == "failed":
        return decision
    last = int(signal.epochs[-1])
    epoch = decision.best_epoch if decision.best_epoch in held_out.epochs else last
    assert epoch is not None
    skill = held_out.skill(epoch)
    figure = f"{signal.name} is {signal.shown(epoch)} at {name_epoch(epoch)}"
    is_untested = decision.best_epoch not in (None, epoch)  # as the starting weights may be
    if skill < _CLEAR_SKILL and not is_untested:
        if skill < _SOME_SKILL or held_out.n_rows >= _ENOUGH_ROWS:
            sentence = (
                f"On held-out samples the model is no better than a constant guess: {figure}."
            )
            return decision._replace(status="not learning", sentence=sentence)
        sentence = (
            f"{held_out.n_rows} held-out samples are too few to show that the model beats a "
            f"constant guess. {decision.sentence}"
        )
        return decision._replace(status="cannot tell", sentence=sentence)
    if held_out.is_loss:
        return decision
    key = "val_loss" if VALIDATION in held_out.names else "cv_loss"
    soaring = _on_soaring(history, key, last, epoch)
    if not soaring:
        return decision
    status = "overfitting" if decision.status == "levelled off" else decision.status
    sentence = decision.sentence.replace(": too little to call overfitting, but", ", so")
    return decision._replace(status=status, sentence=f"{sentence} {soaring}")


def _on_soaring(history: MetricHistory, key: str, last: int, kept: int) -> str:
    """A classifier's loss rises with its confidence, even while its answers improve."""
    losses = history.values(key)
    if not math.isfinite(losses.get(last, math.nan)):
        return ""
    epochs = np.array(sorted(losses))
    values = at_epochs(losses, epochs)
    is_known = (epochs <= last) & np.isfinite(values)
    lowest = int(epochs[is_known][values[is_known].argmin()])
    limit = max(_SOARING * losses[lowest], losses[lowest] + _LEAST_RISE)
    training = history.values("loss")
    has_fallen = training.get(last, math.nan) < training.get(lowest, math.nan)
    if min(losses[last], median(values[is_known][-3:])) < limit or not has_fallen:
        return ""
    sentence = (
        f"{key} rose from {losses[lowest]:.3f} at {name_epoch(lowest)} to {losses[last]:.3f} at "
        f"{name_epoch(last)} while the training loss fell"
    )
    if kept <= lowest or not losses.get(kept, 0) >= limit:
        return f"{sentence}."
    return (
        f"{sentence}, so the kept weights are overconfident. If you need their probabilities, "
        f"call `predictor(model)`, or monitor {key!r}."
    )
