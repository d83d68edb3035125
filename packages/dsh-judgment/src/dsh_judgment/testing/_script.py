"""What the fake judge and the fake server are told to do, one step for each request."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any, Literal, TypeAlias, get_args

from dsh_judgment._answers.kinds import is_ordered, labels_of
from dsh_judgment._questions.checks import CheckedChoice, check_questions
from dsh_judgment_contract import AbstainReason, ErrorCode, Questions, State
from dsh_support.http import Reply
from dsh_support.spelling import suggestion

Breakage: TypeAlias = Literal["hang", "drip", "disconnect", "cut-off"]

NOWHERE = "conformance.nowhere"
"""The name that the conformance suite asks for in order to be refused."""
ANY_IMAGE = "llama-cpp"
"""A spelling of images that has no limits, so that a test may use a single pixel."""


class ScriptError(AssertionError):
    """A script or a recording cannot answer a request.

    It is not a `JudgmentError`, so an `except JudgmentError` in the code under test cannot hide it.
    """


@dataclass(frozen=True)
class Ask:
    """A valid request that a fake received, with the arguments of `Judge.ask` as attributes.

    A `FakeServer` sees only the state and the questions, as JSON: option ids are text there, and
    images are `Image`s. This class is unrelated to the `Ask` of a form.
    """

    state: State
    questions: Questions
    purpose: str | None = None
    timeout_ms: int | None = None
    attribution: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Abstains:
    """In place of one answer: the model declines that question.

    Attributes:
        reason: `refusal`, or `no-answer`.
    """

    reason: AbstainReason = "refusal"

    def __post_init__(self) -> None:
        _check_word(self.reason, AbstainReason)


@dataclass(frozen=True)
class Fails:
    """A step that ends the call in a `JudgmentError`.

    Attributes:
        code: The error's code, such as `rate-limited`.
        retry_after_ms: How long the error asks the caller to wait.
    """

    code: ErrorCode
    _: KW_ONLY
    retry_after_ms: int | None = None

    def __post_init__(self) -> None:
        _check_word(self.code, ErrorCode)


@dataclass(frozen=True)
class Breaks:
    """A step in which no whole reply arrives.

    Attributes:
        how: `hang` sends nothing and `drip` sends an endless body, so both end in `timeout`.
            `disconnect` closes the connection before the reply and `cut-off` during it, so both
            are `unavailable`.
    """

    how: Breakage

    def __post_init__(self) -> None:
        _check_word(self.how, Breakage)


@dataclass(frozen=True)
class RawReply:
    """A step that sends exactly this HTTP reply. A `FakeJudge` reads it as `system-one`.

    Attributes:
        body: Bytes and text are sent as they are, and anything else as JSON.
        status: The HTTP status.
        headers: Further headers. The content type is JSON unless it is given here.
    """

    body: object
    _: KW_ONLY
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


def encode_reply(raw: RawReply) -> Reply:
    # Unlike msgspec, `json` writes a scripted NaN as it is.
    body = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
    headers = {name.lower(): value for name, value in raw.headers.items()}
    headers.setdefault("content-type", "application/json")
    return Reply(raw.status, headers, body.encode() if isinstance(body, str) else body)


@dataclass(frozen=True)
class Slow:
    """A step that happens after a wait, or ends in `timeout` if the deadline comes first.

    Attributes:
        step: What happens after the wait.
        delay_ms: How long to wait.
    """

    step: "Step"
    _: KW_ONLY
    delay_ms: float


Scripted: TypeAlias = float | str | Enum | Mapping[Any, float] | Sequence[float] | Abstains
Action: TypeAlias = Mapping[str, Scripted] | Fails | Breaks | RawReply
Step: TypeAlias = Action | Slow | Callable[[Ask], "Step"]
"""Answers by question name, a fault, or a function from the `Ask` to either."""


def even_odds(ask: Ask) -> dict[str, Scripted]:
    """The step that answers any questions, giving every outcome the same probability."""
    answers: dict[str, Scripted] = {}
    for name, question in check_questions(ask.questions).checked.items():
        share = 1 / len(labels := labels_of(question))
        if isinstance(question, CheckedChoice):
            answers[name] = dict.fromkeys(question.criteria, share)
        else:
            answers[name] = [share] * len(labels) if is_ordered(question) else share
    return answers


class Script:
    """Hands out the steps in order, to any thread, and then repeats the last."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.asks: list[Ask] = []
        self._steps = [_checked(step) for step in steps] or [even_odds]
        self._position = 0
        self._lock = threading.Lock()

    def play(self, ask: Ask, *, probe: bool) -> tuple[float, Action]:
        """The seconds to wait, and what happens then. A probe meets faults, but uses no answers."""
        with self._lock:
            step = self._steps[min(self._position, len(self._steps) - 1)]
            if not probe:
                self.asks.append(ask)
            elif not isinstance(step, Fails | Breaks | RawReply):
                return 0, even_odds(ask)
            self._position += 1
        delay_s = 0.0
        while isinstance(step, Slow) or callable(step):
            if isinstance(step, Slow):
                delay_s += step.delay_ms / 1000
            step = _checked(step.step if isinstance(step, Slow) else step(ask))
        return delay_s, step


def _checked(step: Step) -> Step:
    if callable(step) or isinstance(step, Mapping | Fails | Breaks | RawReply | Slow):
        return step
    raise ScriptError(
        'a step is a mapping such as {"urgent": 0.9}, a fault such as Fails("timeout"), or a '
        f"plain function that returns one, not {type(step).__name__}; give each step as an argument"
    )


def _check_word(word: str, literal: object) -> None:
    if word not in get_args(literal):
        raise ScriptError(f"{word!r} is not known; {suggestion(str(word), get_args(literal))}")
