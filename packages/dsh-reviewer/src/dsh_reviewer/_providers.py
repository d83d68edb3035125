"""Where a chat model is reached, and the providers that are known by name."""

from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

import msgspec

from dsh_support.credentials import check_reference, travels_in_clear

ChatProtocol: TypeAlias = Literal["openai", "anthropic"]


class Provider(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """An entry of the `providers` table. The fields are `ChatScorer`'s arguments."""

    base_url: str
    protocol: ChatProtocol = "openai"
    credential_ref: str | None = None
    allow_insecure_http: bool = False
    structured: bool = False
    extra_body: dict[str, Any] = {}

    def __post_init__(self) -> None:
        # No message repeats the URL, which may hold a password.
        parts = urlsplit(self.base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("baseUrl must be a whole URL, such as https://api.openai.com/v1")
        try:
            _ = parts.port  # A socket would wrap a number that is too large, and reach another.
        except ValueError:
            raise ValueError("baseUrl's port must be a number up to 65535") from None
        if parts.username is not None:
            raise ValueError("baseUrl must hold no user or password; use credentialRef")
        if self.credential_ref is not None:
            check_reference(self.credential_ref)
            self.check_safe_for_keys()

    def check_safe_for_keys(self) -> None:
        if travels_in_clear(self.base_url) and not self.allow_insecure_http:
            raise ValueError(
                "baseUrl would carry the key over plain HTTP; use https, or set allowInsecureHttp"
            )


_DEEPSEEK = {"baseUrl": "https://api.deepseek.com/v1", "credentialRef": "DEEPSEEK_API_KEY"}

# Spelled like the file, whose entries merge into these key by key.
BUILT_IN: dict[str, dict[str, Any]] = {
    "anthropic": {
        "baseUrl": "https://api.anthropic.com/v1",
        "protocol": "anthropic",
        "credentialRef": "ANTHROPIC_API_KEY",
    },
    "deepseek": _DEEPSEEK,
    "deepseek-official": _DEEPSEEK,  # DeepSeek Harness's name for it
    "llama-cpp": {"baseUrl": "http://127.0.0.1:8080/v1", "structured": True},
    "moonshotai": {"baseUrl": "https://api.moonshot.ai/v1", "credentialRef": "MOONSHOT_API_KEY"},
    "ollama": {"baseUrl": "http://127.0.0.1:11434/v1", "structured": True},
    "openai": {"baseUrl": "https://api.openai.com/v1", "credentialRef": "OPENAI_API_KEY"},
    "openrouter": {
        "baseUrl": "https://openrouter.ai/api/v1",
        "credentialRef": "OPENROUTER_API_KEY",
    },
}
