"""Step 3: the score of a set of boundary points.

It is the entropy of their covariance's eigenvalues, as shares of their sum: low where the points
spread in few directions, and high where they spread in many.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from keras_dbc.utils.budget import BUDGET, in_steps

_MAX_THREADS = 8
# An eigenvalue below this share of the trace is rounding error, and counts as zero.
_ROUNDING = 16 * np.finfo(float).eps


def dbc_score(points: ArrayLike) -> float:
    """Guan and Loew's score of a point set: 0 on a line, 1 when spread evenly in all directions.

    It is the Shannon entropy of the covariance's eigenvalues, as shares of their sum, over
    log(min(m, d)). See "Analysis of Generalizability of Deep Neural Networks Based on the
    Complexity of Decision Boundary", ICMLA 2020.

    Args:
        points: (m, ...) array of m points. Further axes are flattened into d features.

    Returns:
        The score, or NaN if all the points coincide.

    Examples:
        >>> round(dbc_score([[1, 0], [0, 1], [-1, 0], [0, -1]]), 6)
        1.0
    """
    if hasattr(points, "detach"):  # NumPy cannot read a torch tensor on a GPU, or with gradients.
        points = points.detach().cpu()
    array = np.asarray(points)
    if array.ndim < 2 or len(array) < 2 or array[0].size < 2:
        raise ValueError(
            f"`points` has shape {array.shape}. The score divides by log(min(m, d)), so pass "
            "an (m, d) array with at least 2 points and 2 features."
        )
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(
            "`points` holds NaN, infinite or non-numeric values. `boundary_points` gives NaN for "
            "a segment that does not cross the boundary: drop those rows first."
        )
    flat = array.reshape(len(array), -1)
    return float(entropy_score(point_eigenvalues(flat), *flat.shape))


def entropy_score(eigenvalues: np.ndarray, n_points: int, n_features: int) -> np.ndarray:
    """Entropy of the last axis's shares over log(min(m, d)). NaN where that is undefined.

    The paper writes log d and assumes d < m. Its own Table II needs the minimum.
    """
    rank = min(n_points, n_features)
    total = eigenvalues.sum(axis=-1, keepdims=True)
    shares = eigenvalues / np.where(total > 0, total, np.nan)
    return special.entr(shares).sum(axis=-1) / (np.log(rank) if rank > 1 else np.nan)


def point_eigenvalues(points: np.ndarray) -> np.ndarray:
    """The min(m, d) eigenvalues of the covariance of (m, d) points, largest first."""
    m, d = points.shape

    def product_of(features: slice) -> np.ndarray:
        # Shifting by one of the points first leaves exact zeros where they all agree.
        centred = points[:, features] - points[0, features].astype(np.float64)
        centred -= centred.mean(axis=0)
        return centred @ centred.T if m < d else centred.T @ centred

    # The (m, m) and the (d, d) product have the same eigenvalues, so the smaller one is used.
    product = sum(in_steps(product_of, d, m)) if m < d else product_of(slice(None))
    return np.linalg.eigvalsh(product / (m - 1)).clip(min=0)[::-1]


def gram_matrices(leaves: list[np.ndarray], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """G = DDᵀ in float64 for each set, with D the rows b − a. `a` is (P,) and `b` is (P, m)."""
    flats = [leaf.reshape(len(leaf), -1) for leaf in leaves]
    n_sets, m = b.shape
    grams = np.zeros((n_sets, m, m))

    def add(sets: slice) -> None:
        for flat in flats:
            directions = flat[b[sets]].astype(np.float64, copy=False)
            directions -= flat[a[sets], None]
            grams[sets] += directions @ directions.transpose(0, 2, 1)

    width = m * max(flat.shape[1] for flat in flats)
    list(in_steps(add, n_sets, width, BUDGET.cache))
    return grams


def gram_scores(grams: np.ndarray, t: np.ndarray, n_features: int) -> np.ndarray:
    """Score P local sets of points a + t(b − a), from their (P, m, m) `gram_matrices`.

    With T = diag(t) and the centring matrix H, the covariance's eigenvalues are those of HTGTH, so
    the points are never built. A set with a NaN in its t, of shape (P, m), scores NaN.
    """
    m = t.shape[1]

    def score(sets: np.ndarray) -> np.ndarray:
        products = grams[sets] * t[sets, :, None] * t[sets, None, :]
        rounding = _ROUNDING * np.trace(products, axis1=1, axis2=2)
        products -= products.mean(axis=1, keepdims=True)
        products -= products.mean(axis=2, keepdims=True)
        eigenvalues = np.linalg.eigvalsh(products)[:, -min(m, n_features) :]
        eigenvalues[eigenvalues <= rounding[:, None]] = 0
        return entropy_score(eigenvalues, m, n_features)

    known = np.flatnonzero(np.isfinite(t).all(axis=1) & np.isfinite(grams).all(axis=(1, 2)))
    # Each part's float64 matrices fit in the processor's cache.
    n_parts = 1 + 8 * len(known) * m * m // BUDGET.cache
    scores = np.full(len(t), np.nan)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as threads:
        parts = np.array_split(known, n_parts)
        results = threads.map(score, parts) if n_parts > 1 else map(score, parts)
        scores[known] = np.concatenate(list(results))
    return scores


def bends(crossings: np.ndarray) -> np.ndarray:
    """How far from flat the boundary is, which is our own measure and not the paper's.

    Each row has t toward two points and toward their midpoint. A hyperplane crosses the third
    segment at the harmonic mean of the other two.
    """
    first, second, middle = crossings.T
    if_flat = 2 * first * second / np.maximum(first + second, np.finfo(float).tiny)
    return np.abs(middle - if_flat)
