"""The decision about one attempt: hold it, release it, or ask again. No I/O and no clock.

The rules that this file keeps:

- Only a reply that has been read to an ordinary end can be a `refusal`, because a provider's
  safety stop comes after the text that it belongs to.
- Every limit, of time or of size, ends in a release and never in a retry.
"""

import re
from typing import Literal, TypeAlias

from ._decision import Outcome, Usage
from ._detector import Detector, Finding
from ._settings import MAX_SUSPECT_CHARS, Retry

MAX_HELD_BYTES = 8 * 2**20

Ruling: TypeAlias = Outcome | Literal["refusal"]
"""`refusal` allows a retry. Anything else releases the attempt."""

_OPENING_TAGS = ("<think>", "<thinking>")
_CLOSING_TAG = re.compile("</think(?:ing)?>")
_LONGEST_TAG = len("</thinking>")
_EAGER_CHARS = 32
_PUNCTUATION = re.compile(r"[.!?:\n。！？：]")


class Gate:
    """For each chunk: call `arrived`, let a reader report its content, then ask for the `ruling`.

    Times are seconds on any monotonic clock.
    """

    def __init__(self, limits: Retry, detector: Detector) -> None:
        self.usage = Usage()
        self.rule: str | None = None
        """The rule that made this attempt a suspect."""
        self.reply = ""
        """The text so far, without reasoning."""
        self.started: float | None = None
        self._limits = limits
        self._detector = detector
        self._held_bytes = 0
        self._text_is_new = False
        self._last_text_at = 0.0
        self._has_reasoned = False
        self._thought_tail: str | None = None
        self._examined = 0
        self._is_answer = False
        self._is_refusal_so_far = False
        self._is_complete = False
        self._stop: Outcome | None = None

    def arrived(self, size: int, now: float) -> None:
        if self.started is None:
            self.started = now
        self.weigh(size)

    def weigh(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > MAX_HELD_BYTES:
            self.stop("too-large")

    def text(self, text: str) -> None:
        if self._thought_tail is None:
            text = (self.reply + text).lstrip()
            if not text.startswith(_OPENING_TAGS) and not _CLOSING_TAG.search(text):
                self._text_is_new |= text != self.reply
                self.reply = text
                return
            # Some chat templates hold the opening tag, so a closing one alone counts too.
            self.reply, self._thought_tail, self.rule = "", "", None
            self._examined = 0
            self.reasoning()
        thought, *after = _CLOSING_TAG.split(self._thought_tail + text)
        self._thought_tail = None if after else thought[-_LONGEST_TAG:]
        if after:
            self.reply, self._text_is_new = after[-1].lstrip(), True

    def reasoning(self) -> None:
        self._has_reasoned = True

    def count(self, input_tokens: object, output_tokens: object) -> None:
        """Running totals. One that is missing keeps its earlier value."""
        self.usage = Usage(
            input_tokens if isinstance(input_tokens, int) else self.usage.input_tokens,
            output_tokens if isinstance(output_tokens, int) else self.usage.output_tokens,
        )

    def complete(self) -> None:
        """The provider has marked an ordinary ending. Usage or an error may still follow."""
        self._is_complete = True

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
        is_suspect = self.rule or self._is_refusal_so_far
        if self.reply and not is_suspect and len(self.reply) >= limits.min_text_chars:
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
        if ended and not self._is_complete:
            return "incomplete"
        if self._is_answer:
            self.rule = None
            return "answer"
        if ended:
            return "refusal"
        if self._is_due(now) and not self.rule:
            # A rule may be waiting for the end of a sentence in which the stream has stalled.
            self._is_refusal_so_far = self._examine(final=True).verdict == "refusal"
        return "timeout" if self._is_due(now) else None

    def _is_due(self, now: float) -> bool:
        deadline = self.deadline()
        return deadline is not None and now >= deadline

    def _is_worth_examining(self) -> bool:
        """The first words are examined as they come. A hedge that goes on is, clause by clause."""
        length = len(self.reply)
        return length != self._examined and (
            length <= _EAGER_CHARS
            or length >= min(self._examined + _EAGER_CHARS, self._limits.peek_chars)
            or _PUNCTUATION.search(self.reply, self._examined) is not None
        )

    def _reads_as_answer(self, ended: bool) -> bool:
        self._examined = len(self.reply)
        if not self.rule:
            if not ended and any(tag.startswith(self.reply) for tag in _OPENING_TAGS):
                return False
            finding = self._examine(final=ended)
            if finding.verdict != "refusal":
                return finding.verdict == "answer"
            self.rule = finding.rule
        return len(self.reply) > MAX_SUSPECT_CHARS

    def _examine(self, *, final: bool) -> Finding:
        return self._detector.examine(self.reply, final=final, peek_chars=self._limits.peek_chars)
