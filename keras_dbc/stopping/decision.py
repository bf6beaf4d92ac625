"""The one function that turns a history into the epoch to keep, and a verdict.

`signal.py` makes the curve, `evidence.py` has the default rule for it, and `diagnosis.py` adds
to its verdict.
"""

import math

import numpy as np

from keras_dbc.stopping.curves import (
    BY_BEST_VALUE,
    BY_SIMPLEST,
    HELD_OUT_ERROR,
    START,
    MetricHistory,
    Rule,
    is_ours,
    name_epoch,
    name_weights,
)
from keras_dbc.stopping.diagnosis import diagnosed
from keras_dbc.stopping.evidence import (
    RISE_PATIENCE,
    StoppingDecision,
    last_gain_in,
    weigh_evidence,
)
from keras_dbc.stopping.signal import Signal, all_points, at_epochs, signal_of
from keras_dbc.stopping.simplest import simplest_as_good_as

PATIENCE_EPOCHS = 15  # by the best value


def decide(history: MetricHistory) -> StoppingDecision:
    """Many ask in each epoch, so the answer stays with the history."""
    return history.once("decision", lambda: _decide_with_contenders(history))


def _decide_with_contenders(history: MetricHistory) -> StoppingDecision:
    """The first `_decide` picks the epoch. The rest only say when to stop, and what to hold."""
    signal = signal_of(history)
    decision = _decide(history, signal)
    if START in signal.epochs:
        # The starting weights may be good by luck, and must not end a fit that starts slowly.
        trained = _decide(history, signal.without(frozenset([START])))
        decision = decision._replace(should_stop=trained.should_stop)
    if (history.rule or Rule()).name != BY_BEST_VALUE and signal.provisional:
        # The latest values may yet rise, and the folds may yet fail.
        settled = _decide(history, signal.without(signal.provisional))
        without_folds = _decide(history, signal_of(history, with_folds=False))
        contenders = decision.contenders | signal.provisional | settled.wanted
        decision = decision._replace(contenders=contenders | without_folds.wanted)
    return decision


def _decide(history: MetricHistory, signal: Signal) -> StoppingDecision:
    """The stopper's `monitor` sets the rule: evidence, the simplest boundary or a best value."""
    rule = history.rule or Rule()
    decision = _by_evidence(history, signal, rule)
    if decision.best_epoch is not None:
        decision = diagnosed(history, signal, decision)
    if rule.name == BY_BEST_VALUE:
        return _by_best_value(history, rule, decision)
    if rule.patience is None:
        first_to_stop = max(history.patience_from, history.warm_from) + RISE_PATIENCE
        should_stop = decision.should_stop and _last_of(signal) >= first_to_stop
    else:
        _, wait = _best_value(
            history, rule, signal.epochs, signal.values, signal.learned, history.every
        )
        should_stop = wait >= max(1, rule.patience)
    why = f" ({decision.status}). {decision.sentence}"
    decision = decision._replace(should_stop=should_stop, why=why)
    return _by_simplest(history, signal, rule, decision) if rule.name == BY_SIMPLEST else decision


def _last_of(signal: Signal) -> int:
    return int(signal.epochs[-1]) if len(signal.epochs) else 0


def _by_evidence(history: MetricHistory, signal: Signal, rule: Rule) -> StoppingDecision:
    eligible = signal.where(signal.epochs.clip(min=0) >= rule.start_from_epoch)
    if not len(eligible.epochs):
        past = " past start_from_epoch" if len(signal.epochs) else ""
        return StoppingDecision("cannot tell", f"No epoch{past} has been measured.")
    epochs = eligible.epochs.tolist()
    with_values = eligible.where(np.isfinite(eligible.values))
    known = with_values.epochs.tolist()
    decision = StoppingDecision("failed", "")
    if known:
        decision = weigh_evidence(with_values, int(signal.epochs[0]), rule.min_delta)
    if known[-1:] == epochs[-1:]:
        return decision
    since = epochs[eligible.index_of(known[-1]) + 1 if known else 0]
    has_risk = math.isfinite(history.points[epochs[-1]].risk) or not history.basis.has_risk
    name = HELD_OUT_ERROR if has_risk else "risk"
    if history.points[epochs[-1]].has_diverged:
        sentence = (
            f"There has been no value of {name} since epoch {since + 1}, so the weights may have "
            "diverged."
        )
        return decision._replace(status="failed", sentence=sentence, should_stop=False)
    # The model may be sound, so an earlier epoch is kept only if it was already the better one.
    best = epochs[-1] if decision.best_epoch in (None, *known[-1:]) else decision.best_epoch
    sentence = f"The measurement of {name} has failed since epoch {since + 1}."
    return StoppingDecision("failed", sentence, best, decision.fallback_epoch)


