"""Every size that depends on memory or on a model's cost, and the one loop over chunks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from keras_dbc.utils.errors import is_out_of_memory

_T = TypeVar("_T")
_RISK_SHARE = 0.07  # of an epoch's arithmetic
_BOUNDARY_SHARE = 0.015
_FEWEST_STAND_INS = 384  # set by the stopping benchmark
_SET_PASSES = 90  # 16 segments, each with an end and 4 to 5 steps
_FEWEST_SETS = 32
_STEADY_SETS = 256  # from which two seeds draw much the same curve
_AMPLE_SETS = 512  # beyond which a mean gains little
_MOST_CLASS_PAIRS = 2048
_WORK_PER_VALUE = 8  # of an activation, which waits for memory
_WORK_PER_WEIGHT = 20  # of the optimizer's update
_WORK_PER_VARIABLE = 300_000  # of starting its operations
_WORK_PER_FIT_STEP = 15_000_000  # which Keras spends in Python, and folds do not
_WORK_PER_MINUTE = 10**12  # on two cores
_CHEAP_FITS = 1.5
_LONGEST_GAP = 8  # measurements, from one of the boundary to the next


class Cost(NamedTuple):
    """In multiply-adds. They are counted and not timed, so that a seed fixes every result."""

    epoch: int  # of training
    row: int  # of measuring one
    values: int = 0  # that row's activations, which take a small model longer than its arithmetic


class TrainingCost(NamedTuple):
    """Of the part of a model that folds copy. Work is in multiply-adds."""

    work_per_row: int
    values_per_row: int  # its activations
    fixed_work_per_row: int  # of the frozen layers before it, which only the fit runs
    n_weights: int
    n_variables: int
    bytes_per_row: int  # of its inputs

    def of_epoch(self, n_rows: float, n_steps: int) -> float:
        """With the optimizer's, and what each operation costs however small it is."""
        per_row = 3 * (self.work_per_row + _WORK_PER_VALUE * self.values_per_row)
        per_step = _WORK_PER_WEIGHT * self.n_weights + _WORK_PER_VARIABLE * self.n_variables
        return n_rows * per_row + n_steps * per_step


class SetPlan(NamedTuple):
    n_sets: int
    every: int = 1  # They are measured in one of so many measurements.


