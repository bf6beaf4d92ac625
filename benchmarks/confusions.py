"""Whether the report's most confused classes are those that the test set confuses."""

import argparse
import warnings
from pathlib import Path

import keras
from scipy import stats
from sklearn.metrics import confusion_matrix

from benchmarks.datasets.split import Split
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import TUNING, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.training import logits_of
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning

CASES = ("fashion-mlp-0", "letters-mlp+cosine-0", "Crop-mlp-0", "cifar10n1000-head-0")


def rank_correlation(case: Case, split: Split) -> float:
    model = build(case, split, 0)
    callback = DBCCallback()
    callbacks = [callback, DBCEarlyStopping(verbose=0)]
    model.fit(split.x, split.y, case.batch_size, case.epochs, callbacks=callbacks, verbose=0)
    predicted = logits_of(model, split.x_test, len(split.y_test)).argmax(axis=1)
    matrix = confusion_matrix(split.y_test, predicted)
    report = callback.report()
    on_test = [matrix[a, b] + matrix[b, a] for a, b in report.confusions]
    return stats.spearmanr(report.confusion_rates, on_test).statistic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)
    for case in TUNING:
        if case.name in CASES:
            split = inputs.load(case, 0, args.data, args.cache)
            print(f"{case.name}: Spearman {rank_correlation(case, split):.2f}", flush=True)
            keras.backend.clear_session()


if __name__ == "__main__":
    main()
