"""A small picture of the boundary: predictions on the plane through three training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.engine.engine import Engine
from keras_dbc.tensorboard.schema import PLANE_ACROSS, PLANE_ALONG


@dataclass(frozen=True)
class Picture:
    """A square grid. Its rows run along from the anchor to the midpoint of a bend pair."""

    pair: int
    classes: np.ndarray
    margins: np.ndarray  # of the predicted class over the runner-up


class Painter:
    """Paints the same plane in every epoch."""

    def __init__(self, engine: Engine, n_rows: int) -> None:
        self._engine = engine
        self._size = 24 if engine.classifier.values_per_row < 4096 else 11 if n_rows > 8192 else 8
        along, across = np.meshgrid(
            np.linspace(*PLANE_ALONG, self._size), np.linspace(*PLANE_ACROSS, self._size)
        )
        weights = [1 - along, (along - across) / 2, (along + across) / 2]
        self._weights = np.stack(weights, axis=-1).reshape(-1, 3)
        self._pair: int | None = None

    def paint(
        self, table: Sequence[Any], triples: np.ndarray, bend_crossings: np.ndarray
    ) -> Picture | None:
        if self._pair is None:  # prefer a plane that the first model's boundary cuts
            self._pair = int(np.isfinite(bend_crossings[: len(triples)]).all(axis=1).argmax())
        pair = self._pair % len(triples)
        rows = np.tile(triples[pair], (len(self._weights), 1))
        logits = self._engine.mixed_logits(table, rows, self._weights)
        if not np.isfinite(logits).all():  # the grid reaches outside the data's range
            return None
        logits = logits.reshape(self._size, self._size, -1)
        runner_up, best = np.moveaxis(np.sort(logits, axis=-1)[..., -2:], -1, 0)
        return Picture(pair, logits.argmax(axis=-1), best - runner_up)
