"""Risk: the training error, plus a penalty for a boundary that cuts rows off from their kind.

    risk = fit + 0.87 · (error on stand-ins − fit) + 0.29 · jump

The jump is the mean total variation distance between the model's probabilities at a row and at
its stand-in. Errors are soft, which makes their curves far smoother than counts would be.
"""

import numpy as np
from scipy import special

from keras_dbc.boundary.local import DivergedError
from keras_dbc.data import Dataset
from keras_dbc.engine.engine import Engine
from keras_dbc.engine.tables import Tables
from keras_dbc.risk.stand_ins import StandIns

_GAP_WEIGHT = 0.87
_JUMP_WEIGHT = 0.29
_SPREAD = 3.0  # the logits' mean standard deviation across classes, on training rows


class RiskMeter:
    def __init__(self, engine: Engine, data: Dataset, stand_ins: StandIns) -> None:
        self._engine, self._n = engine, len(stand_ins.rows)
        self._labels = data.labels[np.concatenate([stand_ins.rows, stand_ins.fit_rows])]
        self._applies = stand_ins.applies
        self._paired, fit_places = np.nonzero(stand_ins.rows[:, None] == stand_ins.fit_rows)
        self._own_rows = self._n + fit_places

        def read(points: np.ndarray) -> list[np.ndarray]:
            """Points 0 to n − 1 are the stand-ins, and the rest are training rows."""
            made = points < self._n
            parts = stand_ins.make(points[made]), data.take(stand_ins.rows[points[~made] - self._n])
            leaves = []
            for first, second in zip(*parts, strict=True):
                leaves.append(np.empty((len(points), *first.shape[1:]), first.dtype))
                leaves[-1][made], leaves[-1][~made] = first, second
            return leaves

        self._tables = Tables(engine, np.arange(len(self._labels))[:, None], read)

    def measure(self) -> tuple[float, float]:
        """The risk, and its first term."""
        parts = [self._engine.logits(table, len(block.rows)) for block, table in self._tables]
        logits, n = np.concatenate(parts).astype(float), self._n
        known = np.isfinite(logits).all(axis=1)
        if not known[n:].all() or not known[self._paired].any():
            raise DivergedError
        # A blend may leave the model's domain, as by going negative before a logarithm.
        logits[~known] = 0
        # At a fixed spread, growing confidence alone does not change the errors.
        spread = logits[n:].std(axis=1).mean()
        soft = special.softmax(logits * (_SPREAD / spread if spread else 0), axis=1)
        errors = 1 - soft[np.arange(len(soft)), self._labels]
        fit, unseen = errors[n:].mean(), errors[:n][known[:n]].mean()
        if not self._applies:
            return float(unseen), float(fit)
        probabilities = special.softmax(logits, axis=1)
        jumps = np.abs(probabilities[self._paired] - probabilities[self._own_rows]).sum(axis=1) / 2
        jump = jumps[known[self._paired]].mean()
        return float(fit + _GAP_WEIGHT * (unseen - fit) + _JUMP_WEIGHT * jump), float(fit)
