"""Each use of the user's seed has a stream of random numbers of its own."""

import enum

import numpy as np


class Seed(enum.IntEnum):
    """The numbers are part of every release's results, so they never change."""

    PAIRS = 0
    BEND = 1
    STAND_INS = 2
    FEATURE_ROWS = 3
    SECOND_OPINION = 6
    FOLDS = 7
    FOLD_BATCHES = 8
    BOOTSTRAP = 9
    NEW_WEIGHTS = 11
    FOLD_SAMPLE = 12
    SPARE_ANCHORS = 20

    def rng(self, seed: int, *more: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.value, *more])
