"""A simple model whose leave-one-out predictions have a closed form: kernel ridge regression.

With A = (K + λ/w)⁻¹ for the rows' weights w, the predictions for a group G of rows, by a model that
was fitted without them, are Y_G − (A_GG)⁻¹ (AY)_G. So it has an honest error with nothing held out,
and that error chooses the kernel's width, the ridge λ, and whether to standardise the features.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse, special
from scipy.cluster import hierarchy
from scipy.sparse import csgraph
from scipy.spatial.distance import squareform

from keras_dbc.risk.calibration import Calibration, calibrate
from keras_dbc.utils.algebra import products
from keras_dbc.utils.budget import BUDGET, in_steps

Matrix: TypeAlias = np.ndarray | sparse.csr_array

# The referee is believed only if it beats chance by this many standard errors.
MIN_EVIDENCE = 2.0
# The RBF kernel's gamma is one of these, divided by the median squared distance.
GAMMAS = 0.03, 0.1, 0.4, 1.5, 5, 15, 50
RIDGES = 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10


class _Setting(NamedTuple):
    """Indices into `GAMMAS` and `RIDGES`, or a step from one such pair to another."""

    gamma: int
    ridge: int


# The search starts from a smooth fit, as a narrow kernel that predicts nothing is a local minimum.
_START = _Setting(gamma=2, ridge=5)
_ALL_STEPS = _Setting(0, 1), _Setting(1, 0), _Setting(0, -1), _Setting(-1, 0)
_ROUGHER_STEPS = _Setting(1, 0), _Setting(0, -1)
_MAX_STEPS = 8
# A step to a rougher fit must gain this much. Blends lie near rows, which a rough fit repeats.
_ROUGHNESS_PENALTY = 0.01
# Values are clipped at this many times a usual row's largest, or rounding would swamp distances.
_MAX_VALUE = 1e4
# Float32 cannot take a smaller ridge, whatever a row's weight.
_MIN_RIDGE = 1e-3


class Fit(NamedTuple):
    error: float  # the weighted mean square of the held-out residuals
    held_out: np.ndarray  # (n, outputs) each row's prediction without its group
    coefficients: np.ndarray


def ridge_fit(k: np.ndarray, y: np.ndarray, ridges: np.ndarray, groups: np.ndarray) -> Fit:
    """Fit `y` with the kernel matrix `k`, which is overwritten.

    Each row has its own ridge, and its weight is the inverse of that.
    """
    k[np.diag_indices_from(k)] = 1 + np.maximum(ridges, _MIN_RIDGE)
    factor = linalg.cholesky(k.T, lower=True, overwrite_a=True, check_finite=False)
    invert_triangle = linalg.get_lapack_funcs("trtri", [factor])
    root, _ = invert_triangle(factor, lower=True, overwrite_c=True)  # A is rootᵀ root.
    multiply_triangle = linalg.get_blas_funcs("trmm", [root])
    root_y = multiply_triangle(1, root, y, lower=True)
    coefficients = multiply_triangle(1, root, root_y, lower=True, trans_a=True)

    # For a row that is alone in its group, A_GG is one entry of A's diagonal.
    residuals = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        rows = np.flatnonzero(groups == group)
        block = root[:, rows]
        residuals[rows] = np.linalg.solve(products(block.T, block.T), coefficients[rows])
    error = np.average(np.square(residuals).sum(axis=1), weights=1 / ridges)
    return Fit(float(error), y - residuals, coefficients)


class Referee:
    """Kernel ridge regression on one-hot labels, which tunes itself when it is made.

    Args:
        x: (n, d) the rows, in random order. Sparse ones are taken to be of like scale.
        targets: (n, decisions) their right answers.
        weights, groups: (n,) how much each counts, and the group that it is held out with.
        radius: If not 0, the groups are instead the clusters of rows about this near each other.
        n_choosing: On how many rows it is tuned, which is far quicker than on all.

    Attributes:
        held_out: (n, decisions, choices) each row's scores without its group.
        choices: The answers that occur in `targets`, to which scores refer.
        evidence: By how many standard errors its held-out predictions beat chance.
    """

    def __init__(
        self,
        x: Matrix,
        targets: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
        radius: float,
        n_choosing: int = BUDGET.referee_rows // 4,
    ) -> None:
        self.choices, answers = np.unique(targets, return_inverse=True)
        self._answers = answers.reshape(targets.shape)
        one_hot = (self._answers[..., None] == np.arange(len(self.choices))).astype(np.float32)
        self._weights = weights / np.median(weights)
        self._priors = np.average(one_hot, axis=0, weights=weights)
        self._y = (one_hot - self._priors).reshape(len(one_hot), -1)

        self._origin = np.zeros(1)
        self._row_size = 1.0
        self._feature_units = np.ones(1)
        if not sparse.issparse(x):
            self._origin = np.median(x[:n_choosing], axis=0)
            largest_values = np.abs(x[:n_choosing] - self._origin).max(axis=1)
            self._row_size = np.median(largest_values) or 1.0
        self._x = self._normalized(x)
        distances = _squared_distances(self._x, self._x)
        self._groups = _held_out_groups(distances, groups, radius / self._row_size)

        setting, fit = self._tune(distances[:n_choosing, :n_choosing], _START)
        units = _units_if_uneven(self._x[:n_choosing])
        if units is not None:
            scaled = self._x / units
            few = scaled[:n_choosing]
            scaled_setting, scaled_fit = self._tune(_squared_distances(few, few), _START)
            if scaled_fit.error < fit.error:
                self._x = scaled
                self._feature_units = units
                setting = scaled_setting
                fit = scaled_fit
                distances = _squared_distances(scaled, scaled)
        if len(self._y) > len(fit.held_out):
            # With all the rows, a fit that is one step rougher may be the better one.
            setting, fit = self._tune(distances, setting, _ROUGHER_STEPS, max_steps=1)

        self._usual_distance = _usual_distance(distances)
        self._gamma = GAMMAS[setting.gamma]
        self._coefficients = fit.coefficients
        self.held_out = self._as_scores(fit.held_out)
        self.evidence = self._evidence(fit, weights)

    @functools.cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.held_out, self._answers, self._weights)

    @property
    def accuracy(self) -> float:
        """The accuracy of its calibrated held-out predictions."""
        is_right = self.calibration.logits(self.held_out).argmax(axis=2) == self._answers
        return float(np.average(is_right.mean(axis=1), weights=self._weights))

    def scores(self, x: Matrix) -> np.ndarray:
        """(m, decisions, choices) scores of new rows, each near the probability of its choice."""

        def predict(rows: slice) -> np.ndarray:
            distances = _squared_distances(self._normalized(x[rows]), self._x)
            kernel = _rbf_kernel(distances, self._gamma, self._usual_distance)
            return products(kernel, self._coefficients.T)

        parts = in_steps(predict, x.shape[0], self._x.shape[0])
        return self._as_scores(np.concatenate(list(parts)))

    def _as_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Undo the centring and flattening of the labels."""
        return predictions.reshape(-1, *self._priors.shape) + self._priors

    def _normalized(self, x: Matrix) -> Matrix:
        if sparse.issparse(x):
            return x
        centred = (x - self._origin) / self._row_size
        return centred.clip(-_MAX_VALUE, _MAX_VALUE) / self._feature_units

    def _tune(
        self,
        distances: np.ndarray,
        start: _Setting,
        steps: Sequence[_Setting] = _ALL_STEPS,
        max_steps: int = _MAX_STEPS,
    ) -> tuple[_Setting, Fit]:
        """Walk downhill from `start` on the grid, for the first rows, whose distances are given."""
        rows = slice(len(distances))
        usual_distance = _usual_distance(distances)
        fits: dict[_Setting, Fit] = {}

        def penalized_error(setting: _Setting) -> float:
            if not (0 <= setting.gamma < len(GAMMAS) and 0 <= setting.ridge < len(RIDGES)):
                return np.inf
            if setting not in fits:
                kernel = _rbf_kernel(distances, GAMMAS[setting.gamma], usual_distance)
                ridges = RIDGES[setting.ridge] / self._weights[rows]
                fits[setting] = ridge_fit(kernel, self._y[rows], ridges, self._groups[rows])
            roughness = setting.gamma - setting.ridge
            return fits[setting].error * (1 + _ROUGHNESS_PENALTY * roughness)

        best = start
        for _ in range(max_steps):
            nearby = [_Setting(best.gamma + step.gamma, best.ridge + step.ridge) for step in steps]
            better = min([best, *nearby], key=penalized_error)
            if better == best:
                break
            best = better
        return best, fits[best]

    def _evidence(self, fit: Fit, weights: np.ndarray) -> float:
        """The larger of the evidence with the rows' weights and without them.

        Repeats may be the only sign of a majority, or one much repeated row may drown the rest.
        """
        gains = (self._y * fit.held_out).sum(axis=1)
        unweighted = _z_score(np.bincount(self._groups, gains))
        weighted = _z_score(np.bincount(self._groups, gains * weights))
        return max(unweighted, weighted)


