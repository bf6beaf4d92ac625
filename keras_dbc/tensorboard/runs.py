"""Reads runs through TensorBoard's data provider, whichever loader is behind it."""

import itertools
import json
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from tensorboard.data import provider

from keras_dbc.tensorboard import schema

_MOST_POINTS = 10_000
_DBC_CURVES = (
    *("dbc", "dbc_stderr", "dbc_same_sets", "dbc_q25", "dbc_q75", "dbc_flat", "dbc_bend"),
    *("dbc_risk", "dbc_risk_fit"),
)
_NO_METRIC = re.compile("dbc.*|(.*_)?loss|learning_rate|lr")
_MOST_METRICS = 3
METRIC = "metric/"
_TRAINING_RUN = re.compile(rf"(^|.*[/\\]){schema.TRAINING_RUN}(_\d+)?")

Series = dict[int, float | None]
"""{epoch: value}, with None for NaN."""


class Reader:
    """One request's view of the event files."""

    def __init__(self, data_provider: Any, context: Any, experiment: str) -> None:
        self._provider, self._context, self._id = data_provider, context, experiment

    def _read(self, method: Any, plugin: str, runs: Any, tags: Any) -> Any:
        wanted = {"plugin_name": plugin, "run_tag_filter": provider.RunTagFilter(runs, tags)}
        return method(self._context, experiment_id=self._id, downsample=_MOST_POINTS, **wanted)

    def records(self, tag: str, runs: Collection[str] | None = None) -> dict[str, dict[str, Any]]:
        """The latest record under `tag` in each run. One that cannot be read has a "problem"."""
        found = self._read(self._provider.read_tensors, schema.PLUGIN_NAME, runs, [tag])
        return {run: _latest(tags[tag]) for run, tags in found.items() if tags.get(tag)}

    def details(self, runs: Sequence[str], epochs: Sequence[int]) -> list[dict[str, Any] | None]:
        """Each run's record of its epoch, in one read, since a read may scan every tag."""
        tags = [f"{schema.DETAIL_PREFIX}{epoch}" for epoch in epochs]
        found = self._read(self._provider.read_tensors, schema.PLUGIN_NAME, runs, tags)
        series = (found.get(run, {}).get(tag) for run, tag in zip(runs, tags, strict=True))
        return [_latest(data) if data else None for data in series]

    def curves(self, runs: Collection[str]) -> dict[str, dict[str, Series]]:
        """{run: {curve: series}}, with those of each run's validation twin.

        The model's metrics go by "metric/<name>", and one that is named like it by "accuracy" too.
        """
        twins = {run: _validation_twin(run) for run in runs}
        wanted = [*twins, *filter(None, twins.values())]
        found = self._read(self._provider.read_scalars, "scalars", wanted, None) if runs else {}

        def series(run: str | None, name: str) -> Series:
            return _series(found.get(run, {}).get(schema.CURVE_PREFIX + name, []))

        def of_run(run: str, twin: str | None) -> dict[str, Series]:
            metrics = _metrics(found.get(run, {}))
            accuracy = next((name for name in metrics if "acc" in name.lower()), "accuracy")
            both = {"loss": "loss", "accuracy": accuracy} | {METRIC + m: m for m in metrics}
            return {
                **{name: series(run, name) for name in _DBC_CURVES},
                **{key: series(run, name) for key, name in both.items()},
                **{f"val_{key}": series(twin, name) for key, name in both.items()},
            }

        return {run: of_run(run, twin) for run, twin in twins.items()}

    def series(self, run: str, names: Sequence[str]) -> dict[str, Series]:
        """Some curves of one run."""
        tags = {name: schema.CURVE_PREFIX + name for name in names}
        found = self._read(self._provider.read_scalars, "scalars", [run], list(tags.values()))
        return {name: _series(found.get(run, {}).get(tag, [])) for name, tag in tags.items()}

    def run_records(self) -> dict[str, tuple[dict[str, Any], int]]:
        """Each run's latest record, and the first epoch whose risk compares with the latest."""
        found = self._read(self._provider.read_tensors, schema.PLUGIN_NAME, None, [schema.RUN_TAG])
        written = ((run, tags.get(schema.RUN_TAG)) for run, tags in found.items())
        return {run: (_latest(data), _comparable_since(data)) for run, data in written if data}


def _metrics(tags: Collection[str]) -> list[str]:
    """Accuracies first, and the plainest of those."""
    names = (
        tag.removeprefix(schema.CURVE_PREFIX) for tag in tags if tag.startswith(schema.CURVE_PREFIX)
    )
    metrics = (name for name in names if not _NO_METRIC.fullmatch(name))
    return sorted(metrics, key=lambda m: ("acc" not in m.lower(), "top" in m, len(m), m))[
        :_MOST_METRICS
    ]


def _validation_twin(run: str) -> str | None:
    found = _TRAINING_RUN.fullmatch(run)
    return f"{found[1]}{schema.VALIDATION_RUN}{found[2] or ''}" if found else None


def _comparable_since(data: Sequence[Any]) -> int:
    newest_first = sorted(data, key=lambda datum: datum.wall_time)[::-1]
    _, alike = next(itertools.groupby(newest_first, lambda datum: _latest([datum]).get("risk_id")))
    return min(datum.step for datum in alike)


def _latest(data: Sequence[Any]) -> dict[str, Any]:
    datum = max(reversed(data), key=lambda datum: datum.wall_time)
    try:
        record = json.loads(datum.numpy.item())
        if (version := record["version"]) > schema.FORMAT_VERSION:
            problem = f"A newer keras_dbc wrote this run, in format {version}. Upgrade to read it."
            return {"problem": problem}
    except (ValueError, TypeError, KeyError):
        return {"problem": "This run's DBC record is damaged."}
    return record


def _series(points: list[Any]) -> Series:
    """Where a fit went back to an earlier epoch, what it wrote later replaces the rest."""
    kept: list[Any] = []
    for point in points:
        while kept and kept[-1].step >= point.step:
            kept.pop()
        kept.append(point)
    return {p.step: float(f"{p.value:.7g}") if math.isfinite(p.value) else None for p in kept}
