"""Every size that depends on memory or on a model's cost, and the one loop over chunks."""

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from keras_dbc.utils.errors import is_out_of_memory
from keras_dbc.utils.failures import tolerating
from keras_dbc.utils.sorting import distinct_values

_T = TypeVar("_T")

# Shares of an epoch's arithmetic. The boundary has first call, and risk gets what that leaves.
_BOUNDARY_SHARE = 0.02
_MOST_BOUNDARY_SHARE = 0.05  # It may take this much in order to have a value in every epoch.
_RISK_SHARE = 0.035
_RISK_SHARE_BESIDE_ROWS = 0.01  # With held-out rows it is the lesser part of the signal.
_SUSPECTS_SHARE = 0.02  # This one is of the whole fit.

_FEWEST_STAND_INS = 384  # The stopping benchmark set this.
_SEGMENT_PASSES = 3.3  # Each segment of a local set has an end and about two search steps.
_FEWEST_SETS = 32  # A mean needs half of them to be valid.
_STEADY_SETS = 256  # With this many, two seeds draw much the same curve.
_AMPLE_SETS = 512  # A mean gains little from more.
_MOST_CLASS_PAIRS = 2048
_LONGEST_GAP = 8  # The boundary is part of at least one in this many measurements.

# Work is counted in multiply-adds, and other costs are converted to them.
_WORK_PER_VALUE = 8  # Each activation waits for memory.
_WORK_PER_WEIGHT = 20  # The optimizer updates each weight.
_WORK_PER_VARIABLE = 300_000  # Each variable's operations take time to start.
_WORK_PER_FIT_STEP = 15_000_000  # Keras spends this in Python, and folds do not.
_WORK_PER_JUDGED = 40_000  # The model of wrong labels is fitted to each probability.
_WORK_PER_MINUTE = 10**12  # Two cores do about this much.
_WORK_PER_EAGER_VARIABLE = 4_000_000  # An eager step spends this in Python, besides Keras's own.
_WORK_PER_REPLAYED_VARIABLE = 1_500_000
_WORK_PER_COMPILED_VARIABLE = 10**9
_CHEAP_FITS = 1.5


class Cost(NamedTuple):
    """A model's cost in multiply-adds. They are counted, not timed, so a seed fixes every result.

    Attributes:
        epoch: The work of training for one epoch.
        row: The work of measuring one row.
        values: The number of that row's activations, which take a small model longer than its
            arithmetic does.
    """

    epoch: int
    row: int
    values: int = 0


class Pace(enum.Enum):
    """How the folds' steps run."""

    LOOP = enum.auto()  # All of them run in one program.
    REPLAYED = enum.auto()  # Python starts each operation, but skips Keras.
    COMPILED_BY_SHAPE = enum.auto()  # Each shape of batch has a program.
    EAGER = enum.auto()


class TrainingPlan(NamedTuple):
    """A fit's size. `n_steps` are those of an epoch, and `n_shapes` those of its folds' batches."""

    n_rows: int
    n_steps: int
    n_epochs: int
    n_shapes: int = 1


class TrainingCost(NamedTuple):
    """The cost of the part of a model that folds copy. Work is in multiply-adds.

    Attributes:
        values_per_row: The number of one row's activations.
        fixed_work_per_row: The work of the frozen layers before it, which only `fit` runs.
        bytes_per_row: The size of one row of its inputs, as they lie on the device.
    """

    work_per_row: int
    values_per_row: int
    fixed_work_per_row: int
    n_weights: int
    n_variables: int
    bytes_per_row: int

    def of_epoch(self, n_rows: float, n_steps: int) -> float:
        """An epoch's work, with the optimizer's and the overhead of starting each operation."""
        per_row = 3 * (self.work_per_row + _WORK_PER_VALUE * self.values_per_row)
        per_step = _WORK_PER_WEIGHT * self.n_weights + _WORK_PER_VARIABLE * self.n_variables
        return n_rows * per_row + n_steps * per_step


class SetPlan(NamedTuple):
    """How many local sets to score, and in one of how many measurements."""

    n_sets: int
    every: int = 1


