"""Keeping what one request held out of everything that its reply leaves behind."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from dsh_judgment._errors import Validation, quoted, reword_quotes
from dsh_judgment._questions.checks import Batch
from dsh_judgment._questions.content import as_text
from dsh_judgment_contract import JudgmentError, State
from dsh_support.http import Post
from dsh_support.vendors.echoes import hide_echoes

_REQUEST_ID = re.compile(r"[\w.:=/+@|~-]{1,256}", re.ASCII)
# A shorter id could stand in the request by chance.
_SHORTEST_ECHOED_ID = 8
_LONGEST_ECHO = 500


def without_echoes(said: str, post: Post, state: State, batch: Batch) -> str:
    wordings: list[object] = []
    for question in batch.checked.values():
        meanings = question.criteria
        wordings.append(question.instructions)
        wordings += meanings.values() if isinstance(meanings, dict) else meanings or ()
    texts: dict[str, list[str]] = {"[prompt]": [], "[state]": []}
    # The caller may have edited them since they were checked.
    with suppress(Exception):
        texts["[state]"] += _texts(state)
        if not isinstance(state, str):
            texts["[state]"].append(as_text(state)[:_LONGEST_ECHO])
        texts["[prompt]"] += _texts(wordings)
    return hide_echoes(said, key=post.key, url=post.url, texts=texts)


def _texts(content: object) -> Iterator[str]:
    if isinstance(content, Mapping):
        content = list(content.items())
    if isinstance(content, list | tuple):
        for part in content:
            yield from _texts(part)
    elif isinstance(content, str | int | float):
        yield str(content)


def hide_in_rejection(error: JudgmentError, post: Post, state: State, batch: Batch) -> None:
    """A rejection quotes the values that it refuses, and any of them may be an echo."""
    if not isinstance(broken := error.validation, Validation):
        return

    def hide(said: str) -> str:
        return without_echoes(said, post, state, batch)

    message, name = str(error), broken.question_id
    if name is not None and name not in batch.checked:
        message = message.replace(repr(name), quoted(name), 1)
        name = hide(name)
    error.args = (reword_quotes(message, hide),)
    error.validation = replace(broken, question_id=name, detail=reword_quotes(broken.detail, hide))


def safe_request_id(found: object, post: Post) -> str | None:
    """The id, unless it is no id at all or repeats a part of the request."""
    if type(found) is not str or not _REQUEST_ID.fullmatch(found):
        return None
    if len(found) < _SHORTEST_ECHOED_ID:
        return found
    key = post.key.reveal() if post.key else ""
    has_key = len(key) >= _SHORTEST_ECHOED_ID and (key in found or found in key)
    return None if has_key or found in post.url or found.encode() in post.body else found
