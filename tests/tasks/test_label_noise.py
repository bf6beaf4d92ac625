import numpy as np
import pytest
from scipy import special
from sklearn.metrics import average_precision_score

from keras_dbc.tasks import Evidence, Predictions, Tags
from keras_dbc.tasks.label_noise import judge_labels

pytestmark = pytest.mark.any_backend
N = 3000


def truth(seed, sharpness, n_classes=4):
    """Exact probabilities, and classes that are drawn from them."""
    rng = np.random.default_rng(seed)
    logits = sharpness * rng.normal(size=(N, n_classes))
    return special.softmax(logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0, 0.1, 0.3])
def test_mistakes_are_counted_and_overlap_is_not(seed, share):
    probabilities, classes = truth(seed, 4)
    is_wrong = np.arange(N) < share * N
    labels = (classes + is_wrong * (1 + np.arange(N) % 3)) % 4
    _, count, _ = judge_labels(probabilities, labels, np.arange(N)).n_wrong
    assert count == pytest.approx(is_wrong.sum(), rel=0.2, abs=0.01 * N)


def test_predictions_that_know_nothing_give_no_count():
    assert judge_labels(truth(0, 1)[0], truth(1, 1)[1], np.arange(N)).n_wrong is None


def test_a_copy_that_disagrees_with_the_others_is_suspect():
    probabilities, labels = truth(0, 4)
    probabilities[:5] = 0.25
    labels[:5] = 2, 2, 0, 2, 2
    found = judge_labels(probabilities, labels, np.arange(N).clip(4))
    assert (found.scores[:5] > 0).tolist() == [False, False, True, False, False]
    assert found.suggested[2] == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_referee_that_knows_improves_the_ranking_and_one_that_does_not_has_no_say(seed):
    exact, classes = truth(seed, 4)
    is_wrong = np.arange(N) < 0.2 * N
    labels = (classes + is_wrong * (1 + np.arange(N) % 3)) % 4
    noises = np.random.default_rng(seed + 9).normal(0, 3, (2, N, 4))
    folds, knowing = special.softmax(np.log(exact) + noises, axis=2)
    alone, helped, unhelped = (
        judge_labels(folds, labels, np.arange(N), referee=referee)
        for referee in (None, knowing, truth(seed + 20, 4)[0])
    )
    precisions = [average_precision_score(is_wrong, found.scores) for found in (alone, helped)]
    assert precisions[1] > precisions[0] + 0.05
    assert helped.n_wrong == alone.n_wrong
    np.testing.assert_array_equal(unhelped.scores, alone.scores)


def test_a_weak_pattern_does_not_outrank_a_label_that_is_plainly_wrong():
    probabilities, labels = truth(0, 6)
    is_patterned = (labels == 0) & (np.arange(N) % 8 == 0)
    labels[is_patterned] = 1
    probabilities[:, :2] += probabilities[:, :1] * [-1 / 8, 1 / 8]
    probabilities[:2] = [0.7, 0.3, 0, 0], [0, 0, 0.997, 0.003]
    labels[:2] = 1, 3
    scores = judge_labels(probabilities, labels, np.arange(N)).scores
    assert scores[1] > scores[0]


def test_a_tag_that_is_often_left_out_is_counted():
    rng = np.random.default_rng(0)
    tags = rng.random((N, 3)) < 0.3
    is_left_out = tags & (rng.random((N, 3)) < [0.3, 0, 0])
    outputs = special.expit(
        special.logit(np.where(tags, [0.7, 0.99, 0.99], 0.01)) + rng.normal(0, 0.3, (N, 3))
    )
    predictions = Predictions(1.0 * (tags & ~is_left_out), outputs, np.ones(N))
    found = Tags(np.arange(0), np.empty((0, 3)), False).suspects(
        predictions, Evidence(np.arange(N))
    )
    assert found.n_wrong[1] == pytest.approx(is_left_out.sum(), rel=1 / 3)
    assert is_left_out[found.rows, found.tags][found.scores > 0].mean() > 0.95
