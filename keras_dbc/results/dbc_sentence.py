"""What a run's curves of DBC and bend say, in words."""

import itertools
import math
from typing import NamedTuple

from keras_dbc.stopping.curves import (
    BEND,
    BEND_STDERR,
    DBC,
    DBC_FLAT,
    DBC_STDERR,
    ROWS_CHANGED,
    MetricHistory,
)

CHANGING_ROWS = (
    "The stream gave other samples in its second epoch. If it mixes or augments them, DBC is that "
    "of the altered samples. To measure plain ones, pass them: DBCCallback(x, y)."
)
_STANDARD_ERRORS = 2
_LEAST_CHANGE = 0.001  # The search's own error can move a mean by this much.


class _Change(NamedTuple):
    first: float
    last: float
    noise: float

    @property
    def is_clear(self) -> bool:
        return abs(self.last - self.first) > self.noise

    def described(self, name: str) -> str:
        values = f"{self.first:.3f} to {self.last:.3f}"
        if not self.is_clear:
            return f"{name} stayed within its noise ({values})"
        verb = "rose" if self.last > self.first else "fell"
        return f"{name} {verb} by more than its noise ({values})"


def dbc_sentence(history: MetricHistory) -> str:
    """Whether they changed, and what that means. It is empty if DBC never had a value."""
    values = history.values(DBC)
    epochs = sorted(itertools.compress(values, map(math.isfinite, values.values())))
    if not epochs:
        return ""
    parts = [_on_changes(history, epochs[0], epochs[-1]), _on_gaps(history)]
    if history.values(ROWS_CHANGED):
        parts.append(CHANGING_ROWS)
    return " ".join(filter(None, parts))


def _change(
    history: MetricHistory, key: str, stderr_key: str, first: int, last: int
) -> _Change | None:
    values = [history.values(key).get(epoch, math.nan) for epoch in (first, last)]
    stderrs = [history.values(stderr_key).get(epoch, math.nan) for epoch in (first, last)]
    if first == last or not all(map(math.isfinite, values + stderrs)):
        return None
    noise = max(_STANDARD_ERRORS * math.hypot(*stderrs), _LEAST_CHANGE)
    return _Change(values[0], values[1], noise)


def _on_changes(history: MetricHistory, first: int, last: int) -> str:
    dbc = _change(history, DBC, DBC_STDERR, first, last)
    if dbc is None:
        return ""
    bend = _change(history, BEND, BEND_STDERR, first, last)
    flat = _change(history, DBC_FLAT, DBC_STDERR, first, last)
    changes = dbc.described("DBC") + (f", and {bend.described('bend')}" if bend else "")
    sentences = [f"From epoch {first + 1} to {last + 1}, {changes}."]
    if bend and bend.is_clear:
        degree = "more" if bend.last > bend.first else "less"
        sentences.append(f"So the boundary has become {degree} curved.")
    if dbc.is_clear and flat:
        over_flat = _Change(dbc.first - flat.first, dbc.last - flat.last, dbc.noise)
        if flat.is_clear and not over_flat.is_clear:
            sentences.append(
                "The flat reference moved with DBC, so DBC's own change comes from where the "
                "boundary passes between the samples."
            )
    sentences.append("That describes its shape, and not whether the model got better or worse.")
    return " ".join(sentences)


def _on_gaps(history: MetricHistory) -> str:
    if not history.without_dbc:
        return ""
    n_measured = len(history.values(DBC_FLAT))
    n_epochs = len(history.values(DBC))
    return f"DBC is costly for this model, so it was measured in {n_measured} of {n_epochs} epochs."
