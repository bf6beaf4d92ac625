"""Replays a run's stored weights through the shipped stand-ins, and stores the logits."""

import json
from pathlib import Path

import numpy as np

from benchmarks.datasets.split import Split
from benchmarks.stopping.cases import Case
from benchmarks.stopping.models import build
from benchmarks.stopping.training import replay
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.error import Risk, Sample, learned_error, score
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.stopping.curves import MeasurementConfig, MetricHistory

SAMPLES, ALL_SAMPLES = "samples.npz", "all_samples.npz"


def default_meter(model: object, split: Split, is_budgeted: bool = True) -> RiskMeter:
    """What `DBCCallback()` prepares. It is told of no groups."""
    options = Options()
    data = options.model.load(model, split.x, split.y, split.class_weight)
    features = Features(model, data, options.model, options.seed)
    return prepare_risk(features, options, is_budgeted=is_budgeted)


def record_samples(case: Case, split: Split, seed: int, folder: Path, file: str = SAMPLES) -> None:
    """`ALL_SAMPLES` has every stand-in, however costly the model."""
    meter = default_meter(model := build(case, split, seed), split, file == SAMPLES)
    by_epoch, arrays = [meter.samples() for _ in replay(model, case, folder)], {}
    for name, samples in zip(("row", "stand_in"), zip(*by_epoch, strict=True), strict=True):
        arrays[f"at_{name}s"] = np.array([sample.logits for sample in samples])
        arrays |= {f"{name}_targets": samples[0].targets, f"{name}_counts": samples[0].counts}
    facts = {"names": meter.stand_ins.names, "blind": meter.stand_ins.blind_because}
    np.savez(folder / "partial.npz", **arrays, facts=json.dumps(facts))
    (folder / "partial.npz").replace(folder / file)


def risks(path: Path) -> tuple[MetricHistory, list[Risk]]:
    """The stored logits, scored by the shipped formula: an empty history, and each epoch's risk."""
    with np.load(path) as file:
        stored = dict(file)
    rows, stand_ins = (
        [
            Sample(z, stored[f"{name}_targets"], stored[f"{name}_counts"])
            for z in stored[f"at_{name}s"]
        ]
        for name in ("row", "stand_in")
    )
    is_blind = json.loads(str(stored["facts"]))["blind"]
    basis = MeasurementConfig(learned_error=learned_error(rows[0]), can_tell=not is_blind)
    return MetricHistory(basis), list(map(score, rows, stand_ins))
