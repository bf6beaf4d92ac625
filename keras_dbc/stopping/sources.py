"""A run's held-out errors as one curve, from the folds, from validation data, or from both."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from keras_dbc.stopping.curves import FOLDS, START, VALIDATION, HeldOutError, MetricHistory

REACH = 2  # epochs on either side, over which the folds' error is averaged


class _Source(NamedTuple):
    name: str
    errors: dict[int, HeldOutError]
    share: float


class HeldOutCurve:
    """Each source counts by its number of rows.

    Attributes:
        epochs: Those that have an error, which is NaN if it could not be measured.
    """

    def __init__(self, sources: dict[str, dict[int, HeldOutError]], start: int | None) -> None:
        sizes = {name: max(each.n_rows for each in sources[name].values()) for name in sources}
        total = max(1, sum(sizes.values()))
        self._sources = [_Source(name, sources[name], sizes[name] / total) for name in sources]
        self._untrained = START, start
        self.epochs = sorted(self._sources[0].errors)
        self.is_loss = any(error.is_loss for error in self._sources[0].errors.values())
        self.names = list(sources)
        self.n_rows = total

    def _error(self, source: _Source, epoch: int) -> HeldOutError:
        """Validation data does not see the starting weights, so its first epoch stands in."""
        return source.errors.get(epoch) or source.errors[min(source.errors)]

    def value(self, epoch: int) -> float:
        """As it is logged."""
        return sum(source.share * self._error(source, epoch).value for source in self._sources)

    def smoothed(self, epoch: int) -> float:
        """Folds are other models than the user's, so their ups and downs say nothing of it."""
        total = 0.0
        for source in self._sources:
            window = self._window(epoch) if source.name == FOLDS else [epoch]
            total += source.share * fmean(self._error(source, at).value for at in window)
        return total

    def _window(self, epoch: int) -> list[int]:
        """Centred, so that the lowest value does not lag. Starting weights are no part of it."""
        errors = self._sources[0].errors
        window = [epoch]
        for distance in range(1, REACH + 1):
            pair = epoch - distance, epoch + distance
            if any(at not in errors or at in self._untrained for at in (epoch, *pair)):
                break
            window += pair
        return window

    @property
    def provisional(self) -> frozenset[int]:
        """The epochs whose smoothed values later ones may yet change."""
        latest = [epoch for epoch in self.epochs if epoch > self.epochs[-1] - REACH]
        return frozenset(latest if FOLDS in self.names else ())

    def skill(self, epoch: int) -> float:
        """NaN if it is not known."""
        skills = [math.sqrt(each.share) * self._error(each, epoch).skill for each in self._sources]
        known = [skill for skill in skills if not math.isnan(skill)]
        return sum(known) if known else math.nan

    def standard_error(self, epoch: int, other: int | None = None) -> float:
        """Of an epoch's value, or of its difference from another's on the same rows."""
        variance = 0.0
        for source in self._sources:
            blocks = np.array(self._error(source, epoch).blocks)
            paired = () if other is None else self._error(source, other).blocks
            if len(paired) == len(blocks):
                blocks = blocks - paired
            if len(blocks) > 1:
                variance += source.share**2 * blocks.var(ddof=1) / len(blocks)
        return math.sqrt(variance)


def held_out_curve(history: MetricHistory, with_folds: bool = True) -> HeldOutCurve | None:
    """Folds that have ended count for nothing, unless there is no other signal at all."""
    folds = _comparable(history, FOLDS) if with_folds else {}
    validation = _comparable(history, VALIDATION)
    if not any(math.isfinite(error.value) for error in validation.values()):
        validation = {}
    have_ended = not all(math.isfinite(error.value) for error in folds.values())
    if have_ended and (validation or history.basis.has_risk):
        folds = {}
    trained = folds.keys() - {START, history.start}
    if folds and not (trained and trained <= validation.keys()):
        validation = {}  # It is there in some epochs only.
    sources = {
        name: errors for name, errors in ((FOLDS, folds), (VALIDATION, validation)) if errors
    }
    return HeldOutCurve(sources, history.start) if sources else None


def _comparable(history: MetricHistory, source: str) -> dict[int, HeldOutError]:
    """An earlier fit of the same run may have held out other rows."""
    errors = history.held_out.get(source, {})
    latest = errors[max(errors)].rows if errors else ""
    return {epoch: error for epoch, error in errors.items() if error.rows == latest}