def _by_simplest(
    history: MetricHistory, signal: Signal, rule: Rule, default: StoppingDecision
) -> StoppingDecision:
    usual = default.best_epoch
    if usual is None or not signal.can_tell or not signal.learned[signal.epochs == usual].any():
        return default
    epoch, contenders = simplest_as_good_as(history, signal, rule, usual)
    values = history.values(rule.monitor)

    def figures(epoch: int) -> str:
        value = values.get(epoch, math.nan)
        complexity = f"{rule.monitor} {value:.4f}" if math.isfinite(value) else f"no {rule.monitor}"
        return f"{complexity}, {signal.name} {signal.shown(epoch)}"

    if epoch == usual and math.isnan(values.get(epoch, math.nan)):
        choice = f"No epoch that is as good has a value of {rule.monitor}, so none is the simplest."
    elif epoch == usual:
        choice = f"No epoch that is as good has a simpler boundary ({figures(epoch)})."
    else:
        choice = (
            f"The boundary is simpler at {name_epoch(epoch)} ({figures(epoch)}) than with "
            f"{name_weights(usual)} ({figures(usual)}), and the two are equally good."
        )
    return default._replace(
        sentence=f"{default.sentence} {choice}",
        best_epoch=epoch,
        why=f"{default.why} {choice}",
        contenders=contenders | {usual},
    )


def _by_best_value(
    history: MetricHistory, rule: Rule, default: StoppingDecision
) -> StoppingDecision:
    values = history.values(rule.monitor)
    every = history.every if is_ours(rule.monitor) else 1
    epochs = np.array(sorted(values), int)
    is_eligible = np.ones(len(epochs), bool)
    if is_ours(rule.monitor):
        points = all_points(history)
        is_eligible = ~np.isin(epochs, points.epochs[~points.learned])
    best, wait = _best_value(history, rule, epochs, at_epochs(values, epochs), is_eligible, every)
    why = f": no epoch had both a value of {rule.monitor} and a model that beat a constant guess."
    sentence = default.sentence
    if best is not None:
        extreme = f"{rule.monitor} was {'lowest' if rule.mode == 'min' else 'highest'}"
        why = f", where {extreme} ({values[best]:.4f})."
        if best != default.best_epoch:
            sentence += f" But the stopper goes by the epoch where {extreme}."
    usual = max(2, math.ceil(PATIENCE_EPOCHS / every))
    patience = max(1, usual if rule.patience is None else rule.patience)
    return StoppingDecision(default.status, sentence, best, best, wait >= patience, why)


def _best_value(
    history: MetricHistory,
    rule: Rule,
    epochs: np.ndarray,
    values: np.ndarray,
    is_eligible: np.ndarray,
    every: int,
) -> tuple[int | None, int]:
    """Its epoch, as Keras's `EarlyStopping` finds it, and how many values have come since."""
    is_known = (epochs >= rule.start_from_epoch) & np.isfinite(values)
    if not (is_known & is_eligible).any():
        return None, 0
    signed = values if rule.mode == "min" else -values
    best = int(
        epochs[last_gain_in(np.where(is_known & is_eligible, signed, np.inf), rule.min_delta)]
    )
    first = max(best + 1, history.patience_from)
    # Older backups hold only the best epoch.
    unrecorded = set(range(first, epochs[-1] + 1)).difference(
        history.values(rule.monitor), history.values("loss"), epochs.tolist()
    )
    return best, int(np.count_nonzero(is_known & (epochs >= first))) + len(unrecorded) // every
