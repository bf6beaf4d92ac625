"""Sequences with masked padding. Their real steps are stretched to match, and only they blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Padding(NamedTuple):
    """How to tell the real steps of (N, steps, channels) features.

    Attributes:
        masks: For each feature that has a mask among the features, the index of that mask.
        value: What a `Masking` layer takes for padding.
    """

    masks: dict[int, int]
    value: float | None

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
        is_real = self.real_steps(leaves, index)
        if is_real is None:
            return leaves[index]
        if onto is None:
            onto = np.ones_like(is_real)
        # Each step of `onto` gets the real step that is as far along its own sequence.
        ranks = np.cumsum(onto, axis=1) - 1
        progress = ranks.clip(0) / np.maximum(ranks[:, -1:], 1)
        last_real_rank = np.maximum(is_real.sum(axis=1, keepdims=True) - 1, 0)
        real_ranks = np.rint(progress * last_real_rank).astype(int)
        real_steps_first = np.argsort(~is_real, axis=1, kind="stable")
        steps = np.take_along_axis(real_steps_first, real_ranks, axis=1)
        return np.take_along_axis(leaves[index], steps[..., None], axis=1)


def trailing_zeros(leaf: np.ndarray) -> np.ndarray:
    """For each value of (N, steps, ...) sequences, whether it lies past the last non-zero step."""
    is_sequence = leaf.ndim > 2 or (leaf.ndim == 2 and leaf.dtype.kind in "iu")
    if not is_sequence:
        return np.zeros(leaf.shape, bool)
    is_filled = np.count_nonzero(leaf.reshape(*leaf.shape[:2], -1), axis=2) > 0
    is_past = ~np.logical_or.accumulate(is_filled[:, ::-1], axis=1)[:, ::-1]
    return np.broadcast_to(np.expand_dims(is_past, tuple(range(2, leaf.ndim))), leaf.shape)
