"""The stored format, which docs/tensorboard.md describes. Raise the version when it changes.

Older formats lack fields that are `NotRequired` here. Formats 1 and 2 have no run without sets.
"""

import math
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

FORMAT_VERSION = 5
PLUGIN_NAME = "dbc"

# Curves are ordinary scalars, named as keras.callbacks.TensorBoard names them.
CURVE_PREFIX = "epoch_"
BOUNDARY_CURVES = "dbc", "dbc_stderr", "dbc_valid", "dbc_bend", "dbc_flat"
HISTOGRAM_TAG = "dbc_scores"
TRAINING_RUN = "train"
VALIDATION_RUN = "validation"
FOLDS_RUN = "cross_validation"
RUNS_BY_PREFIX = {"val_": VALIDATION_RUN, "cv_": FOLDS_RUN}

# JSON records. TensorBoard keeps as few as 10 steps of a plugin's tag, so each epoch has its own.
RUN_TAG = "dbc/run"
VERDICT_TAG = "dbc/kept"
DETAIL_PREFIX = "dbc/epoch/"


def run_and_name(key: str) -> tuple[str, str]:
    """Where a logged key is written, so that TensorBoard draws a metric's curves together."""
    for prefix, run in RUNS_BY_PREFIX.items():
        if key.startswith(prefix):
            return run, key.removeprefix(prefix)
    return TRAINING_RUN, key


def nan_since(curve: Mapping[int, float | None]) -> int | None:
    """The epoch from which a curve has had no finite value, or None if its latest is finite."""
    first = None
    for epoch in sorted(curve, reverse=True):
        value = curve[epoch]
        if value is not None and math.isfinite(value):
            break
        first = epoch
    return first


class Images(TypedDict):
    shape: list[int]  # height, width and channels of each
    pixels: str  # uint8 values of them all, in base64


class RunRecord(TypedDict):
    """What stays the same for a fit. It is written again if the fixed part changes."""

    task: NotRequired[str]  # the name of its class in `tasks`. Before format 4, classes or tags.
    data: str  # a fingerprint of the rows
    sets: str | None  # and of the local sets, if there are any
    layers: list[str]  # whose outputs are the boundary's space
    n_classes: int
    class_names: list[str] | None
    anchor_classes: list[int]
    neighbor_classes: list[int]
    warning: str | None  # why risk cannot see overfitting
    images: Images | None  # with log_rows, both ends of the first sets' bend segments
    sketch: NotRequired[list[str]]  # the rows' smallest hashes. Since format 5, with log_rows.
    stand_ins: NotRequired[list[str]]
    risk_formula: NotRequired[int]
    risk_id: NotRequired[str]  # risks compare only where this is equal
    inputs: NotRequired[str]  # as `data` and `sketch`, of the rows without their labels
    input_sketch: NotRequired[list[str]]
    fixed_weights: NotRequired[int]  # a checksum of those that the stand-ins depend on
    why_no_boundary: NotRequired[
        str
    ]  # in words that can follow "because", unless it was turned off


class Plane(TypedDict):
    """A grid of predictions around three training rows."""

    classes: list[list[int]]
    margins: list[list[int]]  # over the runner-up, up to MARGIN_SCALE
    at_rows: NotRequired[list[int]]  # the classes predicted at the three rows
    labels: NotRequired[list[int]]  # and those given. Before format 4, the last two had the same.
    set: NotRequired[int]  # in an epoch's own picture, the local set that the rows are from
    crossings: NotRequired[list[float | None]]  # and its bend segments' crossings
    pair: NotRequired[list[int]]  # or else the classes that it lies between


MARGIN_SCALE = 999


class Confusion(TypedDict):
    pair: list[int]
    rate: float
    plane: Plane | None
    unpredicted: NotRequired[int | None]  # the class that it lacks a row for, if it has no plane


class ComplexPair(TypedDict):
    pair: list[int]
    mean: float  # of the valid sets' scores
    n_sets: int
    plane: Plane | None


class Suspect(TypedDict):
    row: int | None  # None in a stream, whose order may change
    given: float | None  # a class or a number. Since format 5, only with log_rows.
    suggested: float | None  # likewise, as it would give the label away
    position: NotRequired[list[int]]  # in the row, where it has several labels or numbers
    score: float
    text: str | None  # this and the image only with log_rows
    image: Images | None
    file: NotRequired[str]  # likewise, if a stream lists its files


