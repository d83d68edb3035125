"""The `local` protocol: FLAN-T5 in this process, behind the seam of a `system-one` server."""

from dsh_support.extras import needs

with needs(
    "The local model",
    "ctranslate2>=4.6,<5",
    "huggingface-hub>=0.34",
    "numpy>=1.26",
    "safetensors>=0.4.3",
    "tokenizers>=0.21,<2",
):
    from .sender import LocalSender

__all__ = ["LocalSender"]
