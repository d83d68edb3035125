"""What the extra `fit` brings. These libraries ship no types."""

# mypy: disable-error-code="import-untyped"

from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

__all__ = [
    "LinearSVC",
    "LogisticRegression",
    "Ridge",
    "csr_matrix",
    "minimize",
    "threadpool_limits",
]
