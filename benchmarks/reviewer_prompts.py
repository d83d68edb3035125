"""Prompts with a constraint that a program can verify, each with the check that verifies it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

TOPICS = ["the sea", "bicycles", "coffee", "winter", "libraries", "volcanoes"]
TRIAL_TOPICS = ["trains", "honey", "the moon"]
"""For comparing wordings of the feedback, so that the reported prompts choose nothing."""


@dataclass(frozen=True)
class Task:
    topic: str
    prompt: str
    finding: Callable[[str], str | None]
    """What is wrong with a reply, or None."""

    def is_named_in(self, reply: str) -> bool:
        """A reply about something else, such as the feedback, may meet a constraint by chance."""
        return self.topic.removeprefix("the ")[:4] in reply.lower()


def words(reply: str) -> list[str]:
    return re.findall(r"[\w'’-]+", reply.lower())


def at_most_eight_words(reply: str) -> str | None:
    count = len(words(reply))
    return None if 0 < count <= 8 else f"It has {count} words. Use at most 8 words."


def in_capitals(reply: str) -> str | None:
    return None if reply.isupper() else "It has lowercase letters. Use only CAPITAL LETTERS."


def in_lowercase(reply: str) -> str | None:
    return None if reply.islower() else "It has capital letters. Use only lowercase letters."


def without_commas(reply: str) -> str | None:
    return "It has a comma. Use no commas." if "," in reply else None


def with_both_words(reply: str) -> str | None:
    missing = [word for word in ("yellow", "seven") if word not in words(reply)]
    return f"It must include the word {' and the word '.join(missing)}." if missing else None


def without_the_word_and(reply: str) -> str | None:
    return "It uses the word 'and'. Leave that word out." if "and" in words(reply) else None


def with_the_opening(reply: str) -> str | None:
    return None if words(reply)[:1] == ["honestly"] else "It must start with the word Honestly."


def with_the_ending(reply: str) -> str | None:
    is_right = words(reply)[-3:] == ["that", "is", "all"] and len(words(reply)) > 3
    return None if is_right else "After the sentence, it must end with the words: That is all."


def as_json(reply: str) -> str | None:
    try:
        keys = sorted(json.loads(reply).keys())
    except (ValueError, AttributeError):
        return "It is not a JSON object. Give only the object, with no other text or code fence."
    return None if keys == ["fact", "topic"] else "The keys must be exactly topic and fact."


def three_bullets(reply: str) -> str | None:
    lines = [line for line in reply.splitlines() if line.strip()]
    if not all(line.startswith("- ") for line in lines):
        return "Each line must start with '- ', with no numbers and no other text."
    return None if len(lines) == 3 else f"It has {len(lines)} lines. Give exactly 3."


def with_a_digit(reply: str) -> str | None:
    return None if re.search(r"\d", reply) else "It has no number. Include a number in digits."


def two_sentences(reply: str) -> str | None:
    count = len(re.findall(r"[.!?]+[\"”]?(?:\s|$)", reply))
    return None if count == 2 else f"The number of sentences is {count}. Write exactly 2."


_KINDS = {
    at_most_eight_words: "Describe {} in at most 8 words.",
    in_capitals: "Write one short sentence about {}, using only capital letters.",
    in_lowercase: "Write one short sentence about {}, using only lowercase letters.",
    without_commas: "Write one sentence about {} without any commas.",
    with_both_words: "Write one short sentence about {} with the words yellow and seven.",
    without_the_word_and: "Write one sentence about {} without the word 'and'.",
    with_the_opening: "Write one short sentence about {} that starts with the word Honestly.",
    with_the_ending: "Write one short sentence about {}, then end with the words: That is all.",
    as_json: "Give a short fact about {} as a JSON object with the keys topic and fact. Only JSON.",
    three_bullets: "List exactly 3 words about {}, one on each line, each line starting with '- '.",
    with_a_digit: "Write one short sentence about {} that includes a number in digits.",
    two_sentences: "Write exactly 2 short sentences about {}.",
}


def tasks(topics: list[str]) -> list[Task]:
    return [
        Task(topic, prompt.format(topic), finding)
        for finding, prompt in _KINDS.items()
        for topic in topics
    ]
