"""A recorded run as `assess` and `compare` see it, and its true figures."""

import functools
from dataclasses import dataclass

import keras
import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

from benchmarks.stopping.report import Run
from keras_dbc.folds.choice import DEFAULT_FOLDS
from keras_dbc.folds.memory import Checkpoint, FoldPredictions, FoldRecord, FoldState
from keras_dbc.folds.splits import Fold, Splits
from keras_dbc.held_out.estimates import Estimates
from keras_dbc.models.held_out import HeldOutReader
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.scoring import OutputLayout, Predicted
from keras_dbc.models.signature import Signature
from keras_dbc.stopping.ranking import Bootstrap


def probabilities_of(logits: np.ndarray) -> np.ndarray:
    """Two classes have one output, as a model that is judged by AUC usually has."""
    probabilities = special.softmax(logits.astype("float32"), axis=1)
    return probabilities[:, 1:] if logits.shape[1] == 2 else probabilities


def targets_of(labels: np.ndarray, n_classes: int) -> np.ndarray:
    one_hot = np.eye(n_classes, dtype="float32")[labels]
    return one_hot[:, 1:] if n_classes == 2 else one_hot


def figures_of(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Keras pools all classes' outputs into one AUC."""
    targets = targets_of(labels, logits.shape[1])
    auc = roc_auc_score(targets.ravel(), probabilities_of(logits).ravel())
    return {"accuracy": np.mean(logits.argmax(axis=1) == labels), "auc": auc}


@functools.cache
def _scoring_model(width: int) -> keras.Model:
    """It only lends its compiled metrics."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(width)])
    loss = "binary_crossentropy" if width == 1 else "categorical_crossentropy"
    model.compile("sgd", loss, metrics=["accuracy", keras.metrics.AUC(name="auc")])
    return model


@dataclass
class Candidate:
    run: Run
    seed: int

    @property
    def epoch(self) -> int:
        return self.run.default.kept

    @property
    def test_accuracy(self) -> float:
        return self.run.accuracy[self.epoch]

    def true_figures(self, epoch: int) -> dict[str, float]:
        """On new rows like the training rows, whose labels are wrong as often."""
        logits = self.run.read("test_logits")[epoch]
        n_classes = logits.shape[1]
        n_repeats = 20 if self.run.case.noise else 1  # which averages out the draw of mistakes
        labels = self.run.read("y_test").repeat(n_repeats)
        rng = np.random.default_rng(0)
        is_wrong = rng.random(len(labels)) < self.run.case.noise
        labels = (labels + is_wrong * rng.integers(1, n_classes, len(labels))) % n_classes
        return figures_of(logits.repeat(n_repeats, axis=0), labels)

    @functools.cached_property
    def estimates(self) -> Estimates:
        """The library's own, from the recorded predictions."""
        run = self.run
        by_epoch = run.read("held_out_logits")
        rows = run.read("held_out")
        labels = run.read("y")
        leaves = [probabilities_of(by_epoch[self.epoch]), np.zeros(len(rows), "float32")]
        targets = (targets_of(labels[rows], by_epoch.shape[2]),)
        predicted = Predicted(targets, leaves, OutputLayout(0, (False, False)))
        held_out = FoldPredictions(rows, predicted, 1, {})
        figures = [
            figures_of(logits, labels[rows]) for logits in by_epoch[: run.default.epochs_run]
        ]
        numbers = np.arange(len(labels))
        folds = [Fold(np.setdiff1d(rows, own), own) for own in np.array_split(rows, DEFAULT_FOLDS)]
        record = FoldRecord(
            identity="",
            by_content=numbers,
            inputs=numbers,
            indices=numbers,
            splits=Splits(folds, run.read("groups")),
            curves={key: dict(enumerate(own[key] for own in figures)) for key in figures[0]},
            checkpoints={self.epoch: Checkpoint(Signature([], 0), FoldState({}, []), held_out)},
        )
        model = _scoring_model(leaves[0].shape[1])
        read = HeldOutReader(model, ModelOptions())
        return Estimates(read(record.recorded(self.epoch)), self.seed, record.curves, self.epoch)

    @functools.cached_property
    def standing(self) -> Bootstrap:
        return self.estimates.bootstraps["accuracy"]


Contest = list[Candidate]
