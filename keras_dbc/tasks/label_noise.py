"""Which labels are wrong, from predictions by models that did not train on them.

A row's true class is taken to follow a softmax of its held-out logits, made sharper or softer. Its
label is that class or, at some rate, any other. Classes that merely overlap are explained by the
softmax, so clean data has next to no such mistakes.

A model learns mistakes that follow a pattern, so its logits explain those too. They show instead
among the rows that it is surest of, where overlap has died away and a pattern has not.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

_LEAST_PROBABILITY = 1e-7
_MOST_FITTED = 2_000_000  # probabilities
_SUREST = 0.4  # of the rows that are predicted as a class
_SURE_PATTERN = 3.0  # standard errors
_POSSIBLE_PATTERN = 1.5
_FLAT = 0.8  # a mistake's rate among the surest rows, over that among the rest
_LEAST_EVIDENCE = 4.0  # the log likelihood that must be gained over a constant guess
_PATTERN_EVIDENCE = 2.0  # and by each possible pattern
_LEAST_RANKED_RATE = 0.02  # of labels that are drawn at random, for the scores but not the count
_MEMORISED = 0.98  # of the labels
_SHARES = np.array([[1], [2]])  # of the folds and the model, which disputes a label less lightly


class Judgement(NamedTuple):
    scores: np.ndarray  # the log odds that each label is wrong
    suggested: np.ndarray
    n_wrong: tuple[int, int, int] | None  # a low, the likeliest and a high count
    gain: float  # in log likelihood, over a constant guess
    are_right: np.ndarray  # the chance that each row's predicted class is its true one


class _Noise(NamedTuple):
    sharpness: float
    biases: np.ndarray  # (K,)
    table: np.ndarray  # (K, K) how often the line's class is labelled as the column's

    def log_priors(self, logits: np.ndarray) -> np.ndarray:
        return special.log_softmax(self.sharpness * logits + self.biases, axis=1)


def judge_labels(
    probabilities: np.ndarray,
    labels: np.ndarray,
    duplicates: np.ndarray,
    own: np.ndarray | None = None,
    referee: np.ndarray | None = None,
) -> Judgement:
    """
    Args:
        probabilities: (n, K) held out.
        labels: (n,) as they were given.
        duplicates: (n,) equal for rows with the same inputs, whose labels bear on each other.
        own: (n, K) by a model that may not have trained on these rows either.
        referee: (n, K) held out, by the referee.
    """
    by_folds = _judge(probabilities, labels, duplicates)
    if referee is not None:
        by_folds = _with_referee(by_folds, _judge(referee, labels, duplicates))
    if own is None or has_memorised(own, labels):
        return by_folds
    # A model that disputes labels has not memorised them all, and may know more than the folds.
    by_own = _judge(own, labels, duplicates)
    both = np.stack([by_folds.scores, by_own.scores])
    wrong = special.logsumexp(special.log_expit(both), axis=0, b=_SHARES)
    right = special.logsumexp(special.log_expit(-both), axis=0, b=_SHARES)
    suggested = np.where(by_own.scores > by_folds.scores, by_own.suggested, by_folds.suggested)
    counts = [found.n_wrong for found in (by_folds, by_own) if found.n_wrong]
    n_wrong = max(counts, key=lambda n: n[1], default=None)
    return by_folds._replace(scores=wrong - right, suggested=suggested, n_wrong=n_wrong)


def has_memorised(scores: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a model, with these logits or probabilities, agrees with nearly all the labels."""
    return bool(np.mean(scores.argmax(axis=-1) == labels) >= _MEMORISED)


def _with_referee(by_folds: Judgement, by_referee: Judgement) -> Judgement:
    """Each counts by how much of the labels it explains, so a weak referee has little say.

    The count stays that of the folds, which see more of the mistakes that follow a pattern.
    """
    if by_referee.gain < _LEAST_EVIDENCE:
        return by_folds
    share = by_referee.gain / (by_referee.gain + max(by_folds.gain, 0))
    scores = (1 - share) * by_folds.scores + share * by_referee.scores
    is_referee_surer = share * by_referee.scores > (1 - share) * by_folds.scores
    suggested = np.where(is_referee_surer, by_referee.suggested, by_folds.suggested)
    n_wrong = by_folds.n_wrong or by_referee.n_wrong
    return by_folds._replace(scores=scores, suggested=suggested, n_wrong=n_wrong)


def _judge(probabilities: np.ndarray, labels: np.ndarray, duplicates: np.ndarray) -> Judgement:
    logits = np.log(probabilities.astype(float).clip(_LEAST_PROBABILITY))
    logits -= logits.mean(axis=1, keepdims=True)
    surest = _surest(logits)
    noise, gain = _likeliest_noise(logits, labels, surest)

    # A table that all but rules out other mistakes would put one weak pattern above them all.
    cautious_table = noise.table.clip(min=_LEAST_RANKED_RATE / len(noise.table))
    scores, suggested = _log_odds(noise._replace(table=cautious_table), logits, labels, duplicates)
    posterior = special.softmax(_log_posterior(noise, logits, labels, duplicates), axis=1)
    are_right = posterior[np.arange(len(labels)), logits.argmax(axis=1)]
    if gain < _LEAST_EVIDENCE:
        return Judgement(scores, suggested, None, gain, are_right)
    fitted_scores, _ = _log_odds(noise, logits, labels, duplicates)
    chances = special.expit(fitted_scores)
    likeliest = chances.sum()
    low = chances[fitted_scores > 0].sum()
    disputed = len(labels) * np.mean(logits[surest].argmax(axis=1) != labels[surest])
    high = max(likeliest + np.sqrt(likeliest), disputed)
    n_wrong = round(low), round(likeliest), round(high)
    return Judgement(scores, suggested, n_wrong, gain, are_right)