@dataclass(frozen=True)
class Budget:
    """Allowances in bytes, and the sizes that follow from them. A value takes 4 or 8 bytes."""

    cache: int = 2**20  # a step that should stay in the CPU's cache
    step: int = 2**25  # any other: the C library gives a larger array fresh pages, which is slow
    sample: int = 2**28  # rows that are taken to represent the data
    table: int = 640 * 2**20  # points that are kept between epochs
    resident: int = 2**26  # points that stay on an accelerator, too few for training to miss
    limit: int = 2**30  # whatever cannot be cut into steps
    predictions: int = 2**26  # the held-out predictions of one epoch that are kept
    fold_rows: int = 2**32  # the rows that folds train on, if the user asks for them
    most_rows: int = 65_536  # in a sample; a quarter of it where each is costly
    referee_rows: int = 2400  # its time grows with the cube of these
    opinion_rows: int = 4096  # the same, where it is asked once and about each row
    referee_width: int = 1024
    free_work: int = 2**30  # multiply-adds that are not worth saving: some 20 ms on two cores

    def pool_rows(self, row_bytes: int) -> int:
        """The rows to keep of a stream."""
        return max(4, min(self.most_rows, self.limit // max(1, row_bytes)))

    def class_rows(self, n_rows: int) -> int:
        """Those that a class in a sample of this size should have, so that a row has neighbours."""
        return int(np.clip(n_rows // 4, 2, 16))

    def feature_rows(self, row_bytes: int, has_backbone: bool) -> int:
        """The rows to run through a fixed part."""
        return min(max(256, self.sample // row_bytes), self.most_rows // (4 if has_backbone else 1))

    def batch_rows(self, n_features: int, has_backbone: bool) -> int:
        """Those to run at once. A backbone gets what `fit` uses by default, which should fit."""
        return 32 if has_backbone else int(np.clip(self.step // 32 // n_features, 16, 4096))

    def device_batch_rows(self, n_features: int) -> int:
        """For a backbone on an accelerator. Its widest layers are several times its input."""
        return int(np.clip(self.limit // (32 * n_features), 32, 256))

    def neighbor_rows(self, dense_features: int) -> int:
        """The rows among which a stand-in's neighbours are sought."""
        return min(self.most_rows // 4, self.limit // (8 * dense_features))

    def groups_per_table(self, groups: np.ndarray, row_bytes: int, is_sparse: bool) -> int:
        """All the groups of rows, or so few that three tables fit: used, placed and being read."""
        row_bytes *= 8 if is_sparse else 1  # as such rows take far more room than in the data
        if len(np.unique(groups)) * row_bytes <= self.table:
            return len(groups)
        return int(0.3 * self.table) // (row_bytes * groups.shape[1])

    def call_rows(self, activations: int, point_size: int | None) -> int:
        """The rows worth one call. Without a `point_size`, each call is padded to that many."""
        if point_size is None:  # so take what costs less than the call itself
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

    def local_sets(self, cost: Cost, n_class_pairs: int) -> SetPlan:
        """For `n_pairs="auto"`. A mean of a few sets is noise, so a costly model saves them up."""
        work_per_set = _SET_PASSES * cost.row
        hidden_by_epoch = _BOUNDARY_SHARE * cost.epoch / work_per_set
        free = 1.5 * self.free_work / (work_per_set + _SET_PASSES * 32 * cost.values)
        affordable = max(hidden_by_epoch, free, _FEWEST_SETS / _LONGEST_GAP)
        wanted = max(
            _STEADY_SETS, min(n_class_pairs, _MOST_CLASS_PAIRS), min(hidden_by_epoch, _AMPLE_SETS)
        )
        n_sets = int(min(wanted, _LONGEST_GAP * affordable))
        return SetPlan(n_sets, math.ceil(n_sets / affordable))

    def folds_are_cheap(
        self, cost: TrainingCost, n_folds: int, n_rows: int, n_steps: int, n_epochs: int
    ) -> bool:
        """Whether they add about a fit and a half, or about a minute on two cores, or less."""
        fit = cost.of_epoch(n_rows, n_steps)
        fit += n_rows * cost.fixed_work_per_row + n_steps * _WORK_PER_FIT_STEP
        folds = n_folds * cost.of_epoch(n_rows * (1 - 2 / 3 / n_folds), n_steps)
        state_bytes = 3 * 4 * cost.n_weights * n_folds
        if max(n_rows * cost.bytes_per_row, state_bytes) > self.sample:
            return False
        return folds <= _CHEAP_FITS * fit or folds * n_epochs <= _WORK_PER_MINUTE

    def measured_stand_ins(self, cost: Cost) -> int:
        """The most to measure in each epoch. Every two come with a training row."""
        passes = max(_RISK_SHARE * cost.epoch, self.free_work) / cost.row
        return max(_FEWEST_STAND_INS, int(passes / 1.5) // 64 * 64)

    def stand_ins(self, n_features: int) -> tuple[int, int, int]:
        """Rows, stand-ins to draw, and those that are enough if none is made from neighbours."""
        if n_features > 16_384:
            return 512, 1024, 512
        return 1024, 4096 if n_features <= 256 else 2048, 2048

    def picture_side(self, activations: int, n_rows: int) -> int:
        """As many points as an epoch's length can hide: in a short epoch, or in a long one."""
        return ((16, 24) if activations < 4096 else (8, 11))[n_rows > 8192]


BUDGET = Budget()


class Chunks:
    """Cuts work into slices of `size`, which it halves for good whenever memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = max(1, size)

    def map(self, work: Callable[[slice], _T], n: int) -> Iterator[_T]:
        start = 0
        while start < n:
            part = slice(start, min(start + self.size, n))
            try:
                result = work(part)
            except Exception as error:
                if self.size == 1 or not is_out_of_memory(error):
                    raise
                self.size //= 2
            else:
                start = part.stop
                yield result


def in_steps(work: Callable[[slice], _T], n: int, width: int, allowance: int = 0) -> Iterator[_T]:
    """`work` on n rows of `width` float64 values, as many at a time as fit a step's allowance."""
    return Chunks((allowance or BUDGET.step) // (8 * max(1, width))).map(work, n)
