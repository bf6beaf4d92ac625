"""What the referee predicts for each training row, without having seen that row or its group."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from keras_dbc.data.kinds import Kind
from keras_dbc.data.neighborhood import Neighborhood
from keras_dbc.data.profile import DataProfile
from keras_dbc.models.features import Features
from keras_dbc.risk.referee import Matrix, Referee
from keras_dbc.utils.budget import BUDGET, in_steps
from keras_dbc.utils.seeds import Seed
from keras_dbc.utils.sorting import numbered_as_they_occur

# Words are hashed into a prime number of slots, so that those of several texts seldom share one.
_WORD_SLOTS = 2**20 - 3
_POINTS = "points"
_WORDS = "words"

Vectorizer = Callable[[np.ndarray], Matrix]
"""Gives a matrix with a vector for each of these rows of the model's inputs."""


class SecondOpinion:
    """Held-out predictions for all the training rows, by one referee or two.

    It reads the texts or the other features, whichever say more about the labels. Where the rows
    are too many for one referee, the groups are halved, and each half's referee judges the other.

    Attributes:
        reads_pixels: Whether it has to go by photos, about which it knows little.
    """

    def __init__(self, features: Features, profile: DataProfile, seed: int) -> None:
        data = features.inputs
        neighborhood = profile.neighborhood
        groups = _groups_of(features, neighborhood)
        rng = Seed.SECOND_OPINION.rng(seed)
        shuffled = data.shuffled_by_turns(rng)
        self._n_choices = features.classifier.head.n_choices
        self._shuffled_index = np.zeros(len(groups), int)
        self._shuffled_index[shuffled] = np.arange(len(shuffled))

        self._has_one_referee = len(shuffled) <= BUDGET.opinion_rows
        self._halves = np.zeros(len(groups), int)
        training_rows = [shuffled]
        if not self._has_one_referee:
            halves = _random_halves(groups[shuffled], rng)
            self._halves[shuffled] = halves
            training_rows = [shuffled[halves != half][: BUDGET.opinion_rows] for half in (0, 1)]
        vectorizers = _vectorizers(features, profile, training_rows[0])

        def fit(name: str, rows: np.ndarray) -> Referee:
            return Referee(
                vectorizers[name](rows),
                data.targets(rows),
                data.represented(rows),
                groups[rows],
                radius=neighborhood.radius if neighborhood and name == _POINTS else 0,
                n_choosing=BUDGET.opinion_rows // 3,
            )

        candidates = {name: fit(name, training_rows[0]) for name in vectorizers}
        best = max(candidates, key=lambda name: candidates[name].accuracy)
        self._vectorize = vectorizers[best]
        self._referees = [candidates[best]]
        if not self._has_one_referee:
            self._referees.append(fit(best, training_rows[1]))
        self.reads_pixels = best == _POINTS and Kind.PHOTOS in profile.kinds

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """(n, decisions, choices), on a scale that says how sure the referee may be."""
        n_decisions = self._referees[0].held_out.shape[1]
        logits = np.zeros((len(rows), n_decisions, self._n_choices), np.float32)
        for half in np.unique(self._halves[rows]):
            referee = self._referees[half]
            in_half = np.flatnonzero(self._halves[rows] == half)
            if self._has_one_referee:
                scores = referee.held_out[self._shuffled_index[rows]]
            else:
                scores = referee.scores(self._vectorize(rows[in_half]))
            cells = np.ix_(in_half, np.arange(n_decisions), referee.choices)
            logits[cells] = referee.calibration.logits(scores)
        return logits


def _groups_of(features: Features, neighborhood: Neighborhood | None) -> np.ndarray:
    """Each row's group: the user's, or else that of its near-duplicates, or else one of its own."""
    data = features.inputs
    if data.groups is not None:
        return data.groups
    groups = np.arange(len(data.labels))
    if neighborhood and neighborhood.groups is not None:
        groups[features.input_rows] = len(groups) + neighborhood.groups
    return groups


def _random_halves(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """0 or 1 for each row, and the same for all the rows of a group."""
    numbers = numbered_as_they_occur(groups)  # The user's ids must not affect the draw.
    return rng.permutation(numbers.max() + 1)[numbers] % 2


def _vectorizers(
    features: Features, profile: DataProfile, sample: np.ndarray
) -> dict[str, Vectorizer]:
    vectorizers = {}
    if profile.columns(Kind.NUMBERS, Kind.PHOTOS, Kind.CATEGORIES, Kind.LETTERS):
        vectorizers[_POINTS] = _point_vectorizer(features, profile)
    if profile.columns(Kind.TOKENS, Kind.COUNTS):
        vectorizers[_WORDS] = _tf_idf_vectorizer(features, profile, sample)
    return vectorizers


def _point_vectorizer(features: Features, profile: DataProfile) -> Vectorizer:
    geometry = profile.geometry(Kind.PHOTOS)

    def points(rows: np.ndarray) -> np.ndarray:
        return geometry.of_leaves(features.of_rows(rows))

    return lambda rows: geometry.projected(points, rows)


def _tf_idf_vectorizer(features: Features, profile: DataProfile, sample: np.ndarray) -> Vectorizer:
    """The words' frequencies are counted in the rows of `sample`."""

    def words(rows: np.ndarray) -> sparse.csr_array:
        def words_in(part: slice) -> sparse.csr_array:
            return _bag_of_words(features.of_rows(rows[part]), profile.kinds)

        return sparse.vstack(list(in_steps(words_in, len(rows), features.row_width)))

    idf = 1 + np.log((1 + len(sample)) / (1 + words(sample).sum(axis=0)))

    def tf_idf(rows: np.ndarray) -> sparse.csr_array:
        matrix = words(rows) @ sparse.diags_array(idf)
        squared_norms = (matrix * matrix).sum(axis=1).clip(1e-9)
        return sparse.diags_array(squared_norms**-0.5) @ matrix

    return tf_idf


def _bag_of_words(leaves: Sequence[np.ndarray], kinds: Sequence[Kind]) -> sparse.csr_array:
    """A one for each word that a row's texts hold."""
    counts = sparse.csr_array((len(leaves[0]), _WORD_SLOTS))
    for index, (leaf, kind) in enumerate(zip(leaves, kinds, strict=True)):
        if kind in (Kind.TOKENS, Kind.COUNTS):
            flat = leaf.reshape(len(leaf), -1)
            rows, columns = flat.nonzero()
            words = flat[rows, columns].astype(np.int64) if kind is Kind.TOKENS else columns
            slots = (words * len(leaves) + index) % _WORD_SLOTS
            counts += sparse.csr_array((np.ones(len(rows)), (rows, slots)), counts.shape)
    return counts.sign()
