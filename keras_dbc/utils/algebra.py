"""Matrix products that do not compete for the cores."""

import numpy as np
from scipy import linalg, sparse

from keras_dbc.utils.aliases import Matrix


def products(a: Matrix, b: Matrix) -> np.ndarray:
    """Return a bᵀ as a dense matrix, computed by SciPy's BLAS.

    NumPy ships another BLAS, whose idle threads spin for a while and can slow SciPy's tenfold.
    Using only SciPy's keeps every core at work. A limit set with `threadpoolctl` would instead
    give up cores, and would hold for the user's threads too.
    """
    if sparse.issparse(a):
        return (a @ b.T).toarray()
    gemm = linalg.get_blas_funcs("gemm", [a, b])
    # BLAS reads by column, so the transposes spare it a copy of each matrix.
    return gemm(1, b.T, a.T, trans_a=True).T
