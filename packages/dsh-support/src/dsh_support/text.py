"""Showing text that came from a user, a model or a server."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


def one_line(text: str) -> str:
    """The text, unable to move a terminal's cursor or start a new line in a log."""
    return _UNPRINTABLE.sub(" ", text)