@dataclass(frozen=True)
class Budget:
    """Allowances of memory, and the sizes that follow from them. A value takes 4 or 8 bytes.

    Attributes:
        cache: Bytes for a step of work that should stay in the CPU's cache.
        step: Bytes for any other step. The C library gives a larger array fresh pages, which is
            slow.
        sample: Bytes for the rows that are taken to represent the data.
        table: Bytes for the points that are kept between epochs.
        resident: Bytes for the points that stay on an accelerator, too few for training to miss.
        limit: Bytes for whatever cannot be cut into steps.
        predictions: Bytes for the held-out predictions that are kept of one epoch.
        fold_rows: Bytes for the rows that folds train on, if the user asks for folds.
        most_rows: The most rows in a sample. It has a quarter of them where each is costly.
        referee_rows: The rows that the referee is fitted to. Its time grows with their cube.
        opinion_rows: The same, where the referee is asked only once, and about each row.
        referee_width: The most features that the referee sees. Wider rows are projected.
        free_work: Multiply-adds that are not worth saving: some 20 ms on two cores.
    """

    cache: int = 2**20
    step: int = 2**25
    sample: int = 2**28
    table: int = 640 * 2**20
    resident: int = 2**26
    limit: int = 2**30
    predictions: int = 2**26
    fold_rows: int = 2**32
    most_rows: int = 65_536
    referee_rows: int = 2400
    opinion_rows: int = 4096
    referee_width: int = 1024
    free_work: int = 2**30

    def pool_rows(self, row_bytes: int) -> int:
        """The rows to keep of a stream."""
        return max(4, min(self.most_rows, self.limit // max(1, row_bytes)))

    def class_rows(self, n_rows: int) -> int:
        """The rows that each class needs in a sample of this size, so that they have neighbours."""
        return int(np.clip(n_rows // 4, 2, 16))

    def feature_rows(self, row_bytes: int, has_backbone: bool) -> int:
        """The rows to run through a model's fixed part."""
        most_rows = self.most_rows // 4 if has_backbone else self.most_rows
        return min(max(256, self.sample // row_bytes), most_rows)

    def telling_rows(self, n_features: int) -> int:
        """The most rows that are held at once to tell what the features are like."""
        return max(32, self.step // (2 * n_features))

    def batch_rows(self, n_features: int, has_backbone: bool) -> int:
        """The batch size for a model's fixed part."""
        if has_backbone:
            return 32  # This is the default of `fit`, so it should fit in memory.
        return int(np.clip(self.step // 32 // n_features, 16, 4096))

    def device_batch_rows(self, n_features: int) -> int:
        """A backbone's batch size on an accelerator. Its widest layers far exceed its input."""
        return int(np.clip(self.limit // (32 * n_features), 32, 256))

    def neighbor_rows(self, dense_features: int) -> int:
        """The rows among which a stand-in's neighbours are sought."""
        return min(self.most_rows // 4, self.limit // (8 * dense_features))

    def groups_per_table(self, groups: np.ndarray, row_bytes: int, is_sparse: bool) -> int:
        """All the groups of rows, or so few that three tables fit: used, placed and being read."""
        allowance = self.table
        if is_sparse:
            allowance //= 8  # Such rows take far more room in a table than in the data.
        elif groups.shape[1] == 1:
            allowance //= 4  # Single rows share no work, so small blocks lose nothing.
        if len(distinct_values(groups)) * row_bytes <= allowance:
            return len(groups)
        block_bytes = min(0.3 * allowance, self.step) if groups.shape[1] == 1 else 0.3 * allowance
        return int(block_bytes) // (row_bytes * groups.shape[1])

    def call_rows(self, activations: int, point_size: int | None) -> int:
        """The rows worth one call. Without a `point_size`, each call is padded to that many."""
        if point_size is None:
            # Padding is wasted work, so take only what costs less than the call itself.
            return min(self.step // (16 * activations), 1024)
        return min(self.step // (4 * point_size), 8192)

    def device_call_rows(self, n_rows: int) -> int:
        """An accelerator takes a pass in a call or two, if their activations fit."""
        return min(n_rows, 8192)

    def slots(self, n_segments: int) -> int:
        """Segments to search at once. With under 8 each, many would idle while the last finish."""
        return int(np.clip(n_segments // 8, 256, 8192))

    def queue(self, n_slots: int, n_classes: int) -> int:
        """Segments in one search on a device, which cannot be interrupted or report progress."""
        return min(128 * n_slots, 2**17, self.step // (8 * n_classes))

    def host_queue(self, n_classes: int) -> int:
        """Segments in one search by NumPy, which holds about a dozen arrays of their margins."""
        return max(1, self.step // (48 * n_classes))

    def local_sets(self, cost: Cost, n_class_pairs: int, n_neighbors: int) -> SetPlan:
        """The plan for `n_pairs="auto"`.

        A costly model gets fewer sets, and is measured less often only if the fewest cost too much.
        """
        passes = _SEGMENT_PASSES * (n_neighbors + 1)
        work_per_set = passes * cost.row
        hidden_by_epoch = _BOUNDARY_SHARE * cost.epoch / work_per_set
        free = 2 * self.free_work / (work_per_set + passes * 32 * cost.values)
        affordable = max(hidden_by_epoch, free)
        wanted = max(
            _STEADY_SETS, min(n_class_pairs, _MOST_CLASS_PAIRS), min(hidden_by_epoch, _AMPLE_SETS)
        )
        n_sets = int(max(_FEWEST_SETS, min(wanted, affordable)))
        most = affordable * _MOST_BOUNDARY_SHARE / _BOUNDARY_SHARE
        return SetPlan(n_sets, min(_LONGEST_GAP, math.ceil(n_sets / most)))

    def folds_fit(self, n_weights: int, n_folds: int) -> bool:
        """Whether their weights do, each with an optimizer's two slots."""
        return 3 * 4 * n_weights * n_folds <= self.sample

    def folds_are_cheap(
        self, cost: TrainingCost, n_folds: int, plan: TrainingPlan, pace: Pace = Pace.LOOP
    ) -> bool:
        """Whether folds add at most about a fit and a half, or about a minute on two cores."""
        n_rows, n_steps, n_epochs, n_shapes = plan
        if n_rows * cost.bytes_per_row > self.sample or not self.folds_fit(cost.n_weights, n_folds):
            return False
        fit_step = _WORK_PER_FIT_STEP
        if pace in (Pace.REPLAYED, Pace.EAGER):
            fit_step += _WORK_PER_EAGER_VARIABLE * cost.n_variables
        fold_step = {
            Pace.REPLAYED: _WORK_PER_REPLAYED_VARIABLE * cost.n_variables,
            Pace.EAGER: fit_step,
        }.get(pace, 0)
        fit_work = cost.of_epoch(n_rows, n_steps)
        fit_work += n_rows * cost.fixed_work_per_row + n_steps * fit_step
        fold_work = cost.of_epoch(n_rows * (1 - 2 / 3 / n_folds), n_steps) + n_steps * fold_step
        fold_work *= n_folds * n_epochs
        if pace is Pace.COMPILED_BY_SHAPE:
            fold_work += n_shapes * _WORK_PER_COMPILED_VARIABLE * cost.n_variables
        return fold_work <= max(_CHEAP_FITS * fit_work * n_epochs, _WORK_PER_MINUTE)

    def measured_stand_ins(self, cost: Cost, is_only_signal: bool) -> int:
        """The most stand-ins to measure in each epoch. Every two come with a training row."""
        share = _RISK_SHARE if is_only_signal else _RISK_SHARE_BESIDE_ROWS
        passes = max(share * cost.epoch, self.free_work) / cost.row
        return max(_FEWEST_STAND_INS, int(passes / 1.5) // 64 * 64)

    def suspects_are_cheap(self, n_values: int, n_refereed: int, fit_work: int) -> bool:
        """Whether so many held-out probabilities can be judged, unasked, as a fit ends."""
        n_referees = 2 if n_refereed > self.opinion_rows else 1
        work = _WORK_PER_JUDGED * n_values + n_referees * min(n_refereed, self.opinion_rows) ** 3
        return work <= max(_SUSPECTS_SHARE * fit_work, _WORK_PER_MINUTE / 20)

    def stand_ins(self, n_features: int) -> tuple[int, int, int]:
        """Rows, stand-ins to draw, and those that are enough if none is made from neighbours."""
        if n_features > 16_384:
            return 512, 1024, 512
        if n_features > 256:
            return 1024, 2048, 2048
        return 1024, 4096, 2048

    def picture_side(self, activations: int, n_rows: int) -> int:
        """The points along a picture's side: as many as the length of an epoch can hide."""
        is_long_epoch = n_rows > 8192
        if activations < 4096:
            return 24 if is_long_epoch else 16
        return 11 if is_long_epoch else 8


BUDGET = Budget()


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


class Chunks:
    """Cuts work into slices of `size`, which it halves for good whenever memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = max(1, size)

    def map(self, work: Callable[[slice], _T], n: int) -> Iterator[_T]:
        """Yield the result of `work` on each slice of `range(n)` in turn."""
        start = 0
        while start < n:
            start, result = self._next_chunk(work, start, n)
            yield result

    def _next_chunk(self, work: Callable[[slice], _T], start: int, n: int) -> tuple[int, _T]:
        """Return where the chunk ended, and its result."""
        while True:
            stop = min(start + self.size, n)
            with tolerating(self._may_fit_if_halved):
                return stop, work(slice(start, stop))
            self.size //= 2

    def _may_fit_if_halved(self, error: Exception) -> bool:
        return self.size > 1 and is_out_of_memory(error)


def in_steps(work: Callable[[slice], _T], n: int, width: int, allowance: int = 0) -> Iterator[_T]:
    """`work` on n rows of `width` float64 values, as many at a time as fit a step's allowance."""
    row_bytes = 8 * max(1, width)
    rows_per_step = (allowance or BUDGET.step) // row_bytes
    return Chunks(rows_per_step).map(work, n)
