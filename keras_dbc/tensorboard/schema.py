"""The stored format, which docs/tensorboard.md describes. Raise the version when it changes.

Older formats lack fields that are `NotRequired` here. Only format 3 has runs without sets.
"""

from typing import NotRequired, TypedDict

FORMAT_VERSION = 3
PLUGIN_NAME = "dbc"

# Curves are ordinary scalars, named as keras.callbacks.TensorBoard names them.
CURVE_PREFIX = "epoch_"
HISTOGRAM_TAG = "dbc_scores"
TRAINING_RUN, VALIDATION_RUN = "train", "validation"

# JSON records. TensorBoard keeps as few as 10 steps of a plugin's tag, so each epoch has its own.
RUN_TAG = "dbc/run"
VERDICT_TAG = "dbc/kept"
DETAIL_PREFIX = "dbc/epoch/"


class Images(TypedDict):
    shape: list[int]  # height, width and channels of each
    pixels: str  # uint8 values of them all, in base64


class RunRecord(TypedDict):
    """What stays the same for a fit. It is written again if the fixed part changes."""

    data: str  # a fingerprint of the rows
    sets: str | None  # and of the local sets, if there are any
    layers: list[str]  # whose outputs are the boundary's space
    n_neighbors: int
    n_classes: int
    class_names: list[str] | None
    anchor_classes: list[int]
    neighbor_classes: list[int]
    warning: str | None  # why risk cannot see overfitting
    learned_error: float
    images: Images | None  # both ends of the first sets' bend segments
    sketch: NotRequired[list[str]]  # the smallest hashes of the rows
    stand_ins: NotRequired[list[str]]
    risk_formula: NotRequired[int]
    risk_id: NotRequired[str]  # risks compare only where this is equal
    clear_rise: NotRequired[float]


class Plane(TypedDict):
    """A grid of predictions around an anchor and two rows of another class."""

    classes: list[list[int]]
    margins: list[list[int]]  # over the runner-up, up to MARGIN_SCALE
    at_rows: NotRequired[list[int]]  # the classes predicted at the three rows
    set: NotRequired[int]  # in an epoch's own picture, the local set that the rows are from
    crossings: NotRequired[list[float | None]]  # and its bend segments' crossings


MARGIN_SCALE = 999


class Confusion(TypedDict):
    pair: list[int]
    rate: float
    plane: Plane | None


class Suspect(TypedDict):
    row: int | None  # None in a stream, whose order may change
    given: int
    suggested: int
    score: float
    text: str | None
    image: Images | None


class EpochRecord(TypedDict):
    scores: list[float | None]
    image_crossings: list[float | None]
    plane: Plane | None
    confusions: NotRequired[list[Confusion]]
    suspects: NotRequired[list[Suspect]]


class VerdictRecord(TypedDict):
    """The latest. Before format 3 it held the stopper's choice alone, or no epoch without one."""

    epoch: int | None  # to keep
    monitor: NotRequired[str | None]  # the stopper's
    status: NotRequired[str | None]  # None until an epoch is measured
    sentence: NotRequired[str]
