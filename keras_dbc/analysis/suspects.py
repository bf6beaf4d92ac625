"""The training rows whose labels are likeliest to be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.analysis.margins import label_margins
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.risk import prepare_risk
from keras_dbc.utils import checks, printing
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import FrozenResult

_SHOWN = 10
# A model has memorised its labels if it fits nearly all, and does far worse on stand-ins.
_MEMORISED_ACCURACY, _MEMORISED_GAP = 0.95, 0.15


@dataclass(frozen=True, eq=False, repr=False)
class SuspectLabels(FrozenResult):
    """What `suspect_labels` found. It prints as a table, in a terminal and in a notebook.

    Attributes:
        rows: Row numbers in `x`, most suspect first.
        scores: How far the likeliest other class's logit is above the label's. A score over
            zero means that the model disagrees with the label.
        given: Each row's label.
        suggested: The likeliest other class.
        tags: For multi-label data, each row's most suspect tag. `given` and `suggested` are
            then 1 for "with that tag" and 0 for "without".
    """

    rows: np.ndarray
    scores: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    tags: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values per row, for `pandas.DataFrame`."""
        return self._records(len(self))

    def _records(self, count: int) -> list[dict[str, Any]]:
        names = "row", "tag", "given", "suggested", "score"
        arrays = self.rows, self.tags, self.given, self.suggested, self.scores
        found = {k: v[:count].tolist() for k, v in zip(names, arrays, strict=True) if v is not None}
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def _table(self) -> list[list[str]]:
        records = [{**r, "score": f"{r['score']:.2f}"} for r in self._records(_SHOWN)]
        return [[*map(str.capitalize, records[0])], *([*map(str, r.values())] for r in records)]

    def _notes(self) -> list[str]:
        return [f"{len(self) - _SHOWN:,} more rows are in to_records()."] * (len(self) > _SHOWN)

    def __repr__(self) -> str:
        return "\n".join([printing.as_text(self._table()), *self._notes()])

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), after=self._notes())


def suspect_labels(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    n: int | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    groups: Any = None,
    stand_ins: str | Mapping[Any, str] | None = None,
) -> SuspectLabels:
    """Rank the training rows by how much the model disagrees with their labels.

    Use the weights that `DBCEarlyStopping` kept: a model that has overfitted agrees with its
    wrong labels too.

    Args:
        model: A trained Keras classifier.
        x, y, from_logits, threshold, output, groups, stand_ins: As for `local_dbc`.
        n: How many rows to return. By default, all that are trained on.

    Example:

    >>> wrong = y.copy()
    >>> wrong[7] = 1 - wrong[7]
    >>> suspect_labels(model, x, wrong, n=1).rows
    array([7])
    """
    options = Options.of(locals())
    n = None if n is None else checks.integer("n", n, 1)
    features = options.features(model, x, y)
    data, (margins, accuracy) = features.inputs, label_margins(features)
    if accuracy >= _MEMORISED_ACCURACY:
        meter = prepare_risk(features, options)
        risk = meter.measure()
        if meter.stand_ins.blind_because or risk.value - risk.error > _MEMORISED_GAP:
            warn(
                f"The model gets {accuracy:.1%} of its training labels, and far fewer on "
                "stand-ins, so it may have memorised them. It then agrees with wrong labels too, "
                "and this ranking is poor. Pass a model that DBCEarlyStopping stopped."
            )
    place = np.empty(len(data.labels), np.int64)
    place[data.order] = np.arange(len(data.order))
    rows = np.flatnonzero(data.twins >= 0)
    rows = rows[np.argsort(margins.values[place[data.twins[rows]]], kind="stable")[:n]]
    values, decisions, given, rivals = (part[place[data.twins[rows]]] for part in margins)
    tags = None if data.tags is None else decisions
    return SuspectLabels(data.source_rows[rows], -values.astype(float), given, rivals, tags)
