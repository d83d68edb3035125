"""Hiding keys and users' text in what a server says, whole or in part, plain or escaped.

This makes a server's words fit to show in an exception. It cannot know a paraphrase or a lone
ordinary word, so whatever is stored or logged holds codes and our own words instead.
"""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

from dsh_support.credentials import Key
from dsh_support.text import one_line

_Span: TypeAlias = tuple[int, int]

_KEY_RUN = 8
_WORD_RUN = 3
_SHORTEST_TEXT = 8
_SHORTEST_QUERY_SECRET = 4
# Read this far past the limit, so that an echo is not cut before it is recognised.
_MARGIN = 4000
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrtbf])|(?=[\"'/]))")
# Scripts that are written without spaces count each character as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_QUOTED = re.compile(r"""(?<!\w)(?=(["'`])(.{1,200}?)\1)""")
_IDENTIFIER = re.compile(r"(?=.*\d).{6,}|.{16,}")


def hide_echoes(
    said: str,
    *,
    key: Key | None = None,
    other_keys: Iterable[Key] = (),
    url: str = "",
    texts: Mapping[str, Iterable[str]] | None = None,
    limit: int = 500,
) -> str:
    """A server's words as one line of about `limit` characters at most, without what it echoes.

    The keys and the values in the URL's query become `[key]`. `texts` gives the user's texts by
    what stands in for them, such as `{"[state]": [state]}`. Classify an error before hiding it.
    """
    plain = _unescaped(said[: limit + _MARGIN])
    stand_ins: list[str | None] = [None] * len(plain)
    for stand_in, private in (texts or {}).items():
        for start, end in _text_echoes(plain, _unescaped("\n".join(private))):
            stand_ins[start:end] = [stand_in] * (end - start)
    for secret in _secrets([key, *other_keys], url):
        for start, end in _key_echoes(plain, _unescaped(secret)):
            stand_ins[start:end] = ["[key]"] * (end - start)
    runs = groupby(zip(plain[:limit], stand_ins, strict=False), lambda pair: pair[1])
    shown = "".join([stand_in or "".join([char for char, _ in run]) for stand_in, run in runs])
    return one_line(shown) + ("…" if len(plain) > limit else "")


def _secrets(keys: Iterable[Key | None], url: str) -> Iterator[str]:
    yield from (key.reveal() for key in keys if key is not None)
    for field in urlsplit(url).query.split("&"):
        name, _, value = field.partition("=")
        if len(secret := value or name) >= _SHORTEST_QUERY_SECRET:
            yield from {secret, secret.replace("+", " ")}


def _unescaped(text: str) -> str:
    """Without the escapes of JSON, Python, URLs and HTML, so that any spelling compares equal."""
    text = html.unescape(unquote(text))
    if "\\" not in text:
        return text
    text = _ESCAPE.sub(_character, text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _character(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else " " if escape[3] else ""


def _key_echoes(said: str, secret: str) -> Iterator[_Span]:
    if len(secret) < _KEY_RUN:
        alone = rf"(?<!\w){re.escape(secret)}(?!\w)"
        yield from (found.span() for found in re.finditer(alone, said))
        return
    pieces = {secret[at : at + _KEY_RUN].lower() for at in range(len(secret) - _KEY_RUN + 1)}
    for at in range(len(said)):
        if said[at : at + _KEY_RUN].lower() in pieces:
            yield at, at + _KEY_RUN


def _text_echoes(said: str, private: str) -> Iterator[_Span]:
    """Three words in a row, an identifier, a whole line or a quotation from the private text."""
    private = private.casefold()
    found = list(_WORD.finditer(said))
    words = [word[0].casefold() for word in found]
    # Splitting a large text into words is slow, and most errors echo nothing.
    present = {word for word in set(words) if word in private}
    runs = set(filter(present.issuperset, _runs(words)))
    identifiers = set(filter(_IDENTIFIER.fullmatch, present))
    theirs = _WORD.findall(private) if runs or identifiers else []
    shared_runs = runs.intersection(_runs(theirs))
    for at, run in enumerate(_runs(words)):
        if run in shared_runs:
            yield found[at].start(), found[at + _WORD_RUN - 1].end()
    identifiers.intersection_update(theirs)
    yield from (word.span() for word in found if word[0].casefold() in identifiers)
    for quoted in _QUOTED.finditer(said):
        if quoted[2].casefold().rstrip(".…") in private:
            yield quoted.span(2)
    folded = said.casefold()
    for line in set(map(str.strip, private.splitlines())):
        if _SHORTEST_TEXT <= len(line) <= len(folded) and line in folded:
            yield from (echo.span() for echo in re.finditer(re.escape(line), said, re.IGNORECASE))


def _runs(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*[words[offset:] for offset in range(_WORD_RUN)], strict=False)
