"""The `fitted` backend: a sentence encoder and n-grams under linear heads, in this process."""

from dsh_judgment._backends.local import LOCAL_PACKAGES
from dsh_judgment._backends.seam import Backend
from dsh_support.extras import needs

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def open_fitted() -> Backend:
    with needs("A fitted judge", *LOCAL_PACKAGES):
        from .backend import FittedBackend

    return FittedBackend()