class Diagnostics(TypedDict, total=False):
    """What only some epochs have since format 3."""

    plane: Plane | None
    confusions: list[Confusion]
    complex_pairs: list[ComplexPair]  # since format 5, those that have a picture
    suspects: list[Suspect]  # before format 3, the worst 8 of all that the model gets wrong
    n_measured: int  # the rows that those are among
    are_confusions_held_out: bool  # or else they are of stand-ins, as all were before format 5
    source: str  # of the suspects: "folds" or "validation"
    n_wrong: int  # by held-out rows, in the record of the kept epoch once the fit has ended
    n_wrong_range: list[int]
    no_suspects: str | None  # why the model cannot tell
    drawn_at: int | None  # the epoch whose weights made the pictures, if any were asked for


NO_SCORE = 1e30  # is stored for an error that is NaN


class BootstrapRecord(TypedDict):
    """`stopping.ranking.Bootstrap` describes the fields."""

    error: float
    deviations: list[float]


class StandInsRecord(TypedDict):
    """A run's errors on the stand-ins, by which format 3 ranked runs."""

    error: float
    parts: list[float]
    shares: list[float]
    answers: str  # the low byte of each, compressed by zlib, in base64
    least_lead: float


class EpochRecord(Diagnostics):
    scores: list[float | None]
    image_crossings: list[float | None]
    exhibits_at: NotRequired[int]  # the latest epoch up to this one that has diagnostics
    standing: NotRequired[StandInsRecord | None]  # in format 3, in an epoch that may be kept


class MetricRecord(TypedDict):
    value: float | None  # on new rows
    interval: list[float | None]  # 90%
    baseline: float | None  # what a constant prediction gets
    validation_interval: NotRequired[list[float | None]]  # if the others are the folds'


class AssessmentRecord(TypedDict):
    sentence: str
    source: NotRequired[str | None]  # "folds" or "validation". In format 4, always the first.
    accuracy: float | None
    interval: list[float | None]
    training_accuracy: float | None
    referee_accuracy: NotRequired[float | None]  # in format 3
    metrics: NotRequired[dict[str, MetricRecord]]  # by Keras's key. Empty with no source.
    calibration: NotRequired[Mapping[str, Any] | None]  # `Assessment.calibration`, since format 5


class KerasStopper(TypedDict):
    """What a `keras.callbacks.EarlyStopping` did."""

    monitor: str
    has_stopped: bool
    has_restored: bool  # and no later stopper has restored other weights


class Outcome(TypedDict):
    """The epoch whose weights the model ends with or, until the fit has ended, the best so far."""

    epoch: int
    logs: dict[str, float | None]
    estimates: dict[str, float | None]  # for new rows, by Keras's key, once the fit has ended


class VerdictRecord(TypedDict):
    """The latest. Before format 3 it held the stopper's choice alone, or no epoch without one."""

    epoch: int | None  # to keep, or -1 for the weights that the fit began with
    monitor: NotRequired[str | None]  # the stopper's
    status: NotRequired[str | None]  # None until an epoch is measured
    sentence: NotRequired[str]
    dbc_sentence: NotRequired[str | None]  # the report's, since format 5
    kept_boundary: NotRequired[dict[str, float | None]]  # at `epoch`, once the fit has ended
    is_error_a_loss: NotRequired[bool]  # whether `held_out_error` is in the loss's units
    has_diverged: NotRequired[bool]  # in the last measured epoch
    has_ended: NotRequired[bool]
    last_epoch: NotRequired[int | None]  # once it has
    restores: NotRequired[bool]  # whether the model is to end with the weights of `epoch`
    nan_loss_since: NotRequired[int | None]  # if the latest loss is NaN or infinite
    outcome: NotRequired[Outcome]
    keras_stopper: NotRequired[KerasStopper | None]  # once the fit has ended
    has_validation: NotRequired[bool]
    why_no_folds: NotRequired[str | None]  # in words that can follow "because"
    assessment: NotRequired[AssessmentRecord | None]  # since format 4, once the fit has ended
    standings: NotRequired[dict[str, BootstrapRecord]]  # of the outcome, likewise, with a source
    standings_basis: NotRequired[str]  # standings compare only where this is equal
