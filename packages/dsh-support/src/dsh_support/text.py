"""Showing, storing and sending text that came from a user, a model or a server."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


def one_line(text: str) -> str:
    """The text, unable to move a terminal's cursor or start a new line in a log."""
    return _UNPRINTABLE.sub(" ", text)


def encodable(text: str) -> str:
    """The text with a `?` for each lone surrogate, which no JSON encoder or file accepts."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def brief(text: str, limit: int = 600) -> str:
    """One line of at most `limit` characters, with an ellipsis where it was cut."""
    line = " ".join(one_line(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
