"""Reads runs through TensorBoard's data provider, whichever loader is behind it."""

import json
import math
from collections.abc import Collection, Sequence
from typing import Any

from tensorboard.data import provider

from keras_dbc.tensorboard import schema

_MOST_POINTS = 10_000
_DBC_CURVES = ("", "_q25", "_q75", "_flat", "_valid", "_bend", "_risk", "_risk_fit")
_ACCURACIES = ("accuracy", "acc", "sparse_categorical_accuracy", "categorical_accuracy")
_CURVES = (*(f"dbc{suffix}" for suffix in _DBC_CURVES), *_ACCURACIES, "binary_accuracy")


class Reader:
    """One request's view of the event files."""

    def __init__(self, data_provider: Any, context: Any, experiment: str) -> None:
        self._provider, self._context, self._experiment = data_provider, context, experiment

    def _read(self, method: Any, plugin: str, runs: Any, tags: Collection[str]) -> Any:
        return method(
            self._context,
            experiment_id=self._experiment,
            plugin_name=plugin,
            downsample=_MOST_POINTS,
            run_tag_filter=provider.RunTagFilter(runs=runs, tags=tags),
        )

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

    def curves(self, runs: Collection[str]) -> dict[str, dict[str, dict[int, float | None]]]:
        """{run: {curve: {epoch: value}}}, with None for NaN."""
        tags = [schema.CURVE_PREFIX + name for name in _CURVES]
        found = self._read(self._provider.read_scalars, "scalars", runs, tags) if runs else {}
        result = {}
        for run in runs:
            curves = {
                tag.removeprefix(schema.CURVE_PREFIX): _series(points)
                for tag, points in found.get(run, {}).items()
            }
            accuracy = next((curves[n] for n in _CURVES if "acc" in n and n in curves), {})
            names = (f"dbc{suffix}" for suffix in _DBC_CURVES)
            result[run] = {"accuracy": accuracy, **{name: curves.get(name, {}) for name in names}}
        return result


def _latest(data: Sequence[Any]) -> dict[str, Any]:
    datum = max(reversed(data), key=lambda datum: datum.wall_time)
    try:
        record = json.loads(datum.numpy.item())
        if record["version"] > schema.FORMAT_VERSION:
            return {"problem": "A newer keras_dbc wrote this run. Upgrade to read it."}
    except (ValueError, TypeError, KeyError):
        return {"problem": "This run's DBC record is damaged."}
    return record


def _series(points: list[Any]) -> dict[int, float | None]:
    """Where a fit went back to an earlier epoch, what it wrote later replaces the rest."""
    kept: list[Any] = []
    for point in points:
        while kept and kept[-1].step >= point.step:
            kept.pop()
        kept.append(point)
    return {p.step: float(f"{p.value:.7g}") if math.isfinite(p.value) else None for p in kept}
