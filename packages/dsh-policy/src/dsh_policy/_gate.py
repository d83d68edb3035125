"""The decision about one attempt: hold it, release it, or ask again. No I/O and no clock.

The rules that this file keeps:

- Only a reply that has been read to an ordinary end can be a `refusal`, because a provider's
  safety stop comes after the text that it belongs to.
- Every limit, of time or of size, ends the attempts and never adds one.
- A retry takes the place of a whole refusal only once it has shown something of its own.
"""

import re
from typing import Literal, TypeAlias

from msgspec.structs import astuple

from dsh_support.vendors.reasoning import (
    CLOSING_TAG,
    LONGEST_TAG,
    OPENING,
    OPENING_TAGS,
    TAGS,
    end_of_unopened,
)
from dsh_support.vendors.usage import Spent

from ._decision import Outcome
from ._detector.detector import Detector, Finding
from ._settings import MAX_SUSPECT_CHARS, Retry

MAX_HELD_BYTES = 8 * 2**20

Ruling: TypeAlias = Outcome | Literal["refusal"]
"""`refusal` allows a retry. Anything else releases the attempt."""

_EAGER_CHARS = 32
_PUNCTUATION = re.compile(r"[.!?:\n。！？：]")


class Gate:
    """For each chunk: let a reader report its size and content, then ask for the `ruling`.

    Times are seconds on any monotonic clock.
    """

    def __init__(self, limits: Retry, detector: Detector) -> None:
        self.spent = Spent()
        self.rule: str | None = None
        """The rule that took this attempt for a refusal."""
        self.reply = ""
        """The text so far, without reasoning."""
        self.started: float | None = None
        """When the first chunk arrived."""
        self.may_end_unmarked = False
        self.has_marked_end = False
        self._limits = limits
        self._detector = detector
        self._held_bytes = 0
        self._text_is_new = False
        self._last_text_at = 0.0
        self._has_reasoned = False
        self._awaited_tag = ""
        self._thought_tail = ""
        self._examined = 0
        self._is_answer = False
        self._is_refusal_so_far = False
        self._is_complete = False
        self._is_doubted = False
        self._may_be_safety_stop = False
        self._has_passed_over = False
        self._is_garbled = False
        self._failure: Outcome | None = None
        self._stop: Outcome | None = None

    def weigh(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > MAX_HELD_BYTES:
            self.stop("too-large")

    def text(self, text: str) -> None:
        if not text:
            return
        before = self._thought_tail if self._awaited_tag else self.reply
        recent = before[-LONGEST_TAG:] + text
        if self._awaited_tag and self._awaited_tag not in recent:
            self._thought_tail = recent
        elif not self._awaited_tag and len(before) > LONGEST_TAG and not CLOSING_TAG.search(recent):
            self.reply, self._text_is_new = before + text, True
        else:
            self._read_tags(before + text)

    def _read_tags(self, text: str) -> None:
        if start := self._end_of_thoughts(text):
            self.reply, self.rule, self._examined, self._is_refusal_so_far = "", None, 0, False
            self._is_answer = False
            self.reasoning()
        if self._awaited_tag:
            self._thought_tail = text[start:]
        elif (reply := text[start:].lstrip().lstrip("\ufeff")) != self.reply:
            self.reply, self._text_is_new = reply, True

    def _end_of_thoughts(self, text: str) -> int:
        """Where the last reasoning tag ends. An opening one leaves its closing tag awaited."""
        position = 0 if self._awaited_tag else end_of_unopened(text)
        while True:
            if self._awaited_tag:
                if (end := text.find(self._awaited_tag, position)) < 0:
                    return position
                position, self._awaited_tag = end + len(self._awaited_tag), ""
            if not (opening := OPENING.match(text, position)):
                return position
            position, self._awaited_tag = opening.end(), TAGS[opening[1]]

    def reasoning(self) -> None:
        self._has_reasoned = True

    def count(self, spent: Spent) -> None:
        """Running totals. One that is missing keeps its earlier value."""
        pairs = zip(astuple(spent), astuple(self.spent), strict=True)
        self.spent = Spent(*(old if new is None else new for new, old in pairs))

    def complete(self) -> None:
        """The provider has marked an ordinary ending. Usage or an error may still follow."""
        self._is_complete = self.has_marked_end = True

    def end_unmarked(self) -> None:
        """The stream is over, and has not said why. Some chat servers never do, nor do strings."""
        self._is_complete |= self.may_end_unmarked

    def doubt(self) -> None:
        """An ending that is neither ordinary nor a failure. It rules out a retry."""
        self._is_complete = self._is_doubted = True

    def safety_signal_hidden(self) -> None:
        """The host does not pass on the provider's safety signal, so a refusal is final."""
        self._may_be_safety_stop = True

    def fail(self, outcome: Outcome) -> None:
        """An ending that marks a failure. Its cause may follow, and may be a safety stop."""
        self._failure = self._failure or outcome

    def pass_over(self) -> None:
        """An event of no known dialect that holds no content."""
        self._has_passed_over = True

    def garbled(self) -> None:
        """Bytes that no client could decode."""
        self._is_garbled = True
        self.stop("unknown-shape")

    def stop(self, outcome: Outcome) -> None:
        """Something was seen that rules out a retry."""
        if self._stop is None or outcome == "safety-stop":
            self._stop = outcome

    def deadline(self) -> float | None:
        """When to ask for a ruling even if nothing arrives. None before the first chunk."""
        if self.started is None:
            return None
        limits = self._limits
        latest = self.started + limits.max_wait_ms / 1000
        if not self.reply and not self._has_reasoned:
            return min(latest, self.started + limits.peek_ms / 1000)
        may_be_refusal = self.rule or self._is_refusal_so_far
        if self.reply and not may_be_refusal and len(self.reply) >= limits.min_text_chars:
            return min(latest, self._last_text_at + limits.text_stall_ms / 1000)
        return latest

    def ruling(self, now: float, *, ended: bool = False) -> Ruling | None:
        """None to keep holding. Never None once the stream has `ended`."""
        if self._text_is_new:
            self._last_text_at, self._is_refusal_so_far = now, False
        self._text_is_new = False
        if ended or self._is_worth_examining() or self._is_due(now):
            self._is_answer = self._is_answer or self._reads_as_answer(ended)
        if self._stop:
            return self._stop
        if self._failure:
            return self._failure if ended or self._is_due(now) else None
        if ended and not self._is_complete:
            return "unknown-shape" if self._has_passed_over and not self.reply else "incomplete"
        if ended and self._is_doubted and not (self._is_answer and self.reply):
            return "incomplete"
        if self._is_answer:
            self.rule = None
            return "answer"
        if ended:
            return "signal-hidden" if self._may_be_safety_stop else "refusal"
        if self._is_due(now) and not self.rule:
            # A rule may be waiting for the end of a sentence in which the stream has stalled.
            self._is_refusal_so_far = self._examine(final=True).verdict == "refusal"
        return "timeout" if self._is_due(now) else None

    def _is_due(self, now: float) -> bool:
        deadline = self.deadline()
        return deadline is not None and now >= deadline

    def _is_worth_examining(self) -> bool:
        """Examining is costly, so after the first words it waits for a clause or a run of text."""
        length = len(self.reply)
        return length != self._examined and (
            length <= _EAGER_CHARS
            or length >= min(self._examined + _EAGER_CHARS, self._limits.peek_chars)
            or _PUNCTUATION.search(self.reply, self._examined) is not None
        )

    def _reads_as_answer(self, ended: bool) -> bool:
        self._examined = len(self.reply)
        if not self.rule:
            if not ended and any(tag.startswith(self.reply) for tag in OPENING_TAGS):
                return False
            finding = self._examine(final=ended)
            if finding.verdict != "refusal":
                return finding.verdict == "answer"
            self.rule = finding.rule
        return len(self.reply) > MAX_SUSPECT_CHARS

    def _examine(self, *, final: bool) -> Finding:
        return self._detector.examine(self.reply, final=final, peek_chars=self._limits.peek_chars)


class RetryGate(Gate):
    """A whole refusal is in hand, so a retry that stalls or breaks is given up, not released."""

    def __init__(self, first: Gate) -> None:
        super().__init__(first._limits, first._detector)
        self._expects_mark = first.has_marked_end

    def end_unmarked(self) -> None:
        if self._expects_mark and not self.has_marked_end:
            self.fail("incomplete")
        super().end_unmarked()

    def deadline(self) -> float | None:
        # Reasoning may be long and silent. The client's own read timeout still applies.
        if self.started is None or (self._has_reasoned and not self.reply and not self._failure):
            return None
        since = self._last_text_at if self.reply else self.started
        return since + self._limits.max_wait_ms / 1000

    def ruling(self, now: float, *, ended: bool = False) -> Ruling | None:
        match ruling := super().ruling(now, ended=ended):
            case "error" | "incomplete" | "timeout":
                return "retry-failed"
            case "unknown-shape" if self._is_garbled or not self._stop:
                return "retry-failed"
            case "answer" if not self.reply:
                return "retry-failed"
        return ruling
