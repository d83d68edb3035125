"""One state and a batch of named questions in, strictly validated probabilities out."""

from importlib import import_module
from typing import TYPE_CHECKING

from dsh_judgment_contract import JudgmentError
from dsh_support.vendors.prices import LongContextPrice, Price

from ._answers.thresholds import Thresholds
from ._client.clients import AsyncClient, Client
from ._config.schema import (
    Config,
    Connection,
    Ledger,
    Purpose,
    Quota,
    QuotaStore,
)
from ._questions.builders import choice, likeliest_level, noul, score

if TYPE_CHECKING:
    from ._bulk import aask_many, ask_many
    from ._client.host_judge import AsyncHostModelJudge, HostModelJudge
    from ._wrappers import AsyncCached, AsyncCoalescing, AsyncRetrying, Cached, Coalescing, Retrying
else:
    # These need asyncio or tenacity, which would double the time that importing takes.
    _ON_FIRST_USE = {
        "._bulk": ("aask_many", "ask_many"),
        "._client.host_judge": ("AsyncHostModelJudge", "HostModelJudge"),
        "._wrappers": (
            "AsyncCached",
            "AsyncCoalescing",
            "AsyncRetrying",
            "Cached",
            "Coalescing",
            "Retrying",
        ),
    }

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module, __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AsyncCached",
    "AsyncClient",
    "AsyncCoalescing",
    "AsyncHostModelJudge",
    "AsyncRetrying",
    "Cached",
    "Client",
    "Coalescing",
    "Config",
    "Connection",
    "HostModelJudge",
    "JudgmentError",
    "Ledger",
    "LongContextPrice",
    "Price",
    "Purpose",
    "Quota",
    "QuotaStore",
    "Retrying",
    "Thresholds",
    "aask_many",
    "ask_many",
    "choice",
    "likeliest_level",
    "noul",
    "score",
]
