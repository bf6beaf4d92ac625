"""Matrix products that do not compete for the cores."""

from typing import Any

import numpy as np
from scipy import linalg, sparse


def products(a: Any, b: Any) -> np.ndarray:
    """a bᵀ, dense, by SciPy's BLAS.

    NumPy has another. Its idle threads spin for a while, and can slow SciPy's tenfold.
    """
    if sparse.issparse(a):
        return (a @ b.T).toarray()
    return linalg.get_blas_funcs("gemm", [a, b])(1, b.T, a.T, trans_a=True).T
