"""Runs that releases 1 and 2 stored keep the verdicts that they were given."""

import math
from statistics import median

from keras_dbc.stopping.history import Basis, Point

FIRST_CLEAR_RISE = 0.025  # which release 1 does not record


def earlier_basis(
    points: dict[int, Point], learned_error: float, clear_rise: float, can_tell: bool
) -> Basis:
    """Their rule knew no ties, and added a bonus to a rise once disputed labels had been fitted."""
    known = [points[epoch] for epoch in sorted(points) if math.isfinite(points[epoch].risk)]
    learned = [point for point in reversed(known) if point.error <= learned_error]
    bonus = 0.0
    if learned:
        lowest = min(learned, key=lambda point: point.risk)
        bonus = 0.3 * max(0, lowest.disputed - median(point.disputed for point in known[-3:]))
    clear, sure = (max(0.005, clear_rise + beyond - bonus) for beyond in (0, 0.015))
    return Basis("", None, learned_error, clear, can_tell, sure, tie=0)
