"""What the referee makes of each training row, without having seen that row or its group."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from keras_dbc.data.kinds import Kind
from keras_dbc.data.profile import DataProfile
from keras_dbc.models.features import Features
from keras_dbc.risk.referee import Referee
from keras_dbc.utils.budget import BUDGET, in_steps
from keras_dbc.utils.seeds import Seed

_WORD_SLOTS = 2**20 - 3  # a prime, so that the words of several texts seldom share one

View = Callable[[np.ndarray], Any]
"""Gives a matrix with a point for each of these rows of the model's inputs."""


class SecondOpinion:
    """It reads the texts or the other features, whichever say more about the labels.

    Where the rows are too many for one referee, two each judge the other's half of the groups.

    Attributes:
        evidence: As the referee's.
        wrong_share: A low and a high estimate of the share of labels that are wrong.
        reads_pixels: Whether it has to go by photos, about which it knows little.
    """

    def __init__(self, features: Features, profile: DataProfile, seed: int) -> None:
        data, near = features.inputs, profile.neighborhood
        groups = np.arange(len(data.labels)) if data.groups is None else data.groups
        if data.groups is None and near and near.groups is not None:
            groups[features.input_rows] = len(groups) + near.groups
        shuffled = data.shuffled_by_turns(rng := Seed.SECOND_OPINION.rng(seed))
        self._is_whole = len(shuffled) <= BUDGET.opinion_rows
        self._halves, samples = np.zeros(len(groups), int), [shuffled]
        if not self._is_whole:
            _, first, group = np.unique(groups[shuffled], return_index=True, return_inverse=True)
            self._halves[shuffled] = (
                rng.permutation(len(first))[first.argsort().argsort()][group] % 2
            )
            samples = [shuffled[self._halves[shuffled] != half] for half in (0, 1)]
        samples = [rows[: BUDGET.opinion_rows] for rows in samples]

        def fit(view: View, rows: np.ndarray) -> Referee:
            radius = near.radius if near and view is views.get("points") else 0
            facts = data.targets(rows), data.represented(rows), groups[rows]
            return Referee(view(rows), *facts, radius, n_choosing=BUDGET.opinion_rows // 3)

        views = _views(features, profile, samples[0])
        tried = {name: fit(view, samples[0]) for name, view in views.items()}
        name = max(tried, key=lambda name: tried[name].accuracy)
        self._view, self._n_choices = views[name], features.classifier.head.n_choices
        self._referees = [tried[name], *(fit(self._view, rows) for rows in samples[1:])]
        self._places = np.zeros(len(groups), int)
        self._places[shuffled] = np.arange(len(shuffled))
        self.evidence = min(referee.evidence for referee in self._referees)
        self.wrong_share = np.mean([referee.wrong_share for referee in self._referees], axis=0)
        self.reads_pixels = name == "points" and Kind.PHOTOS in profile.kinds

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """(n, decisions, choices), on a scale that says how sure the referee may be."""
        logits = np.zeros((len(rows), self._referees[0].held_out.shape[1], self._n_choices), "f")
        for half in np.unique(self._halves[rows]):
            referee, own = self._referees[half], np.flatnonzero(self._halves[rows] == half)
            if self._is_whole:
                scores = referee.held_out[self._places[rows]]
            else:
                scores = referee.scores(self._view(rows[own]))
            cells = np.ix_(own, np.arange(logits.shape[1]), referee.choices)
            logits[cells] = referee.calibration.logits(scores)
        return logits


def _views(features: Features, profile: DataProfile, sample: np.ndarray) -> dict[str, View]:
    views: dict[str, View] = {}
    if profile.columns(Kind.NUMBERS, Kind.PHOTOS, Kind.CATEGORIES, Kind.LETTERS):
        geometry = profile.geometry(Kind.PHOTOS)

        def points(rows: np.ndarray) -> np.ndarray:
            return geometry.of_leaves(features.of_rows(rows))

        views["points"] = lambda rows: geometry.projected(points, rows)
    if profile.columns(Kind.TOKENS, Kind.COUNTS):

        def words(rows: np.ndarray) -> sparse.csr_array:
            def step(part: slice) -> sparse.csr_array:
                return _words_held(features.of_rows(rows[part]), profile.kinds)

            return sparse.vstack(list(in_steps(step, len(rows), features.row_width)))

        rarity = 1 + np.log((1 + len(sample)) / (1 + words(sample).sum(axis=0)))

        def tf_idf(rows: np.ndarray) -> sparse.csr_array:
            matrix = words(rows) @ sparse.diags_array(rarity)
            return sparse.diags_array((matrix * matrix).sum(axis=1).clip(1e-9) ** -0.5) @ matrix

        views["words"] = tf_idf
    return views


def _words_held(leaves: Sequence[np.ndarray], kinds: Sequence[Kind]) -> sparse.csr_array:
    """A one for each word that a row's texts hold."""
    held = sparse.csr_array((len(leaves[0]), _WORD_SLOTS))
    for index, (leaf, kind) in enumerate(zip(leaves, kinds, strict=True)):
        if kind in (Kind.TOKENS, Kind.COUNTS):
            rows, places = (flat := leaf.reshape(len(leaf), -1)).nonzero()
            words = flat[rows, places].astype(np.int64) if kind is Kind.TOKENS else places
            slots = (words * len(leaves) + index) % _WORD_SLOTS
            held += sparse.csr_array((np.ones(len(rows)), (rows, slots)), held.shape)
    return held.sign()
