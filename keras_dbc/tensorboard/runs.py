"""Reads runs through TensorBoard's data provider, whichever loader is behind it."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tensorboard.context import RequestContext
from tensorboard.data import provider

from keras_dbc.tensorboard import schema
from keras_dbc.utils.keys import split_key

METRIC = "metric/"
_MOST_POINTS = 10_000
_DBC_CURVES = (
    "dbc",
    "dbc_stderr",
    "dbc_same_sets",
    "dbc_valid",
    "dbc_q25",
    "dbc_q75",
    "dbc_flat",
    "dbc_bend",
    "dbc_risk",
    "dbc_risk_fit",
    "held_out_error",
)
_NO_METRIC = re.compile(r"(\w+_)?dbc(_\w+)?|held_out_error|loss|learning_rate|lr")
_TRAINING_RUN = re.compile(rf"(^|.*[/\\]){schema.TRAINING_RUN}(_\d+)?")

Record = dict[str, Any]
"""One of the schema's, of any format. One that cannot be read has only a "problem"."""

Series = dict[int, float | None]
"""{epoch: value}, with None for NaN."""

_Scalars = Mapping[str, Mapping[str, Sequence[provider.ScalarDatum]]]
_Tensors = Mapping[str, Mapping[str, Sequence[provider.TensorDatum]]]


class Reader:
    """One request's view of the event files. Where `runs` may be None, that stands for all."""

    def __init__(
        self, data_provider: provider.DataProvider, context: RequestContext, experiment: str
    ) -> None:
        self._provider = data_provider
        self._context = context
        self._experiment = experiment

    def _scalars(self, runs: Collection[str], tags: Collection[str] | None) -> _Scalars:
        if not runs:
            return {}
        return self._provider.read_scalars(
            self._context,
            experiment_id=self._experiment,
            plugin_name="scalars",
            downsample=_MOST_POINTS,
            run_tag_filter=provider.RunTagFilter(runs, tags),
        )

    def _tensors(self, runs: Collection[str] | None, tags: Collection[str], most: int) -> _Tensors:
        """Downsampling always keeps the point that was written last."""
        return self._provider.read_tensors(
            self._context,
            experiment_id=self._experiment,
            plugin_name=schema.PLUGIN_NAME,
            downsample=most,
            run_tag_filter=provider.RunTagFilter(runs, tags),
        )

    def records(self, tag: str, runs: Collection[str] | None = None) -> dict[str, Record]:
        """The latest record under `tag` in each run."""
        found = self._tensors(runs, [tag], most=1)
        return {run: _parsed(tags[tag][-1]) for run, tags in found.items() if tags.get(tag)}

    def details(self, epochs: Mapping[str, int]) -> dict[str, Record]:
        """Each run's record of its epoch, in one read, since a read may scan every tag."""
        if not epochs:
            return {}
        tags = {run: f"{schema.DETAIL_PREFIX}{epoch}" for run, epoch in epochs.items()}
        found = self._tensors(list(tags), set(tags.values()), most=1)
        written = {run: found.get(run, {}).get(tag) for run, tag in tags.items()}
        return {run: _parsed(data[-1]) for run, data in written.items() if data}

    def curves(self, runs: Collection[str]) -> dict[str, dict[str, Series]]:
        """{run: {curve: series}}, with those of each run's validation data and folds.

        The model's metrics go by "metric/<name>", and one that is named like it by "accuracy" too.
        A named callback's curves go by their logged keys.
        """
        sources = {run: _sources(run) for run in runs}
        wanted = [source for by_prefix in sources.values() for source in by_prefix.values()]
        found = self._scalars(wanted, None)
        return {run: _curves(found, sources[run]) for run in runs}

    def series(self, run: str, names: Sequence[str]) -> dict[str, Series]:
        """Some curves of one run."""
        found = self._scalars([run], [schema.CURVE_PREFIX + name for name in names])
        return {name: _series(found, run, name) for name in names}

    def comparable_since(self, run: str) -> int:
        """The first epoch whose risk compares with the latest."""
        found = self._tensors([run], [schema.RUN_TAG], _MOST_POINTS)[run][schema.RUN_TAG]
        *earlier, latest = sorted(found, key=lambda datum: datum.wall_time)
        risk_id = _parsed(latest).get("risk_id")
        since = latest.step
        for datum in reversed(earlier):
            if _parsed(datum).get("risk_id") != risk_id:
                break
            since = min(since, datum.step)
        return since


def _sources(run: str) -> dict[str, str]:
    """By a key's prefix, the run that it is written to."""
    sources = {"": run}
    match = _TRAINING_RUN.fullmatch(run)
    if match:
        folder, suffix = match.groups(default="")
        for prefix, sibling in schema.RUNS_BY_PREFIX.items():
            sources[prefix] = folder + sibling + suffix
    return sources


def _curves(found: _Scalars, sources: dict[str, str]) -> dict[str, Series]:
    run = sources[""]
    metrics = _metrics(found.get(run, {}))
    accuracy = next((name for name in metrics if "acc" in name.lower()), "accuracy")
    names = {"loss": "loss", "accuracy": accuracy}
    names.update({METRIC + name: name for name in metrics})
    curves = {name: _series(found, run, name) for name in _DBC_CURVES}
    for prefix in ("", *schema.RUNS_BY_PREFIX):
        for key, name in names.items():
            curves[prefix + key] = _series(found, sources.get(prefix, ""), name)
    for prefix, source in sources.items():
        for tag in sorted(found.get(source, {})):
            name = tag.removeprefix(schema.CURVE_PREFIX)
            if split_key(prefix + name)[0]:
                curves[prefix + name] = _series(found, source, name)
    return curves


def _metrics(tags: Collection[str]) -> list[str]:
    """Accuracies come first, with the plainest at their head, and the outputs' losses last."""

    def order(name: str) -> tuple[bool, bool, bool, int, str]:
        return name.endswith("loss"), "acc" not in name.lower(), "top" in name, len(name), name

    prefix = schema.CURVE_PREFIX
    names = [tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)]
    return sorted((name for name in names if not _NO_METRIC.fullmatch(name)), key=order)


def _parsed(datum: provider.TensorDatum) -> Record:
    try:
        record = json.loads(datum.numpy.item())
        version = record["version"]
        if version > schema.FORMAT_VERSION:
            problem = f"A newer keras_dbc wrote this run, in format {version}. Upgrade to read it."
            return {"problem": problem}
    except (ValueError, TypeError, KeyError):
        return {"problem": "This run's DBC record is damaged."}
    return record


def _series(found: _Scalars, run: str, name: str) -> Series:
    """Where a fit went back to an earlier epoch, what it wrote later replaces the rest."""
    kept: list[provider.ScalarDatum] = []
    for point in found.get(run, {}).get(schema.CURVE_PREFIX + name, []):
        while kept and kept[-1].step >= point.step:
            kept.pop()
        kept.append(point)
    return {point.step: _shortened(point.value) for point in kept}


def _shortened(value: float) -> float | None:
    """Scalars are stored with about seven digits."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
