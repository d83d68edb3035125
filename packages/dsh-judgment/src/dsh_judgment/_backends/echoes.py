"""Keeping what one request held out of everything that its reply leaves behind."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from dsh_judgment._answers.kinds import labels_of
from dsh_judgment._errors import Validation, quoted, reword_quotes
from dsh_judgment._questions.content import as_text
from dsh_judgment_contract import JudgmentError
from dsh_support.vendors.echoes import hide_echoes

from .seam import Request

_REQUEST_ID = re.compile(r"[\w.:=/+@|~-]{1,256}", re.ASCII)
# A shorter id could stand in the request by chance.
_SHORTEST_ECHOED_ID = 8
_LONGEST_ECHO = 500
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{16,}=*")


def without_echoes(said: str, request: Request) -> str:
    state = request.state.content
    wordings = [[q.instructions, *labels_of(q).values()] for q in request.batch.checked.values()]
    texts: dict[str, list[str]] = {"[prompt]": [], "[state]": []}
    # The caller may have edited them since they were checked.
    with suppress(Exception):
        texts["[state]"] += _texts(state)
        if not isinstance(state, str):
            texts["[state]"].append(as_text(state)[:_LONGEST_ECHO])
        texts["[prompt]"] += _texts(wordings)
    url, others = request.settings.base_url, request.header_keys.values()
    shown = hide_echoes(said, key=request.key, other_keys=others, url=url, texts=texts)
    if not request.state.images:
        return shown
    return _BASE64_RUN.sub(
        lambda run: "[image]" if run[0][-16:].encode() in request.body else run[0], shown
    )


def _texts(content: object) -> Iterator[str]:
    if isinstance(content, Mapping):
        content = list(content.items())
    if isinstance(content, list | tuple):
        for part in content:
            yield from _texts(part)
    elif isinstance(content, str | int | float):
        yield str(content)


def hide_in_rejection(error: JudgmentError, request: Request) -> None:
    """A rejection quotes the values that it refuses, and any of them may be an echo."""
    if not isinstance(broken := error.validation, Validation):
        return
    hide = partial(without_echoes, request=request)
    message, name = str(error), broken.question_id
    if name is not None and name not in request.batch.checked:
        message = message.replace(repr(name), quoted(name), 1)
        name = hide(name)
    error.args = (reword_quotes(message, hide),)
    error.validation = replace(broken, question_id=name, detail=reword_quotes(broken.detail, hide))


def safe_request_id(found: object, request: Request) -> str | None:
    """The id, unless it is no id at all or repeats a part of the request."""
    if type(found) is not str or not _REQUEST_ID.fullmatch(found):
        return None
    if len(found) < _SHORTEST_ECHOED_ID:
        return found
    keys = [key.reveal() for key in (request.key, *request.header_keys.values()) if key]
    has_key = any(len(k) >= _SHORTEST_ECHOED_ID and (k in found or found in k) for k in keys)
    is_echo = has_key or found in request.settings.base_url or found.encode() in request.body
    return None if is_echo else found
