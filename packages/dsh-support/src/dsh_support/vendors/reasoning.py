"""The tags in which some servers put a model's reasoning, ahead of its answer and in its text."""

import re

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<|channel>thought": "<channel|>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
}
OPENING_TAGS = tuple(TAGS)
CLOSING_TAG = re.compile("|".join(map(re.escape, TAGS.values())))
LONGEST_TAG = max(map(len, [*TAGS, *TAGS.values()]))

OPENING = re.compile(rf"[\s\ufeff]*+({'|'.join(map(re.escape, TAGS))})")
# A tag that follows a quotation mark, or stands as a word in a sentence, is being spoken of.
_QUOTING = re.compile(r"(?:[`\"'“‘「(]|[a-z] )\Z|\A\s*[{\[`]")


def without_reasoning(text: str) -> str:
    """The answer that follows any reasoning. It is empty if the reasoning never ended.

    Only reasoning at the start counts, so an answer that speaks of these tags stays whole.
    """
    position = end_of_unopened(text)
    while opening := OPENING.match(text, position):
        closing = TAGS[opening[1]]
        if (end := text.find(closing, opening.end())) < 0:
            return ""
        position = end + len(closing)
    return text[position:].lstrip() if position else text


def end_of_unopened(text: str) -> int:
    """Some chat templates hold the opening tag, so a closing one alone counts, unless quoted."""
    if not (closing := CLOSING_TAG.search(text)):
        return 0
    before = text[: closing.start()]
    is_opened = any(tag in before for tag in OPENING_TAGS)
    # An odd number of backticks leaves a code span or a fence open.
    is_quoted = _QUOTING.search(before) or before.count("`") % 2
    return 0 if is_opened or is_quoted else closing.end()
