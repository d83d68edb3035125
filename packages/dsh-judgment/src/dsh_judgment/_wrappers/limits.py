"""What the connections under a stack of wrappers can take, for callers that plan their requests."""

from contextlib import suppress
from typing import NamedTuple

from dsh_judgment._client.clients import AsyncClient, Client
from dsh_judgment._client.core import settings_of
from dsh_judgment._config.schema import Settings
from dsh_judgment_contract import MAX_CHOICE_OPTIONS, JudgmentError

from .base import Wrapper


class Limits(NamedTuple):
    questions: int | None
    options: int


def settings_under(judge: object, purpose: str | None, connection: str | None) -> list[Settings]:
    """Of every connection that an ask may reach. Only our own clients show theirs."""
    if isinstance(judge, Wrapper):
        return [s for inner in judge._judges for s in settings_under(inner, purpose, connection)]
    if isinstance(judge, Client | AsyncClient):
        with suppress(JudgmentError):  # The ask itself will raise it.
            return [settings_of(judge, purpose, connection)]
    return []


def limits_of(connections: list[Settings]) -> Limits:
    """The smallest, or else a request that a cheap judge refuses would escalate to a paid one."""
    return Limits(
        min((each.max_questions for each in connections if each.max_questions), default=None),
        min((e.max_options for e in connections if e.max_options), default=MAX_CHOICE_OPTIONS),
    )
