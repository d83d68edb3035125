"""What a backend is: it takes a checked request, and returns what it claims.

It checks no answer and records nothing, since `Call` does both for all backends alike. When it has
nothing to return it raises `JudgmentError`, `TransportError` or, at the deadline, `TimeoutError`.
"""

from collections.abc import Mapping
from threading import Event
from typing import Protocol
from urllib.parse import urlencode

import msgspec

from dsh_judgment._config.schema import SecretHeader, Settings
from dsh_judgment._questions.checks import Batch
from dsh_judgment._questions.content import CheckedState
from dsh_support.accounts.attribution import HEADER as ATTRIBUTION_HEADER
from dsh_support.credentials import Key
from dsh_support.http import Post
from dsh_support.vendors.usage import Spent


class Request(msgspec.Struct):
    settings: Settings
    state: CheckedState
    batch: Batch
    body: bytes
    """The state and the batch as JSON: what a server is sent."""
    outline: bytes
    """What is fingerprinted and counted: the body, with each image's digest for its data."""
    timeout_s: float
    key: Key | None
    is_probe: bool = False
    """Whether this is a health check."""
    header_keys: dict[str, Key] = {}
    """The keys of the secret headers, by reference."""
    abandoned: Event | None = None
    """For a backend that runs in a thread: set when nobody waits for the answer any more."""
    attribution: Mapping[str, str] | None = None
    """Set only for `dsh-judgment serve`, which keeps it in its ledger. No model may see it."""

    def post(self) -> Post:
        settings = self.settings
        headers: dict[str, str | Key] = {}
        if self.state.images and settings.images == "typesafe":
            headers["typesafe-danger-zone-images"] = "true"
        for name, value in settings.headers.items():
            headers[name.lower()] = value if isinstance(value, str) else self._secret(value)
        if self.attribution:
            headers[ATTRIBUTION_HEADER] = urlencode(self.attribution)
        return Post(settings.base_url, self.body, self.timeout_s, self.key, extra_headers=headers)

    def _secret(self, header: SecretHeader) -> Key:
        key = self.header_keys[header.credential_ref]
        return Key(header.prefix + key.reveal(), key.source)


class Claimed(msgspec.Struct):
    answers: object
    """By question name, each a claim or an `Abstain`, as the validator takes them."""
    model: object
    spent: Spent
    request_id: object = None
    error: Exception | None = None
    """Why there are no answers. It is not raised, so that the usage and the id are recorded."""
    may_be_billed: bool = True
    shifted: bool | None = None
    """From a fitted judge: whether its recent states have shifted away from its rows."""


class Backend(Protocol):
    def answer(self, request: Request) -> Claimed: ...

    def close(self) -> None:
        """Let go of what is held, if anything is."""
        return


class AsyncBackend(Protocol):
    async def answer(self, request: Request) -> Claimed: ...

    async def aclose(self) -> None:
        """As `Backend.close`."""
        return
