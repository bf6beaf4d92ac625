"""Reads a linear function's plane from its values, which are only as exact as float32."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from keras_dbc.utils.budget import in_steps

Margin = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""For (n, d) points: the values, NaN where they have saturated, and their rounding errors."""

# In units of each feature's spread. Long steps lose least to rounding. Short ones are for
# outputs that saturate.
_STEPS = 2.0 ** np.arange(20, -21, -2)
_POINTS_PER_STEP = 16
_TOLERANCE = 1e-4  # as a share of the size of the terms
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def not_linear(reason: str) -> ValueError:
    return ValueError(
        f"The model is not linear: {reason}. So no single hyperplane is its boundary. Pass a model "
        "with no activation before its final sigmoid or softmax, or use boundary_points."
    )


def fit_plane(
    margin: Margin, d: int, rows: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The weights and bias: read along the axes, then checked at `rows` and at many scales.

    Without rows, the axes cross at zero. With them, they cross where the data lie.
    """
    centre, unit = np.zeros(d), np.ones(d)
    if rows is not None:
        centre = _as_fed(np.median(rows, axis=0))
        if np.isnan(margin(centre[None])[0][0]):  # saturated, so start nearer the boundary
            centre = _as_fed(rows[np.nan_to_num(np.abs(margin(rows)[0]), nan=np.inf).argmin()])
        unit = np.median(np.abs(rows - centre), axis=0)
        unit = np.where(unit > 0, unit, np.maximum(np.abs(centre), 1))
    at_centre, weights = float(margin(centre[None])[0][0]), _slopes(margin, centre, unit)
    if not np.isfinite([at_centre, *weights]).all():
        raise ValueError(
            "The model's output is saturated or NaN, so its hyperplane cannot be read. End the "
            "model in logits, or in a sigmoid or softmax layer, and pass its data as `x`."
        )
    around = (centre + step * unit * rng.normal(size=(_POINTS_PER_STEP, d)) for step in _STEPS)
    for points in map(_as_fed, itertools.chain(around, [] if rows is None else [rows])):
        values, noise = margin(points)
        size = np.abs(points - centre) @ np.abs(weights) + abs(at_centre)
        tolerance = _TOLERANCE * size + noise + _FLOAT32_ROUNDING * np.abs(points) @ np.abs(weights)
        if (np.abs(values - (points - centre) @ weights - at_centre) > tolerance).any():
            raise not_linear("its logits depart from the plane through their values on the axes")
    if not weights.any():
        raise ValueError("The two classes have equal weights, so no boundary lies between them.")
    return weights, float(at_centre - centre @ weights)


def _as_fed(points: np.ndarray) -> np.ndarray:
    return points.astype(np.float32).astype(float)


def _slopes(margin: Margin, centre: np.ndarray, unit: np.ndarray) -> np.ndarray:
    d = len(centre)
    weights = np.full(d, np.nan)

    def slopes(step: float, features: np.ndarray, part: slice) -> np.ndarray:
        axes = step * unit * (features[part, None] == np.arange(d))
        high, low = _as_fed(centre + axes), _as_fed(centre - axes)
        run = (high - low).sum(axis=1)
        return (margin(high)[0] - margin(low)[0]) / np.where(run, run, np.nan)

    for step in _STEPS:
        if len(unknown := np.flatnonzero(np.isnan(weights))):
            parts = in_steps(functools.partial(slopes, step, unknown), len(unknown), d)
            weights[unknown] = np.concatenate(list(parts))
    return weights
