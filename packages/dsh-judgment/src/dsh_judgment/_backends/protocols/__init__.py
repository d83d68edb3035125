"""How each kind of server spells a request and a reply. No protocol judges what it reads."""

from typing import Any, Protocol

from dsh_judgment._backends.seam import Request
from dsh_judgment._config.schema import ProtocolName, Settings
from dsh_judgment._questions.checks import Batch
from dsh_judgment._questions.content import CheckedState

from . import host_model, openai_decisions, system_one


class WireProtocol(Protocol):
    def body(self, settings: Settings, state: CheckedState, batch: Batch) -> object:
        """The body to encode."""

    def claims(self, request: Request, reply: dict[str, Any]) -> object:
        """The reply's answers, as the validator takes them."""


_PROTOCOLS: dict[ProtocolName, WireProtocol] = {
    "system-one": system_one,
    "openai-decisions": openai_decisions,
    "host-model": host_model,
}


def protocol_of(settings: Settings) -> WireProtocol:
    """A request that goes to no server is spelled as in `system-one`, for its fingerprint."""
    return _PROTOCOLS.get(settings.protocol, system_one)
