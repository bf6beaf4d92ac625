"""What judges the labels of training rows besides folds: the model itself, and the referee."""

from typing import NamedTuple

import numpy as np
from scipy import special

from keras_dbc.analysis.margins import for_all_rows
from keras_dbc.data.hashing import scan
from keras_dbc.data.outputs import choose_output
from keras_dbc.folds.rows import Rows
from keras_dbc.models.features import Features
from keras_dbc.models.losses import output_names
from keras_dbc.models.options import Options
from keras_dbc.models.profiling import profile_of
from keras_dbc.risk.second_opinion import SecondOpinion
from keras_dbc.tasks import Classes, Evidence, Predictions, Suspects, Tags
from keras_dbc.tasks.label_noise import has_memorised
from keras_dbc.utils import randomness
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import LeftOutError

_WAYS = "Pass folds=5, or validation_data= to judge rows that the model never trained on"


class Opinions(NamedTuple):
    """The suspects, and how strongly each of the two alone disputes each one's label."""

    suspects: Suspects  # its rows are those of `features.inputs`
    model_scores: np.ndarray
    referee_scores: np.ndarray


def own_outputs(features: Features, rows: Rows) -> np.ndarray:
    """The model's, for each of the rows."""
    model = features.caller.model
    x = features.caller.packed(rows.data.take(rows.indices), as_ragged=False)
    with randomness.preserved():
        outputs = model.predict(x, verbose=0)
    return choose_output(outputs, features.caller.output, output_names(model), "The model's output")


def judge_without_folds(features: Features, options: Options) -> Opinions:
    """The referee's predictions are held out too, so they take the place of the folds'."""
    data = features.inputs
    if not data.task.has_risk:
        raise LeftOutError(f"these targets have no referee, and the model has no folds. {_WAYS}")
    if 4 * len(data.labels) * features.classifier.head.n_classes > BUDGET.sample:
        raise LeftOutError(f"the predictions for so many rows and classes would not fit. {_WAYS}")
    referee = SecondOpinion(
        features, profile_of(features, options.seed, options.stand_ins), options.seed
    )
    by_model, by_referee = for_all_rows(features, lambda at, logits: (logits, referee.logits(at)))

    # Only the distinct rows were judged, so each row takes the result of the one that it equals.
    index_in_order = np.empty(len(data.labels), np.int64)
    index_in_order[data.order] = np.arange(len(data.order))
    rows = np.flatnonzero(data.originals >= 0)
    by_model = by_model[index_in_order[data.originals[rows]]]
    by_referee = by_referee[index_in_order[data.originals[rows]]]
    targets = data.targets(rows)
    if referee.reads_pixels and has_memorised(by_model, targets):
        raise LeftOutError(
            "the model gets nearly all its training labels, so it may have memorised the wrong "
            f"ones too, and the referee knows little about photos. {_WAYS}"
        )

    task = Classes(takes_logits=True)
    if not data.task.has_one_class:
        task = Tags(np.empty(0), np.empty(0), takes_logits=True)  # type: ignore[assignment]
    held_out = Predictions(targets, _as_outputs(by_referee), np.ones(len(rows)))
    found = task.suspects(held_out, Evidence(scan(data.columns)[0][rows], _as_outputs(by_model)))
    decisions = np.zeros(len(rows), int) if found.tags is None else found.tags
    scores = (_doubts(logits, targets, decisions) for logits in (by_model, by_referee))
    return Opinions(found._replace(rows=rows), *scores)


def _as_outputs(logits: np.ndarray) -> np.ndarray:
    """A logit for each class, or for each tag."""
    return logits[:, 0] if logits.shape[1] == 1 else logits[..., 1] - logits[..., 0]


def _doubts(logits: np.ndarray, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """The log odds against each row's label."""
    rows = np.arange(len(logits))
    logits = logits[rows, decisions].astype(float)
    given = rows, targets[rows, decisions]
    own = logits[given]
    logits[given] = -np.inf
    return special.logsumexp(logits, axis=1) - own
