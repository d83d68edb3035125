"""Checking a server's URL, showing it, and finding the one that a vendor's own SDK would use.

No message repeats a URL, which may hold a password or a key.
"""

import re
from urllib.parse import urlsplit

from dsh_support.credentials import Credentials, Key, is_loopback
from dsh_support.live import SettingsError

_HOST = re.compile(r"[\w.:-]+")
# By the name of the key: the variables that may hold the URL, and what that lacks to end in /v1.
# The vendor's own name comes first, then those of LangChain, LiteLLM and Pydantic AI.
_URL_VARIABLES: dict[str, tuple[tuple[str, ...], str]] = {
    "ANTHROPIC_API_KEY": (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"), "/v1"),
    "DEEPSEEK_API_KEY": (("DEEPSEEK_BASE_URL", "DEEPSEEK_API_BASE"), "/v1"),
    "MOONSHOT_API_KEY": (("MOONSHOT_BASE_URL", "MOONSHOT_API_BASE", "MOONSHOTAI_BASE_URL"), ""),
    "OPENAI_API_KEY": (("OPENAI_BASE_URL", "OPENAI_API_BASE"), ""),
    "OPENROUTER_API_KEY": (("OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"), ""),
    "TYPESAFE_API_KEY": (("TYPESAFE_BASE_URL",), "/v1"),
}


def check_url(
    url: str,
    name: str = "baseUrl",
    *,
    carries_key: bool = False,
    allow_insecure_http: bool = False,
    insecure_option: str = "allowInsecureHttp",
) -> None:
    """Raise `SettingsError`, a `ValueError`, unless requests can safely be sent to the URL.

    `name` and `insecure_option` are what the user calls the URL, and the option for plain HTTP.
    """
    unusable = SettingsError(f"{name} must be a whole URL, starting with https:// or http://")
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise unusable from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise unusable
    if " " in url or not url.isprintable() or not _HOST.fullmatch(parts.hostname):
        raise SettingsError(f"{name} must be a whole URL, with no space or stray character in it")
    if "@" in parts.netloc:
        raise SettingsError(f"{name} must not hold a user or password; give the key on its own")
    try:
        # A socket would wrap a number that is too large, and reach another port.
        has_usable_port = parts.port != 0
    except ValueError:
        has_usable_port = False
    if not has_usable_port:
        raise SettingsError(f"{name} must be a whole URL, whose port is a number from 1 to 65535")
    is_in_clear = parts.scheme != "https" and not is_loopback(parts.hostname)
    if carries_key and is_in_clear and not allow_insecure_http:
        raise SettingsError(
            f"{name} would carry a key over plain HTTP, unencrypted; use https, or set "
            f"{insecure_option}"
        )


def shown_url(url: str) -> str:
    """The URL without the parts that may be secret: user, password, query and fragment."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split("[?#]", url, maxsplit=1)[0], count=1)


def with_path(url: str, path: str) -> str:
    """The URL with `path` at the end of its own, once, and its query kept."""
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()


def url_variables(reference: str) -> tuple[str, ...]:
    """The names of the variables that `url_beside_key` reads for a key of this name."""
    return _URL_VARIABLES[reference][0] if reference in _URL_VARIABLES else ()


def url_beside_key(
    reference: str, key: Key | None, credentials: Credentials, *, allow_insecure_http: bool = False
) -> str | None:
    """The checked base URL that the user has set beside a vendor's key, such as `OPENAI_BASE_URL`.

    It stands for the vendor's `https://host/v1`. A ready-made connection must prefer it to that,
    or a gateway's key and traffic would go to the vendor. Raises `SettingsError`.
    """
    variables, version = _URL_VARIABLES.get(reference, ((), ""))
    for variable in variables:
        if (found := credentials.find(variable)) is not None:
            break
    else:
        return None
    # A folder that was cloned from a stranger must not be able to redirect the user's own key.
    if found.source == "project-env" and key is not None and key.source != "project-env":
        raise SettingsError(
            f"{variable} is set in this folder's .env, but {reference} comes from elsewhere "
            f"({key.source}); set both in one place, or give the connection a baseUrl"
        )
    check_url(found.reveal(), variable, carries_key=True, allow_insecure_http=allow_insecure_http)
    return with_path(found.reveal(), version)