def _held_out_groups(distances: np.ndarray, groups: np.ndarray, radius: float) -> np.ndarray:
    """A number for each row. Rows of one group or cluster share it, and so do equal rows."""
    if radius:
        # The linkage is by average, since duplicates of near rows would otherwise form a chain.
        tree = hierarchy.average(squareform(np.sqrt(distances), checks=False))
        groups = hierarchy.fcluster(tree, radius, "distance")
    are_together = (distances == 0) | (groups[:, None] == groups)
    _, components = csgraph.connected_components(are_together, directed=False)
    return components


def _units_if_uneven(x: Matrix) -> np.ndarray | None:
    """What to divide each feature by, if a few are so spread out that they may drown the rest."""
    if sparse.issparse(x):
        return None
    high, low = np.quantile(x, [0.99, 0.01], axis=0)
    spread = high - low
    if spread.max() > 3 * np.median(spread):
        return np.where(spread > 0, spread, np.inf)
    return None


def _z_score(gains: np.ndarray) -> float:
    """How far the groups' mean gain is above zero, by a t-test.

    Groups predict each other, which up to doubles the variance of that mean.
    """
    if len(gains) < 2 or not gains.std():
        return 0.0
    t = gains.mean() / np.sqrt(2 * gains.var(ddof=1) / len(gains))
    return float(-special.ndtri(special.stdtr(len(gains) - 1, -t)))


def _squared_distances(a: Matrix, b: Matrix) -> np.ndarray:
    distances = products(a, b)
    distances *= -2
    distances += (a * a).sum(axis=1)[:, None]
    distances += (b * b).sum(axis=1)
    return distances.clip(0, 1e30, out=distances).astype(np.float32)


def _usual_distance(distances: np.ndarray) -> float:
    """The median of those that are not zero, among the first rows."""
    sample = distances[:256, :256]
    return np.median(sample[sample > 0]) if sample.any() else np.inf


def _rbf_kernel(distances: np.ndarray, gamma: float, usual_distance: float) -> np.ndarray:
    # The exponent has a floor, since arithmetic on tinier numbers is many times slower.
    return np.exp(np.maximum(distances * np.float32(-gamma / usual_distance), -20))
