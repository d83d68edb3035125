"""One state and a batch of named questions in, strictly validated probabilities out."""

# Every name of the contract is exported here too, and `__all__` lists them.
# ruff: noqa: F403, F405

from importlib import import_module
from typing import TYPE_CHECKING

from dsh_judgment_contract import *
from dsh_support.accounts.attribution import attributed
from dsh_support.vendors.prices import LongContextPrice, Price

from ._accounts.ledger.reader import LedgerEntry, read_ledger
from ._answers.documents import result_document
from ._answers.thresholds import Thresholds
from ._client.clients import AsyncClient, Client
from ._config.schema import (
    Config,
    Connection,
    Ledger,
    Purpose,
    Quota,
    QuotaStore,
    SecretHeader,
)
from ._forms.annotations import Ask
from ._forms.form import Form, Undecided
from ._questions.builders import choice, likeliest_level, noul, score
from ._questions.images import image

if TYPE_CHECKING:
    from ._bulk import aask_many, ask_many
    from ._candidates.choosing import Chosen, achoose, choose
    from ._candidates.each import Each, aask_each, ask_each
    from ._client.host_judge import AsyncHostModelJudge, HostModelJudge
    from ._tools.learning.fitting import FitReport, fit
    from ._tools.learning.picking import pick
    from ._wrappers.cached import AsyncCached, Cached
    from ._wrappers.coalescing import AsyncCoalescing, Coalescing
    from ._wrappers.escalating import AsyncEscalating, Escalating
    from ._wrappers.retrying import AsyncRetrying, Retrying
else:
    # These need asyncio or tenacity, which would double the time that importing takes.
    _ON_FIRST_USE = {
        "._bulk": ("aask_many", "ask_many"),
        "._candidates.choosing": ("Chosen", "achoose", "choose"),
        "._candidates.each": ("Each", "aask_each", "ask_each"),
        "._client.host_judge": ("AsyncHostModelJudge", "HostModelJudge"),
        "._tools.learning.fitting": ("FitReport", "fit"),
        "._tools.learning.picking": ("pick",),
        "._wrappers.cached": ("AsyncCached", "Cached"),
        "._wrappers.coalescing": ("AsyncCoalescing", "Coalescing"),
        "._wrappers.escalating": ("AsyncEscalating", "Escalating"),
        "._wrappers.retrying": ("AsyncRetrying", "Retrying"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module, __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "API_VERSION",
    "ARGMAX_TOLERANCE",
    "FLOAT_SLACK",
    "MAX_CHOICE_OPTIONS",
    "MAX_SCORE_LEVELS",
    "MIN_CHOICE_OPTIONS",
    "MIN_SCORE_LEVELS",
    "NORMALIZATION_TOLERANCE",
    "SCORE_ROUNDING_ERROR",
    "SCORE_TOLERANCE",
    "Abstain",
    "AbstainReason",
    "Answer",
    "ApiVersion",
    "Ask",
    "AsyncCached",
    "AsyncClient",
    "AsyncCoalescing",
    "AsyncEscalating",
    "AsyncHostModelJudge",
    "AsyncJudge",
    "AsyncRetrying",
    "Cached",
    "Choice",
    "ChoiceAnswer",
    "Chosen",
    "Client",
    "Coalescing",
    "Config",
    "Connection",
    "ConnectionStatus",
    "Content",
    "Each",
    "ErrorCode",
    "Escalating",
    "FitReport",
    "Form",
    "Health",
    "HostModelJudge",
    "Image",
    "Judge",
    "JudgmentError",
    "Ledger",
    "LedgerEntry",
    "LongContextPrice",
    "MediaType",
    "Noul",
    "NoulAnswer",
    "NoulCriteria",
    "Phase",
    "Price",
    "Purpose",
    "PurposeStatus",
    "Question",
    "Questions",
    "Quota",
    "QuotaStore",
    "Result",
    "Retrying",
    "Rule",
    "Score",
    "ScoreAnswer",
    "SecretHeader",
    "Source",
    "State",
    "Status",
    "Thresholds",
    "Undecided",
    "Usage",
    "Validation",
    "aask_each",
    "aask_many",
    "achoose",
    "ask_each",
    "ask_many",
    "attributed",
    "choice",
    "choose",
    "fit",
    "image",
    "likeliest_level",
    "noul",
    "pick",
    "read_ledger",
    "result_document",
    "score",
]
