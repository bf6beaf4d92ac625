"""The training rows whose labels are likeliest to be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_dbc.analysis.margins import for_all_rows
from keras_dbc.data.addresses import Addressed, addressed
from keras_dbc.data.streams import is_stream
from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.error import margins_of, scale_of
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.risk.referee import MIN_EVIDENCE
from keras_dbc.risk.second_opinion import SecondOpinion
from keras_dbc.utils import checks, printing
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import FrozenResult, public

_SHOWN = 10
_MODEL_WEIGHT = 0.2  # of its logits as risk scales them, beside the referee's
_WIDEST_RANGE = 1 / 3  # of the labels, for a count that still says something
_SCALED_ROWS = 256
# A model has memorised its labels if it fits nearly all, and does far worse on stand-ins.
_MEMORISED_ACCURACY, _MEMORISED_GAP = 0.95, 0.15


@public
@dataclass(frozen=True, eq=False, repr=False)
class SuspectLabels(FrozenResult):
    """What `suspect_labels` found, most suspect first. It prints in a terminal and in a notebook.

    Attributes:
        rows: Row numbers in `x` or, for a stream, in its own data set. None for a stream whose
            order changes and that has no numbers of its own: see `inputs`.
        scores: How far the likeliest other class is ahead of the label, in the logits of the
            model and the referee together. Over zero, they dispute the label.
        given: Each row's label.
        suggested: The likeliest other class.
        tags: For multi-label data, each row's most suspect tag. `given` and `suggested` are
            then 1 for "with that tag" and 0 for "without".
        model_scores, referee_scores: As `scores`, by each of the two alone.
        n_wrong: About how many labels are wrong in all, and so where to stop reading. Mistakes
            that follow a pattern are not counted. None if it cannot be told.
        n_wrong_range: A low and a high estimate, which are far apart where the referee is weak.
        paths: Each row's file, if the data set names them.
        inputs: The rows themselves, where `rows` is None.
    """

    format_version = 2

    rows: np.ndarray | None
    scores: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    tags: np.ndarray | None = None
    model_scores: np.ndarray | None = None
    referee_scores: np.ndarray | None = None
    n_wrong: int | None = None
    n_wrong_range: tuple[int, int] | None = None
    paths: np.ndarray | None = None
    inputs: Any = None

    def __len__(self) -> int:
        return len(self.scores)

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values per row, for `pandas.DataFrame`."""
        return self._records(len(self))

    def _records(self, count: int) -> list[dict[str, Any]]:
        arrays = {"row": self.rows, "path": self.paths, "tag": self.tags, "given": self.given}
        arrays |= {"suggested": self.suggested, "score": self.scores}
        arrays |= {"model_score": self.model_scores, "referee_score": self.referee_scores}
        found = {
            name: array[:count].tolist() for name, array in arrays.items() if array is not None
        }
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def _table(self) -> list[list[str]]:
        def cell(value: Any) -> str:
            return f"{value:.2f}" if isinstance(value, float) else printing.printable(value)

        n_disputed = int((self.scores > 0).sum())
        records = self._records(int(np.clip(max(self.n_wrong or 0, n_disputed), 1, _SHOWN)))
        heads = [name.capitalize().replace("_", " ") for name in records[0]]
        return [heads, *([*map(cell, record.values())] for record in records)]

    def _notes(self) -> list[str]:
        low, high = self.n_wrong_range or (0, 0)
        found = [f"Labels that look wrong: about {self.n_wrong or 0:,} ({low:,} to {high:,})."]
        if not high:
            found = [
                "No label looks wrong."
                if self.n_wrong_range
                else "Cannot tell how many labels are wrong."
            ]
        if len(self) >= len(self._table()):
            found.append(f"All {len(self):,} rows are in to_records().")
        if self.rows is None:
            found.append("The stream has no fixed order, so `inputs` has the rows themselves.")
        return found

    def __repr__(self) -> str:
        return "\n".join([printing.as_text(self._table()), *self._notes()])

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), after=self._notes())


