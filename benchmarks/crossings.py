"""How exact the search is, and how many forward passes it takes."""

import argparse
import json
import warnings
from pathlib import Path
from unittest import mock

import keras
import numpy as np

from benchmarks.stopping import inputs
from benchmarks.stopping.cases import PHOTOS, SIGNALS, SMALL, TEXT, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.report import print_table
from keras_dbc import DBCWarning
from keras_dbc.boundary.brackets import TOLERANCE
from keras_dbc.boundary.hints import Hints
from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.preparing import find_feature_space
from keras_dbc.boundary.sets import draw_sets
from keras_dbc.models.options import Options

N_SETS = 400
SEED = 1  # The search was tuned with seed 0.
CASES = [
    Case(SMALL, "penbased", "mlp", 0, 20, rows=1000),
    Case(SMALL, "contraceptive", "mlp", 0, 40),
    Case(SMALL, "magic", "mlp", 0.2, 40, rows=1000),
    Case(SIGNALS, "Strawberry", "mlp", 0.2, 30, short=True),
    Case(SIGNALS, "FaceAll", "cnn", 0, 30, short=True),
    Case(TEXT, "trec", "textcnn", 0, 4, rows=2000),
    Case(TEXT, "sst2", "bag", 0, 6, rows=2000),
    Case(TEXT, "trec", "lstm", 0.2, 6, rows=2000),
    Case(PHOTOS, "cifar10n", "cnn", "real", 6, rows=3000),
    Case(PHOTOS, "cats_dogs", "cnn", 0, 6, rows=2000),
]


def share_exact(meter: BoundaryMeter, found: Boundary) -> float:
    """The share of crossings within `TOLERANCE` of which the model gives both answers."""
    is_valid = np.isfinite(found.scores)
    by_source = np.argsort(meter.data.ids)
    rows = by_source[np.searchsorted(meter.data.ids, found.rows[is_valid], sorter=by_source)]
    distinct, places = np.unique(rows, return_inverse=True)
    ends = places[:, 1:].ravel()
    size = found.crossings.shape[1]
    segments = np.column_stack([places[:, 0].repeat(size), ends, ends])
    classes = found.classes[1, is_valid].repeat(size)
    is_inside = []
    with meter.engine.measuring():
        table = meter.engine.points(meter.data.take(distinct))
        for offset in (-TOLERANCE, 0, TOLERANCE):
            t = (found.crossings[is_valid].ravel() + offset).clip(0, 1)
            logits = meter.engine.mixed_logits(table, segments, np.c_[1 - t, t / 2, t / 2])
            is_inside.append(logits[:, 0].argmax(axis=1) == classes)
    return float(np.mean(np.any(is_inside, axis=0) & ~np.all(is_inside, axis=0)))


def counted(meter: BoundaryMeter, hints: Hints | None) -> tuple[Boundary, float]:
    """A measurement, and its passes for each segment, without those of the rows themselves."""
    engine = meter.engine
    with mock.patch.object(engine, "mixed_logits", wraps=engine.mixed_logits) as passes:
        found = meter.measure(hints=hints)
    n_passes = sum(len(call.args[1]) for call in passes.call_args_list)
    return found, n_passes / np.isfinite(found.hints.shift).sum()


def run(case: Case, folder: Path, cache: Path) -> list[str]:
    split = inputs.load(case, SEED, folder, cache)
    model = build(case, split, SEED)
    model.fit(split.x, split.y, epochs=case.epochs - 1, verbose=0)
    options = Options()
    space = find_feature_space(options.features(model, split.x, split.y), options.model)
    sets = draw_sets(space.data, N_SETS, options.n_neighbors, SEED, with_spares=True)
    meter, reference = (
        BoundaryMeter(space.classifier, space.data, sets, method)
        for method in ("interpolation", "bisection")
    )
    last_epochs = meter.measure().hints
    model.fit(split.x, split.y, verbose=0)
    expected = reference.measure()
    row = [case.name, str(np.isfinite(expected.scores).sum())]
    for hints in (None, last_epochs):
        found, passes = counted(meter, hints)
        difference = np.nanmean(found.scores) - np.nanmean(expected.scores)
        row += [f"{passes:.1f}", f"{share_exact(meter, found):.2%}", f"{difference:+.4f}"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--cache", type=Path, default=Path(".cache/crossings"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)
    rows = []
    for case in CASES:
        stored = args.cache / f"{case.name}.json"
        if not stored.exists():
            stored.write_text(json.dumps(run(case, args.data, args.cache)))
            keras.backend.clear_session()
        rows.append(json.loads(stored.read_text()))
    columns = ["Passes", "Within 1/256", "DBC less bisection's"]
    later = [f"{name}, from the last epoch" for name in columns]
    print_table(["Run", "Valid sets", *columns, *later], rows)


if __name__ == "__main__":
    main()
