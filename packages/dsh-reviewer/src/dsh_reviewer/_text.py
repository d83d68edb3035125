"""Making text from users and models fit to show, store and send."""

from dsh_support.text import one_line


def encodable(text: str) -> str:
    """The text with a `?` for each lone surrogate, which no JSON encoder or file accepts."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def brief(text: str, limit: int = 600) -> str:
    """One line of at most `limit` characters, with an ellipsis where it was cut."""
    line = " ".join(one_line(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