def suspect_labels(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    n: int | str | None = None,
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    groups: Any = None,
    stand_ins: str | Mapping[Any, str] | None = None,
) -> SuspectLabels:
    """Rank the training rows by how much the model and the referee disagree with their labels.

    The referee judges each row without having seen it, so this works on a model that has
    memorised its labels too.

    Args:
        model: A trained Keras classifier.
        x, y, seed, from_logits, threshold, output, groups, stand_ins: As for `local_dbc`.
        n: How many rows to return. By default, all that are trained on. "auto" gives as many as
            look wrong, and at least the top one.

    Examples:
        >>> wrong = y.copy()
        >>> wrong[7] = 1 - wrong[7]
        >>> suspect_labels(model, x, wrong, n="auto").rows
        array([7])
    """
    options = Options.of(locals())
    count = None if n is None or n == "auto" else checks.integer("n", n, 1)
    source = addressed(x) if is_stream(x) and y is None else Addressed(x)
    features = options.features(model, source.stream, y)
    data, opinion = features.inputs, SecondOpinion(features, features.survey(seed, stand_ins), seed)
    values, decisions, given, rivals, *apart = _margins(features, opinion)
    n_wrong = n_wrong_range = None
    if opinion.evidence >= MIN_EVIDENCE and np.ptp(opinion.wrong_share) <= _WIDEST_RANGE:
        n_labels = np.count_nonzero(data.twins >= 0) * data.targets(data.order[:1]).size
        low, high = (round(share * n_labels) for share in opinion.wrong_share.tolist())
        n_wrong, n_wrong_range = (low + high) // 2, (low, high)
    if (n_wrong is None or opinion.reads_pixels) and np.mean(apart[0] > 0) >= _MEMORISED_ACCURACY:
        _warn_if_memorised(features, options)

    place = np.empty(len(data.labels), np.int64)
    place[data.order] = np.arange(len(data.order))
    rows = np.flatnonzero(data.twins >= 0)
    count = max(1, (values < 0).sum() if n_wrong is None else n_wrong) if n == "auto" else count
    rows = rows[np.argsort(values[place[data.twins[rows]]], kind="stable")[:count]]
    at = place[data.twins[rows]]
    scores, by_model, by_referee = (-part[at].astype(float) for part in (values, *apart))
    tags = None if data.tags is None else decisions[at]
    found = SuspectLabels(None, scores, given[at], rivals[at], tags, by_model, by_referee)
    found = replace(found, n_wrong=n_wrong, n_wrong_range=n_wrong_range)
    if not source.is_numbered():
        return replace(found, inputs=keras.tree.pack_sequence_as(data.structure, data.take(rows)))
    numbers = data.source_rows[rows]
    numbers = numbers if source.numbers is None else source.numbers[numbers]
    paths = None if source.paths is None else np.array(source.paths, object)[numbers]
    return replace(found, rows=numbers, paths=paths)


def _margins(features: Features, opinion: SecondOpinion) -> list[np.ndarray]:
    """The `Margins` of both opinions together, and then the values of each alone."""
    data = features.inputs
    sample = data.order[:: -(-len(data.order) // _SCALED_ROWS)]
    logits = Engine(features.classifier).logits_of(features.of_rows(sample))
    weight = _MODEL_WEIGHT * scale_of(logits)

    def judge(rows: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, ...]:
        second, targets = opinion.logits(rows), data.targets(rows)
        apart = (margins_of(logits, targets).values for logits in (own, second))
        return *margins_of(weight * own + second, targets), *apart

    return for_all_rows(features, judge)


def _warn_if_memorised(features: Features, options: Options) -> None:
    meter = prepare_risk(features, options)
    risk = meter.measure()
    if meter.stand_ins.blind_because or risk.value - risk.error > _MEMORISED_GAP:
        warn(
            f"The model gets {risk.accuracy:.1%} of its training labels, so it may have memorised "
            "the wrong ones too, and the referee knows little about these rows. So this ranking "
            "is poor. Pass a model that DBCEarlyStopping stopped, or one with a frozen backbone."
        )
