"""Checking a connection's own headers. No message repeats a value, which could be a key."""

import re
from collections.abc import Mapping

from dsh_support.credentials import check_reference

from .schema import SecretHeader

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ONE_LINE = re.compile(r"[!-~](?:[ -~]*[!-~])?")
# These say where a request goes, and where it and its reply end.
_OURS = re.compile(
    r"host|connection|expect|upgrade|te|trailer|content-(?:type|length)|[a-z]+-encoding"
)
_SECRET_NAME = re.compile(
    r"(?:.*[-_])?(?:auth|authorization|cookie|password|secret|token|apikey)"
    r"|(?!.*(?:cache|idempotency)).*[-_]key"
)
_SECRET_VALUE = re.compile(r"(?:bearer|basic) \S+|sk-\S{16,}", re.IGNORECASE)


def check_headers(headers: Mapping[str, str | SecretHeader], *, has_key: bool) -> None:
    """Raise `ValueError` unless each header can be sent as written, and holds no secret."""
    seen = set()
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise ValueError("a name under headers has a space, a colon or the like; remove it")
        if (lower := name.lower()) in seen:
            raise ValueError(f"headers.{name} is given twice, in different case; remove one")
        seen.add(lower)
        if _OURS.fullmatch(lower):
            raise ValueError(f"headers.{name} is the client's own to set; remove it")
        if lower == "authorization" and has_key:
            raise ValueError(
                f'headers.{name} would replace the key; remove it, or set credentialRef = ""'
            )
        if isinstance(value, SecretHeader):
            try:
                check_reference(value.credential_ref)
            except ValueError as error:
                raise ValueError(f"headers.{name}.{error}") from None
        elif _SECRET_NAME.fullmatch(lower) or _SECRET_VALUE.fullmatch(value):
            raise ValueError(
                f"headers.{name}: settings hold no secrets; put it in an environment variable, "
                'and write { credentialRef = "MY_VARIABLE" }, with prefix = "Bearer " if needed'
            )
        if not _ONE_LINE.fullmatch(value if isinstance(value, str) else f"{value.prefix}key"):
            raise ValueError(
                f"headers.{name} must be one line of ASCII text, with no space at either end"
            )
