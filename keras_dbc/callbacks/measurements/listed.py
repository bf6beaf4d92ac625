"""What an unnamed `DBCCallback` measures, in that order. A named one measures only the boundary."""

import pkgutil

from keras_dbc.callbacks.measurements.base import Measurement

_NAMES = (
    "folds:FoldsMeasurement",
    "validation:ValidationMeasurement",
    "risk:RiskMeasurement",
    "held_out:HeldOutMeasurement",
    "boundary:BoundaryMeasurement",
)

MEASUREMENTS: list[type[Measurement]] = [
    pkgutil.resolve_name(f"keras_dbc.callbacks.measurements.{name}") for name in _NAMES
]

FIXED_KEYS = [key for kind in MEASUREMENTS for key in kind.keys]
"""The folds' keys are not among them, as they depend on the model's metrics."""
