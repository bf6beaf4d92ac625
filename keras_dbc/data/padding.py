"""Sequences with masked padding. Their real steps are stretched to match, and only they blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Padding(NamedTuple):
    """How to tell the real steps of (N, steps, channels) features."""

    masks: dict[int, int]  # by feature, the feature that is its mask
    value: float | None  # that a `Masking` layer takes for padding

    def real_steps(self, leaves: Sequence[np.ndarray], index: int) -> np.ndarray | None:
        """(N, steps), or None if this feature is no masked sequence."""
        if index in self.masks:
            return leaves[self.masks[index]].reshape(leaves[index].shape[:2]).astype(bool)
        if self.value is None or leaves[index].ndim != 3:
            return None
        return (leaves[index] != self.value).any(axis=2)

    def stretched(
        self, leaves: Sequence[np.ndarray], index: int, onto: np.ndarray | None = None
    ) -> np.ndarray:
        """The feature with its real steps spread over those of `onto`, or over all steps."""
        if (real := self.real_steps(leaves, index)) is None:
            return leaves[index]
        ranks = np.cumsum(np.ones_like(real) if onto is None else onto, axis=1) - 1
        shares = ranks.clip(0) / np.maximum(ranks[:, -1:], 1)
        picks = np.rint(shares * np.maximum(real.sum(axis=1, keepdims=True) - 1, 0)).astype(int)
        steps = np.take_along_axis(np.argsort(~real, axis=1, kind="stable"), picks, axis=1)
        return np.take_along_axis(leaves[index], steps[..., None], axis=1)
