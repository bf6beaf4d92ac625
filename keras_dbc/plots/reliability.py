"""How often a classifier is right, against how sure it is."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from keras_dbc.held_out.calibration import Calibration
from keras_dbc.results.assessment import Assessment
from keras_dbc.results.report import Report
from keras_dbc.utils.figures import axes, legend

_LEAST_AREA = 10
_AREA_OF_ALL = 400


def reliability(result: Report | Assessment, *, ax: Axes | None = None) -> Axes:
    """Held-out accuracy in each tenth of confidence, before and after `predictor`'s calibration.

    Points under the diagonal are overconfident. A point's area shows its share of the labels, and
    a tenth with fewer than 10 labels has none. The calibration was fitted to the same rows.
    """
    calibration = _calibration_in(result)
    curves = {"as trained": calibration["before"], "calibrated": calibration["after"]}
    ax = axes(ax, (5.0, 4.8))
    lowest = min((*calibration["before"]["confidence"], *calibration["after"]["confidence"], 0.5))
    (diagonal,) = ax.plot([lowest, 1], [lowest, 1], "--", color="0.5")
    entries: list[tuple[Artist, str]] = [(diagonal, "as sure as right")]
    for name, curve in curves.items():
        (line,) = ax.plot(curve["confidence"], curve["accuracy"])
        areas = _LEAST_AREA + _AREA_OF_ALL * np.array(curve["share"])
        ax.scatter(curve["confidence"], curve["accuracy"], areas, color=line.get_color())
        entries.append((line, name))
    ax.set(xlabel="probability of the predicted class", ylabel="share that is right")
    ax.grid(alpha=0.25)
    legend(ax, entries)
    return ax


def _calibration_in(result: object) -> Calibration:
    if not isinstance(result, Report | Assessment):
        raise ValueError(f"Expected a Report or an Assessment. Received a {type(result).__name__}.")
    assessment = result.assessment if isinstance(result, Report) else result
    if assessment is None or assessment.calibration is None:
        raise ValueError(
            "There are no held-out probabilities to plot. Fit a classifier with folds or "
            "validation data. If it has several outputs, name one with `output=`."
        )
    return assessment.calibration
