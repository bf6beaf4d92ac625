"""A simple model whose leave-one-out predictions have a closed form: kernel ridge regression.

With A = (K + λ/w)⁻¹ for the rows' weights w, the predictions for a group G of rows, by a model that
was fitted without them, are Y_G − (A_GG)⁻¹ (AY)_G. So it has an honest error with nothing held out,
and that error chooses the kernel's width, the ridge λ, and whether to standardise the features.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special
from scipy.cluster import hierarchy
from scipy.sparse import csgraph
from scipy.spatial.distance import squareform

from keras_dbc.risk.calibration import Calibration, calibrate
from keras_dbc.utils.algebra import products
from keras_dbc.utils.budget import BUDGET, in_steps

MIN_EVIDENCE = 2.0  # standard errors by which it must beat chance to be believed
GAMMAS = 0.03, 0.1, 0.4, 1.5, 5, 15, 50  # over the median squared distance
RIDGES = 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10
_START = 2, 5  # smooth, since a narrow kernel that predicts nothing is a local minimum
_STEPS, _MOST_STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0)), 8
_ROUGHER = (1, 0), (0, -1)  # the one step that more rows may allow
_ROUGHNESS = 0.01  # what a step must gain: blends lie near rows, where a rough fit repeats them
_REACH = 1e4  # times a usual row's largest value. Rounding swamps the distances of rows beyond it.
_SUREST = 0.25  # of the rows
_LEAST_RIDGE = 1e-3  # that float32 can take, whatever a row's weight

Place = tuple[int, int]  # in those two grids


class Fit(NamedTuple):
    error: float  # the weighted mean square of the held-out residuals
    held_out: np.ndarray  # (n, outputs) each row's prediction without its group
    coefficients: np.ndarray


def ridge_fit(k: np.ndarray, y: np.ndarray, ridges: np.ndarray, groups: np.ndarray) -> Fit:
    """`k` is overwritten. Each row has its own ridge, and weighs as the inverse of that."""
    k[np.diag_indices_from(k)] = 1 + np.maximum(ridges, _LEAST_RIDGE)
    factor = linalg.cholesky(k.T, lower=True, overwrite_a=True, check_finite=False)
    root = linalg.get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)[0]
    times = linalg.get_blas_funcs("trmm", [root])  # A is rootᵀ root
    coefficients = times(1, root, times(1, root, y, lower=True), lower=True, trans_a=True)
    residuals = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        block = root[:, rows := np.flatnonzero(groups == group)]
        residuals[rows] = np.linalg.solve(products(block.T, block.T), coefficients[rows])
    error = np.average(np.square(residuals).sum(axis=1), weights=1 / ridges)
    return Fit(float(error), y - residuals, coefficients)


class Referee:
    """
    Args:
        x: (n, d) the rows, in random order. Sparse ones are taken to be of like scale.
        targets: (n, decisions) their right answers.
        weights, groups: (n,) how much each counts, and the group that it is held out with.
        radius: If not 0, the groups are instead the clusters of rows about this near each other.
        n_choosing: The rows on which its settings are chosen, which is far quicker than on all.

    Attributes:
        held_out: (n, decisions, choices) each row's scores without its group.
        choices: The answers that occur in `targets`, to which scores refer.
        evidence: By how many standard errors its held-out predictions beat chance.
    """

    def __init__(
        self,
        x: Any,
        targets: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
        radius: float,
        n_choosing: int = BUDGET.referee_rows // 4,
    ) -> None:
        self.choices, codes = np.unique(targets, return_inverse=True)
        self._codes = codes.reshape(targets.shape)
        y = (self._codes[..., None] == np.arange(len(self.choices))).astype("f")
        self._weights = weights / np.median(weights)
        self._shares = np.average(y, axis=0, weights=weights)
        self._y = (y - self._shares).reshape(len(y), -1)
        few = slice(n_choosing)
        self._origin, self._size, self._unit = np.zeros(1), 1.0, np.ones(1)
        if is_dense := not sparse.issparse(x):
            self._origin = np.median(x[few], axis=0)
            self._size = np.median(np.abs(x[few] - self._origin).max(axis=1)) or 1.0
        self._x = x = self._placed(x)
        distances = _squared_distances(x, x)
        if radius:  # by average linkage, since copies of near rows would form one long chain
            tree = hierarchy.average(squareform(np.sqrt(distances), checks=False))
            groups = hierarchy.fcluster(tree, radius / self._size, "distance")
        together = (distances == 0) | (groups[:, None] == groups)
        self._groups = csgraph.connected_components(together, directed=False)[1]
        place, fit = self._climb(distances[few, few], _START)
        spread = np.subtract(*np.quantile(x[few], [0.99, 0.01], axis=0)) if is_dense else np.ones(1)
        if spread.max() > 3 * np.median(spread):  # so a few features may drown the rest
            scaled = x / (unit := np.where(spread > 0, spread, np.inf))
            other = self._climb(_squared_distances(scaled[few], scaled[few]), _START)
            if other[1].error < fit.error:
                self._x, self._unit, (place, fit) = scaled, unit, other
                distances = _squared_distances(scaled, scaled)
        if len(y) > len(fit.held_out):
            place, fit = self._climb(distances, place, _ROUGHER, most=1)
        self._kernel, self._gamma, self._fit = _kernel_for(distances), GAMMAS[place[0]], fit
        self.held_out = fit.held_out.reshape(-1, *self._shares.shape) + self._shares
        # Repeats may be the only sign of a majority, or one much repeated row may drown the rest.
        gains = (self._y * fit.held_out).sum(axis=1)
        self.evidence = max(_z_score(np.bincount(self._groups, gains * w)) for w in (1, weights))

    @functools.cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.held_out, self._codes, self._weights)

    @property
    def accuracy(self) -> float:
        """Of its calibrated held-out predictions."""
        right = self.calibration.logits(self.held_out).argmax(axis=2) == self._codes
        return float(np.average(right.mean(axis=1), weights=self._weights))

    @property
    def wrong_share(self) -> tuple[float, float]:
        """Of its labels: those that look drawn at random, and those it disputes where surest.

        The first errs low, as a weak referee takes noise for overlap, and the second high.
        """
        logits = self.calibration.logits(self.held_out)
        leads = np.diff(np.partition(logits, -2, axis=2)[..., -2:])[..., 0]
        weights = self._weights[:, None] * (leads >= np.quantile(leads, 1 - _SUREST))
        disputed = np.average(logits.argmax(axis=2) != self._codes, weights=weights)
        random = self.calibration.noise * (1 - 1 / len(self.choices))
        return min(random, float(disputed)), max(random, float(disputed))

    def _placed(self, x: Any) -> Any:
        if sparse.issparse(x):
            return x
        return ((x - self._origin) / self._size).clip(-_REACH, _REACH) / self._unit

    def _climb(
        self,
        distances: np.ndarray,
        start: Place,
        steps: Sequence[Place] = _STEPS,
        most: int = _MOST_STEPS,
    ) -> tuple[Place, Fit]:
        """The best place on the grid near `start`, for the rows whose distances are given."""
        rows, fits = slice(len(distances)), dict[Place, Fit]()
        kernel = _kernel_for(distances)

        def error(place: Place) -> float:
            if not (0 <= place[0] < len(GAMMAS) and 0 <= place[1] < len(RIDGES)):
                return np.inf
            if place not in fits:
                k = kernel(distances, GAMMAS[place[0]])
                ridges = RIDGES[place[1]] / self._weights[rows]
                fits[place] = ridge_fit(k, self._y[rows], ridges, self._groups[rows])
            return fits[place].error * (1 + _ROUGHNESS * (place[0] - place[1]))

        best = start
        for _ in range(most):
            near = [(best[0] + g, best[1] + r) for g, r in steps]
            before, best = best, min([best, *near], key=error)
            if best == before:
                break
        return best, fits[best]

    def scores(self, x: Any) -> np.ndarray:
        """(m, decisions, choices). They are near the probability of each choice."""

        def step(rows: slice) -> np.ndarray:
            distances = _squared_distances(self._placed(x[rows]), self._x)
            return products(self._kernel(distances, self._gamma), self._fit.coefficients.T)

        scores = np.concatenate(list(in_steps(step, x.shape[0], self._x.shape[0])))
        return scores.reshape(-1, *self._shares.shape) + self._shares


def _z_score(gains: np.ndarray) -> float:
    """Of their mean, by a t-test. Groups predict each other, which up to doubles its variance."""
    if len(gains) < 2 or not gains.std():
        return 0.0
    t = gains.mean() / np.sqrt(2 * gains.var(ddof=1) / len(gains))
    return float(-special.ndtri(special.stdtr(len(gains) - 1, -t)))


def _squared_distances(a: Any, b: Any) -> np.ndarray:
    distances = products(a, b)
    distances *= -2
    distances += (a * a).sum(axis=1)[:, None]
    distances += (b * b).sum(axis=1)
    return distances.clip(0, 1e30, out=distances).astype(np.float32)


def _kernel_for(distances: np.ndarray) -> Callable[[np.ndarray, float], np.ndarray]:
    sample = distances[:256, :256]
    usual = np.median(sample[sample > 0]) if sample.any() else np.inf
    # ModelSplit off below, since arithmetic on tinier numbers is many times slower.
    return lambda squared, gamma: np.exp(np.maximum(squared * np.float32(-gamma / usual), -20))
