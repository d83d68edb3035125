"""Where a chat model is reached, and the providers that are known by name."""

from typing import Any, Literal, TypeAlias

import msgspec

from dsh_support.credentials import Credentials, check_reference
from dsh_support.live import SettingsError
from dsh_support.vendors.urls import check_url, url_beside_key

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
        check_url(self.base_url)
        if self.credential_ref is not None:
            check_reference(self.credential_ref)
            self.check_safe_for_keys()

    def check_safe_for_keys(self) -> None:
        check_url(self.base_url, carries_key=True, allow_insecure_http=self.allow_insecure_http)


class Preset(Provider, frozen=True):
    """A built-in provider whose URL and key the user has not chosen in the file."""


def located(provider: Provider, credentials: Credentials) -> Provider:
    """A preset goes where its vendor's SDK would send the same key. Raises `SettingsError`."""
    if not isinstance(provider, Preset) or (reference := provider.credential_ref) is None:
        return provider
    try:
        key = credentials.find(reference)
    except SettingsError:
        return provider  # Each review reports the damaged key, and sends nothing.
    url = url_beside_key(
        reference, key, credentials, allow_insecure_http=provider.allow_insecure_http
    )
    return provider if url is None else msgspec.structs.replace(provider, base_url=url)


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
