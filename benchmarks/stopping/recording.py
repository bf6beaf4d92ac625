"""Replays a run's stored weights through the shipped stand-ins, and stores the logits."""

import json
from pathlib import Path

import numpy as np

from benchmarks.datasets.split import Split
from benchmarks.stopping.cases import Case
from benchmarks.stopping.models import build
from benchmarks.stopping.training import replay
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.risk import prepare_risk
from keras_dbc.risk.score import Risk, Sample, learned_error, score
from keras_dbc.risk.stand_ins import blend, categories, shift, words
from keras_dbc.risk.stand_ins.base import CLEAR_RISE
from keras_dbc.stopping.history import Basis, History

_STRATEGIES = blend.Blend, categories.BorrowedCategories, shift.Shift, words.SwappedTokens
_CLEAR_RISES = {strategy.name: strategy.clear_rise for strategy in _STRATEGIES}


def record_logits(case: Case, split: Split, seed: int, folder: Path) -> None:
    model, options = build(case, split, seed), Options()
    meter = prepare_risk(options.features(model, split.x, split.y), options)
    stand_ins = meter.stand_ins
    by_epoch = [meter.samples() for _ in replay(model, case, folder)]
    arrays = {}
    for name, samples in zip(("row", "stand_in"), zip(*by_epoch, strict=True), strict=True):
        arrays[f"at_{name}s"] = np.array([sample.logits for sample in samples])
        arrays |= {f"{name}_targets": samples[0].targets, f"{name}_counts": samples[0].counts}
    facts = {"names": stand_ins.names, "blind": stand_ins.blind_because is not None}
    np.savez(folder / "partial.npz", **arrays, facts=json.dumps(facts))
    (folder / "partial.npz").replace(folder / "logits.npz")


def risks(folder: Path) -> tuple[History, list[Risk]]:
    """The stored logits, scored by the shipped formula: an empty history, and each epoch's risk."""
    with np.load(folder / "logits.npz") as stored:
        facts = json.loads(str(stored["facts"]))
        rows, stand_ins = (
            [
                Sample(z, stored[f"{name}_targets"], stored[f"{name}_counts"])
                for z in stored[f"at_{name}s"]
            ]
            for name in ("row", "stand_in")
        )
    clear_rise = max((_CLEAR_RISES[name] for name in facts["names"]), default=CLEAR_RISE)
    basis = Basis("", None, learned_error(rows[0]), clear_rise, not facts["blind"])
    return History(basis), list(map(score, rows, stand_ins))
