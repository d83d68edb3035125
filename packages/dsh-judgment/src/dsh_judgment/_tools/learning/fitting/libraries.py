"""What the extra `fit` brings. These libraries ship no types."""

# mypy: disable-error-code="import-untyped"

from typing import Any

from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

__all__ = [
    "KMeans",
    "LinearSVC",
    "Ridge",
    "csr_matrix",
    "logistic_regression",
    "minimize",
    "threadpool_limits",
]


def logistic_regression(c: float, **options: Any) -> Any:
    """scikit-learn 1.10, which Python 3.11 cannot install, replaces `C` by its inverse."""
    regression = LogisticRegression(max_iter=300, **options)
    strength = {"alpha": 1 / c} if "alpha" in regression.get_params() else {"C": c}
    return regression.set_params(**strength)
