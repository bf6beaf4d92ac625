"""What a run's curves show, in one sentence. Epochs count from 1, as Keras prints them."""

from typing import NamedTuple

_CLEAR_RISE = 0.03  # on the stopping benchmark, smaller rises in risk cost no test accuracy


class Verdict(NamedTuple):
    status: str
    sentence: str
    lowest_epoch: int | None  # of the risk, from 0


def judge(
    risks: dict[int, float | None], fits: dict[int, float | None], learned_error: float, weak: bool
) -> Verdict:
    measured = {epoch: risk for epoch, risk in risks.items() if risk is not None}
    if not measured:
        return Verdict("No measurement", "No epoch has a risk value yet.", None)
    learned = [e for e in measured if (fit := fits.get(e)) is not None and fit <= learned_error]
    if not learned:
        return Verdict("Not learning yet", "The model is no better than a constant guess.", None)
    best, last = min(learned, key=measured.__getitem__), max(measured)
    low, now = measured[best], measured[last]
    if last == max(fits) and now - low > _CLEAR_RISE and (fits[last] or 0) <= (fits[best] or 0):
        status = "Probably overfitting" if weak else "Overfitting"
        sentence = (
            f"Risk rose from {low:.3f} at epoch {best + 1} to {now:.3f} at epoch {last + 1} "
            "while the training error did not, so the later epochs fit noise."
        )
    elif last < max(fits):
        status = "Measurements failing"
        sentence = f"Risk has been NaN since epoch {last + 1}, so the weights may have diverged."
    elif now - low > _CLEAR_RISE:
        status = "Getting worse"
        sentence = f"Risk and the training error have both risen since epoch {best + 1}."
    elif sum(epoch > best for epoch in measured) < 3:
        status = "Still improving"
        sentence = f"Risk reached its lowest, {low:.3f}, at epoch {best + 1} of {last + 1}."
    else:
        status = "Levelled off"
        sentence = (
            f"Risk is still within {_CLEAR_RISE} of its lowest, {low:.3f} at epoch {best + 1}."
        )
    if weak and status in ("Still improving", "Levelled off"):
        sentence = f"{sentence[:-1]}, but on this data it can miss overfitting."
    return Verdict(status, sentence, best)
