"""Reads a linear function's plane from its values, which are only as exact as float32."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from keras_dbc.utils.budget import in_steps

Margin = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""For (n, d) points: the values, NaN where they have saturated, and their rounding errors."""

# Steps are in units of each feature's spread. Long ones lose least to rounding, and short ones are
# for outputs that saturate.
_STEPS = 2.0 ** np.arange(20, -21, -2)
_POINTS_PER_STEP = 16
# A value may be off the plane by this share of the size of its terms.
_TOLERANCE = 1e-4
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
    centre = np.zeros(d)
    unit = np.ones(d)
    if rows is not None:
        centre = _centre_of(margin, rows)
        unit = np.median(np.abs(rows - centre), axis=0)
        unit = np.where(unit > 0, unit, np.maximum(np.abs(centre), 1))
    at_centre = _value_at(margin, centre)
    weights = _slopes(margin, centre, unit)
    if not np.isfinite([at_centre, *weights]).all():
        raise ValueError(
            "The model's output is saturated or NaN, so its hyperplane cannot be read. End the "
            "model in logits, or in a sigmoid or softmax layer, and pass its data as `x`."
        )
    for points in _test_points(centre, unit, rows, rng):
        values, output_rounding = margin(points)
        term_sizes = np.abs(points - centre) @ np.abs(weights) + abs(at_centre)
        input_rounding = _FLOAT32_ROUNDING * np.abs(points) @ np.abs(weights)
        tolerance = _TOLERANCE * term_sizes + output_rounding + input_rounding
        residuals = values - (points - centre) @ weights - at_centre
        if (np.abs(residuals) > tolerance).any():
            raise not_linear("its logits depart from the plane through their values on the axes")
    if not weights.any():
        raise ValueError("The two classes have equal weights, so no boundary lies between them.")
    return weights, float(at_centre - centre @ weights)


def _rounded_to_float32(points: np.ndarray) -> np.ndarray:
    """The points that the model really gets."""
    return points.astype(np.float32).astype(float)


def _value_at(margin: Margin, point: np.ndarray) -> float:
    values, _ = margin(point[None])
    return float(values[0])


def _centre_of(margin: Margin, rows: np.ndarray) -> np.ndarray:
    """The rows' median or, if the output is saturated there, the row nearest to the boundary."""
    median = _rounded_to_float32(np.median(rows, axis=0))
    if not np.isnan(_value_at(margin, median)):
        return median
    values, _ = margin(rows)
    nearest = np.nan_to_num(np.abs(values), nan=np.inf).argmin()
    return _rounded_to_float32(rows[nearest])


def _test_points(
    centre: np.ndarray, unit: np.ndarray, rows: np.ndarray | None, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Batches of random points around the centre, one at each scale, and then the rows."""
    for step in _STEPS:
        offsets = step * unit * rng.normal(size=(_POINTS_PER_STEP, len(centre)))
        yield _rounded_to_float32(centre + offsets)
    if rows is not None:
        yield _rounded_to_float32(rows)


def _slopes(margin: Margin, centre: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The slope along each axis, over the longest step at which the output does not saturate."""
    d = len(centre)
    weights = np.full(d, np.nan)

    def slopes(step: float, features: np.ndarray, part: slice) -> np.ndarray:
        offsets = np.where(features[part, None] == np.arange(d), step * unit, 0.0)
        high = _rounded_to_float32(centre + offsets)
        low = _rounded_to_float32(centre - offsets)
        at_high, _ = margin(high)
        at_low, _ = margin(low)
        distances = (high - low).sum(axis=1)
        return (at_high - at_low) / np.where(distances != 0, distances, np.nan)

    for step in _STEPS:
        unknown = np.flatnonzero(np.isnan(weights))
        if len(unknown):
            parts = in_steps(functools.partial(slopes, step, unknown), len(unknown), d)
            weights[unknown] = np.concatenate(list(parts))
    return weights
