"""What the page may send, and how it is told no."""

import msgspec

from dsh_support.pages import RefusedError


def conflict(field: str, message: str) -> RefusedError:
    """A sound request that the present settings rule out."""
    return RefusedError(message, field, 409)


class Named(msgspec.Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    name: str


class Change(Named, kw_only=True):
    revision: str
    """Of the settings that the user was looking at."""


class QuotaForm(Change, kw_only=True):
    new: bool = False
    calls_per_hour: int | None = None
    input_tokens_per_hour: int | None = None


class PurposeForm(QuotaForm, kw_only=True):
    connection: str


class ConnectionForm(QuotaForm, kw_only=True):
    """It has no `credentialRef`, so no request can point a connection at an existing key."""

    preset: str | None = None
    protocol: str | None = None
    base_url: str | None = None
    model: str | None = None
    timeout_ms: int | None = None
    allow_insecure_http: bool = False
    make_default: bool = False
    key: str = ""
    remove_key: bool = False
    keep_tied: bool = False
    """Keep what was set for the old model and host, although one of them changes."""

    def __post_init__(self) -> None:
        self.key = self.key.strip()

    def __repr__(self) -> str:
        return f"<form for connection {self.name!r}>"
