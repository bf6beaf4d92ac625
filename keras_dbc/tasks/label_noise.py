"""Which labels are wrong, from predictions by models that did not train on them.

A row's true class is taken to follow a softmax of its held-out logits, made sharper or softer, and
its label to follow from that by a table of how often each class is labelled as each other. So
mistakes may follow a pattern. Classes that merely overlap are explained by the softmax.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special, stats

_LEAST_PROBABILITY = 1e-7
_MOST_FITTED = 2_000_000  # probabilities
_MOST_PAIRED = 100  # classes, beyond which all mistakes have one rate
_PATTERN_PRICE = 0.1  # of the squared log ratio of one mistake's rate to the usual rate
_BIAS_PRICE = 1.0
_SHARPNESS_PRICE = 2.0
_LEAST_EVIDENCE = 4.0  # the log likelihood that must be gained over a constant guess
_WEAK_FOLDS = 0.6  # their accuracy on the labels that the model itself agrees with


class Judgement(NamedTuple):
    scores: np.ndarray  # the log odds that each label is wrong
    suggested: np.ndarray
    n_wrong: tuple[int, int, int] | None


class _Noise(NamedTuple):
    sharpness: float
    biases: np.ndarray  # (K,)
    table: np.ndarray  # (K, K) how often the line's class is labelled as the column's

    def log_priors(self, logits: np.ndarray) -> np.ndarray:
        return special.log_softmax(self.sharpness * logits + self.biases, axis=1)


def judge_labels(
    probabilities: np.ndarray, labels: np.ndarray, own: np.ndarray | None, copies: np.ndarray
) -> Judgement:
    """
    Args:
        probabilities: (n, K) held out.
        labels: (n,) as they were given.
        own: (n, K) by a model that may not have trained on these rows either, or None.
        copies: (n,) equal for rows with the same inputs, whose labels are evidence for each other.
    """
    if own is not None:
        probabilities = _with_own(probabilities, own, labels)
    logits = np.log(probabilities.astype(float).clip(_LEAST_PROBABILITY))
    logits -= logits.mean(axis=1, keepdims=True)
    step = 1 + logits.size // _MOST_FITTED
    noise, gain = _fit_noise(logits[::step], labels[::step])

    _, copies = np.unique(copies, return_inverse=True)
    evidence = np.zeros((copies.max() + 1, logits.shape[1]))
    np.add.at(evidence, copies, np.log(noise.table.T[labels]))
    posterior = noise.log_priors(logits) + evidence[copies]
    given = np.arange(len(labels)), labels
    right = posterior[given]
    posterior[given] = -np.inf
    scores = special.logsumexp(posterior, axis=1) - right
    chances = special.expit(scores)
    likeliest = chances.sum()
    low = min(likeliest, chances[scores > 0].sum())
    high = max(likeliest, np.sum(logits.argmax(axis=1) != labels))
    counts = round(low), round(likeliest), round(min(high, 2 * likeliest - low))
    return Judgement(scores, posterior.argmax(axis=1), counts if gain >= _LEAST_EVIDENCE else None)


def _with_own(held_out: np.ndarray, own: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A model that disputes labels has not memorised them, and may know far more than the folds."""
    agrees = own.argmax(axis=1) == labels
    is_right = held_out.argmax(axis=1) == labels
    if agrees.any() and agrees.mean() < 0.98 and is_right[agrees].mean() < _WEAK_FOLDS:
        return own
    return held_out


def _fit_noise(logits: np.ndarray, labels: np.ndarray) -> tuple[_Noise, float]:
    """The likeliest, and its log likelihood less that of a constant guess."""
    n_classes = logits.shape[1]
    is_mistake = ~np.eye(n_classes, dtype=bool)
    n_patterns = n_classes**2 if n_classes <= _MOST_PAIRED else 0
    by_label = sparse.csr_array(
        (np.ones(len(labels)), (labels, np.arange(len(labels)))), (n_classes, len(labels))
    )

    def unpack(parameters: np.ndarray) -> tuple[_Noise, np.ndarray]:
        log_sharpness, usual = parameters[:2]
        biases = parameters[2 : 2 + n_classes]
        patterns = parameters[2 + n_classes :]
        mistakes = usual + (patterns.reshape(is_mistake.shape) if n_patterns else 0)
        table = special.softmax(mistakes * is_mistake, axis=1)
        return _Noise(np.exp(log_sharpness), biases, table), patterns

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        noise, patterns = unpack(parameters)
        priors = np.exp(noise.log_priors(logits))
        joint = priors * noise.table.T[labels]
        likelihoods = joint.sum(axis=1)
        posteriors = joint / likelihoods[:, None]
        by_logit = priors - posteriors
        counts = (by_label @ posteriors).T
        by_mistake = (counts.sum(axis=1, keepdims=True) * noise.table - counts) * is_mistake
        prices = _SHARPNESS_PRICE * parameters[0] ** 2 + _BIAS_PRICE * noise.biases @ noise.biases
        prices += _PATTERN_PRICE * patterns @ patterns
        slopes = [
            [noise.sharpness * np.vdot(by_logit, logits) + 2 * _SHARPNESS_PRICE * parameters[0]],
            [by_mistake.sum()],
            by_logit.sum(axis=0) + 2 * _BIAS_PRICE * noise.biases,
            by_mistake.ravel()[:n_patterns] + 2 * _PATTERN_PRICE * patterns,
        ]
        return prices - np.log(likelihoods).sum(), np.concatenate(slopes)

    start = np.zeros(2 + n_classes + n_patterns)
    start[1] = np.log(0.1 / (n_classes - 1))
    bounds = [(-5, 3), (-15, -np.log(n_classes - 1) / 2), *[(-10, 10)] * (len(start) - 2)]
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 100})
    constant = len(labels) * stats.entropy(np.bincount(labels))
    return unpack(found.x)[0], constant - found.fun