def _log_posterior(
    noise: _Noise, logits: np.ndarray, labels: np.ndarray, duplicates: np.ndarray
) -> np.ndarray:
    """Of each row's true class, up to a constant."""
    _, duplicates = np.unique(duplicates, return_inverse=True)
    evidence = np.zeros((duplicates.max() + 1, logits.shape[1]))
    np.add.at(evidence, duplicates, np.log(noise.table.T)[labels])
    return noise.log_priors(logits) + evidence[duplicates]


def _log_odds(
    noise: _Noise, logits: np.ndarray, labels: np.ndarray, duplicates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """That each label is wrong, and the likeliest other class."""
    posterior = _log_posterior(noise, logits, labels, duplicates)
    given = np.arange(len(labels)), labels
    right = posterior[given]
    posterior[given] = -np.inf
    return special.logsumexp(posterior, axis=1) - right, posterior.argmax(axis=1)


def _surest(logits: np.ndarray) -> np.ndarray:
    """Whether each row is among those of its predicted class with the widest lead."""
    leads = np.diff(np.partition(logits, -2, axis=1)[:, -2:])[:, 0]
    predicted = logits.argmax(axis=1)
    is_sure = np.zeros(len(logits), bool)
    for choice in np.unique(predicted):
        own = predicted == choice
        is_sure[own] = leads[own] >= np.quantile(leads[own], 1 - _SUREST)
    return is_sure


def _likeliest_noise(
    logits: np.ndarray, labels: np.ndarray, surest: np.ndarray
) -> tuple[_Noise, float]:
    """A rare class has too few surest rows to prove a pattern, so all the rows then decide."""
    step = 1 + logits.size // _MOST_FITTED
    sure = _patterns(logits, labels, surest, _SURE_PATTERN)
    possible = _patterns(logits, labels, surest, _POSSIBLE_PATTERN)
    noise, gain = _fit_noise(logits[::step], labels[::step], sure)
    n_doubtful = np.count_nonzero(possible) - np.count_nonzero(sure)
    if n_doubtful:
        other_noise, other_gain = _fit_noise(logits[::step], labels[::step], possible)
        if other_gain - gain > _PATTERN_EVIDENCE * n_doubtful:
            return other_noise, other_gain
    return noise, gain


def _patterns(
    logits: np.ndarray, labels: np.ndarray, surest: np.ndarray, n_standard_errors: float
) -> np.ndarray:
    """(K, K) by how much more often than overlap and chance explain a class is labelled as another.

    Overlap goes both ways, and falls as a model gets surer.
    """
    n_classes = logits.shape[1]
    cells = logits.argmax(axis=1) * n_classes + labels

    def rates_among(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(cells[rows], minlength=n_classes**2).reshape(n_classes, n_classes)
        sizes = counts.sum(axis=1, keepdims=True).clip(min=1)
        return counts / sizes * (1 - np.eye(n_classes)), sizes

    rates, sizes = rates_among(surest)
    by_chance = (rates.sum() - rates - rates.T) / max(1, n_classes * (n_classes - 1) - 2)
    is_flat = (rates >= _FLAT * rates_among(~surest)[0]) & (n_classes > 2)
    explained = np.where(is_flat, by_chance, np.maximum(by_chance, rates.T))
    variances = (rates * (1 - rates) + 1 / sizes) / sizes
    spreads = np.sqrt(variances + np.where(is_flat, 0, variances.T))
    excess = np.where(rates - explained > n_standard_errors * spreads, rates - explained, 0)
    return excess / np.maximum(1, 2 * excess.sum(axis=1, keepdims=True))


def _fit_noise(
    logits: np.ndarray, labels: np.ndarray, patterns: np.ndarray
) -> tuple[_Noise, float]:
    """The likeliest with these patterns, and its log likelihood less that of a constant guess."""
    n_classes = logits.shape[1]
    patterned = patterns + np.diag(1 - patterns.sum(axis=1))

    def unpack(parameters: np.ndarray) -> _Noise:
        sharpness, at_random, *biases = parameters
        table = (1 - at_random) * patterned + at_random / n_classes
        return _Noise(sharpness, np.array(biases), table)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        noise = unpack(parameters)
        priors = np.exp(noise.log_priors(logits))
        joint = priors * noise.table.T[labels]
        likelihoods = joint.sum(axis=1)
        by_logit = priors - joint / likelihoods[:, None]
        by_rate = ((priors * patterned.T[labels]).sum(axis=1) - 1 / n_classes) / likelihoods
        by_bias = by_logit.sum(axis=0) + noise.biases
        value = noise.biases @ noise.biases / 2 - np.log(likelihoods).sum()
        return value, np.r_[np.vdot(by_logit, logits), by_rate.sum(), by_bias]

    start = np.r_[1, 0.1, np.zeros(n_classes)]
    bounds = [(0.01, 10), (1e-4, 0.95), *[(-10, 10)] * n_classes]
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 100})
    constant = len(labels) * stats.entropy(np.bincount(labels))
    return unpack(found.x), constant - found.fun
