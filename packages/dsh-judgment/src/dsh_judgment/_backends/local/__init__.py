"""The `local` backend: FLAN-T5 in this process.

The `fitted` backend shares its `checkpoint`, `cache`, `runtime` and `workers`.
"""

from dsh_judgment._backends.seam import Backend
from dsh_support.extras import needs

LOCAL_PACKAGES = (
    "ctranslate2>=4.6,<5",
    "huggingface-hub>=0.34",
    "numpy>=1.26",
    "safetensors>=0.4.3",
    "tokenizers>=0.21,<2",
)


def open_local() -> Backend:
    with needs("The local model", *LOCAL_PACKAGES):
        from .backend import LocalBackend

    return LocalBackend()
