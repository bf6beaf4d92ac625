"""Where to start the search of a segment, from what was found on a like one."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from keras_dbc.boundary.brackets import Crossings

_NEAREST_END = 1e-6  # The log odds of a t of 0 or 1 would be infinite.


class Hints(NamedTuple):
    """How crossings differ from a linear model's. NaN marks what is unknown.

    That changes little from one segment of a set to another, and from one epoch to the next.
    """

    shift: np.ndarray  # of the log odds of t
    steepness: np.ndarray  # the ratio of the slopes

    @classmethod
    def unknown(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.full(shape, np.nan, "float32"), np.full(shape, np.nan, "float32"))

    @classmethod
    def of(cls, found: Crossings, linear: Crossings) -> Self:
        is_known = (found.slopes > 0) & (linear.slopes > 0)
        steepness = found.slopes / np.where(is_known, linear.slopes, np.nan)
        return cls(_log_odds(found.t) - _log_odds(linear.t), steepness)

    def take(self, which: slice | np.ndarray | tuple[np.ndarray, ...]) -> "Hints":
        return Hints(self.shift[which], self.steepness[which])

    def put(self, which: slice | tuple[np.ndarray, ...], new: "Hints") -> None:
        self.shift[which] = new.shift
        self.steepness[which] = new.steepness

    def following(self, like_before: "Hints", like_now: "Hints") -> "Hints":
        """Moved as those of a like segment have since moved, or else just as those are now."""
        shift = self.shift + like_now.shift - like_before.shift
        return Hints(
            np.where(np.isnan(shift), like_now.shift, shift),
            np.where(np.isnan(self.steepness), like_now.steepness, self.steepness),
        )

    def start(self, linear: Crossings) -> tuple[np.ndarray, np.ndarray]:
        """A guess and a slope, as in `Segments`."""
        guess = special.expit(_log_odds(linear.t) + np.nan_to_num(self.shift))
        slope = np.nan_to_num(linear.slopes * self.steepness)
        return guess.astype("float32"), slope.astype("float32")


def _log_odds(t: np.ndarray) -> np.ndarray:
    return special.logit(t.clip(_NEAREST_END, 1 - _NEAREST_END))
