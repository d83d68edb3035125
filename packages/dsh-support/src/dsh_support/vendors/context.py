"""Telling that a server cut a prompt to fit its context, when only its token count shows it.

Ollama's chat endpoint cannot be told to refuse a long prompt. It drops the start, answers as
usual, and counts what it kept: the whole context, one token less, or half of it and 2 or 3 more,
by version. Other servers and gateways cut to other sizes.
"""

import re
from collections.abc import Iterable, Mapping

from .completions import Completed

CUT_REMEDY = "raise the server's context length (OLLAMA_CONTEXT_LENGTH for Ollama)"

_OLLAMA_CUTS = frozenset(
    kept
    for context in (2**power for power in range(11, 21))
    for kept in (context, context - 1, context // 2 + 2, context // 2 + 3)
)
# Half of the smallest usual context. A lower count is a placeholder, or leaves out a cached part.
_FEWEST_KEPT = 1024
# Prose averages 4 to 5 bytes a token, and code and JSON fewer.
_USUAL_BYTES_PER_TOKEN = 5.5
# No tokenizer does much better than one token for each of these.
_PIECE = re.compile(r"[^\W\d_\u0e00-\ud7ff]{1,16}|\d{1,3}|[\u0e00-\ud7ff]{1,4}")


def prompt_was_cut(messages: Iterable[Mapping[str, str]], reply: Completed) -> bool:
    """Whether the reply's count shows that the model read only a part of the messages."""
    read = reply.spent.input_tokens
    if read is None or read < _FEWEST_KEPT:
        return False
    if reply.from_ollama and read in _OLLAMA_CUTS:
        return True
    prompt = "\n".join([message["content"] for message in messages])
    if len(prompt.encode()) <= read * _USUAL_BYTES_PER_TOKEN:
        return False
    return read in _OLLAMA_CUTS or len(_PIECE.findall(prompt)) > read * 1.1
