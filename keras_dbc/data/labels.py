"""Labels in any of Keras's forms, as class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbc.data.columns import Column, is_nested, to_numpy

_STEP_VALUES = 2**20


def choose_output(values: Any, output: int | str | None, names: Sequence[str], what: str) -> Any:
    """Pick one of several outputs, targets or losses, by name or by position."""
    if not isinstance(values, dict | list | tuple):
        return values
    keys: list[Any] = list(values) if isinstance(values, dict) else list(range(len(values)))
    if output is None and len(keys) == 1:
        return values[keys[0]]
    if isinstance(values, dict) and isinstance(output, int):
        order = list(names) if set(names) == set(keys) else sorted(keys)
        output = order[output] if output < len(order) else output
    elif not isinstance(values, dict) and isinstance(output, str) and output in names:
        output = list(names).index(output)
    if output not in keys:
        options = keys if isinstance(values, dict) else list(names) or keys
        raise ValueError(
            f"{what} has {len(keys)} parts, and output={output!r} picks none of them. "
            f"Name the classifier with `output=`, one of {options}."
        )
    return values[output]  # type: ignore[index]


class LabelReader:
    """Reads labels batch by batch. `finish` makes the checks that need all of them."""

    def __init__(self, output: int | str | None, output_names: Sequence[str]) -> None:
        self._choice = output, output_names
        self._values: set[float] = set()
        self.width = 1

    def read(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class, and whether it is trained on: its weight is not zero."""
        y = self._choose(y, "y")
        if not hasattr(y, "shape") or str(getattr(y, "dtype", "")) == "category":
            y = np.asarray(y)
        if y.shape and y.shape[0] and to_numpy(y[:1]).dtype.kind not in "biuf":
            raise ValueError(
                f"y holds text or objects, such as {to_numpy(y[:1])[0]!r}. Pass class numbers, "
                "for example np.unique(y, return_inverse=True)[1]."
            )
        column = Column(y, "y")
        usable = np.ones(n_rows, bool)
        if sample_weight is not None:
            weights = to_numpy(self._choose(sample_weight, "sample_weight"))
            usable = (weights != 0).any(axis=tuple(range(1, weights.ndim)))
        for name, length in (("y", len(column)), ("sample_weight", len(usable))):
            if length != n_rows:
                raise ValueError(
                    f"Mismatched lengths: x has {n_rows} rows and {name} has {length}. "
                    "Pass one for each row."
                )
        if sum(size > 1 for size in column.shape[1:]) > 1:
            raise ValueError(
                f"y has shape {column.shape}, which means per-pixel or per-step labels. "
                "DBC needs one class per row: pass y of shape (N,) or (N, classes)."
            )
        self.width = int(np.prod(column.shape[1:]))
        labels, step = np.zeros(n_rows, np.int64), max(1, _STEP_VALUES // self.width)
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            values = column.take(rows).reshape(-1, self.width)[usable[rows]]
            labels[rows][usable[rows]] = self._classes(values.astype(np.float64))
        return labels, usable

    def _choose(self, values: Any, what: str) -> Any:
        nested = is_nested(values) and not (isinstance(values, list) and np.ndim(values[0]) == 0)
        return choose_output(values, *self._choice, what) if nested else values

    def _classes(self, y: np.ndarray) -> np.ndarray:
        if not np.isfinite(y).all():
            raise ValueError("y holds NaN or infinite values. Drop the rows that have no label.")
        if self.width > 1:
            bad = (np.abs(y.sum(axis=1) - 1) > 0.02) | (y.min(axis=1) < 0)
            if bad.any():
                raise ValueError(
                    f"A row of y is {np.array2string(y[bad][0], threshold=10)}, which does not sum "
                    "to 1: these are multi-label, per-step or regression targets. DBC needs one "
                    "class per row: pass class numbers or one-hot labels."
                )
            return y.argmax(axis=1)
        self._values.update(np.unique(y).tolist())
        if len(self._values) > 2:
            self.finish()
        return np.rint(np.clip(y[:, 0], 0, 2**31))

    def finish(self) -> None:
        values = np.array(sorted(self._values))
        whole = (values >= 0).all() and (values == np.rint(values)).all()
        signs = self._values <= {-1.0, 1.0}
        smoothed = len(values) == 2 and 0 <= values[0] < 0.5 < values[1] <= 1
        if not (whole or signs or smoothed):
            raise ValueError(
                f"y holds values such as {values[:4].round(4).tolist()}, which look like "
                "regression targets. DBC measures classifiers: pass class numbers from 0, "
                "or one-hot labels."
            )
