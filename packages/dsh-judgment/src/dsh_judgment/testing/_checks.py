"""The conformance checks. Each is a flow, so that one text serves sync and async judges.

They judge the form of an answer and never its wisdom.
"""

import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from datetime import datetime
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

from dsh_judgment._answers.kinds import answer_document
from dsh_judgment._questions.builders import choice, noul, score
from dsh_judgment_contract import (
    API_VERSION,
    MAX_CHOICE_OPTIONS,
    MAX_SCORE_LEVELS,
    ErrorCode,
    JudgmentError,
    Phase,
    Questions,
    Result,
    Rule,
    State,
)
from dsh_support.drivers import Flow

from ._promises import BrokenPromiseError, expect, verify_error, verify_result
from ._script import NOWHERE
from ._subject import Cancel, Subject, Together

Check: TypeAlias = Callable[[Subject], Flow[None] | None]

_STATES = (
    "My dog had puppies this morning, and I am delighted.",
    "It rained all week, which ruined our holiday.",
    "The invoice is overdue, so a fee has been added.",
    "Two herons are nesting by the pond.",
)
_GRACE_S = 5.0


class _Topic(Enum):
    ANIMALS = "animals"
    WEATHER = "weather"
    MONEY = 3


_NOUL = noul("Does the text mention an animal?")
_CHOICE = choice("What is the text about?", ["animals", "weather", "money"])
_SCORE = score("How happy is the writer?", ["sad", "neutral", "happy"])


def checks() -> Iterator[tuple[str, Check]]:
    yield "api-version", _api_version
    yield "status", _status
    yield "fingerprint", _fingerprint
    yield "noul", partial(_answered, {"animal": _NOUL})
    yield "choice", partial(_answered, {"topic": _CHOICE})
    yield "enum-choice", partial(_answered, {"topic": choice("What is it about?", _Topic)})
    yield "score", partial(_answered, {"mood": _SCORE})
    yield "batch", partial(_answered, {"a.b": _NOUL, "主题": _CHOICE, "the mood": _SCORE})
    yield "structured-content", _structured_content
    yield "answer-lookup", _answer_lookup
    yield "repeated-ask", _repeated_ask
    for rule, requests in _bad_requests().items():
        yield rule, partial(_refuses, rule, requests)
    yield "routing", _routing
    yield "concurrency", _concurrency
    yield "deadline", _deadline
    yield "cancellation", _cancellation
    yield "health", _health


def _api_version(subject: Subject) -> None:
    version = subject.judge.api_version
    expect(version == API_VERSION, f"api_version is {version!r}, not {API_VERSION}")


def _status(subject: Subject) -> None:
    status = subject.judge.status()
    expect(status.configured is True and status.connections, "status() shows no connection")
    for name, connection in status.connections.items():
        expect(connection.protocol and connection.model, f"{name!r} has no protocol or no model")
        expect(type(connection.credential_present) is bool, "credential_present is not a bool")
        expect(isinstance(connection.verified_at, datetime | None), "verified_at is no datetime")
    for name, purpose in status.purposes.items():
        expect(purpose.usable is (purpose.error is None), f"{name!r}: usable contradicts error")
        known = purpose.connection in status.connections
        expect(known or not purpose.usable, f"{name!r} is usable, but its connection is unknown")


def _fingerprint(subject: Subject) -> None:
    state, questions = _STATES[0], {"topic": _CHOICE}
    first = subject.fingerprint(state, questions)
    expect(isinstance(first, str) and first, "a fingerprint is not text")
    expect(first == subject.fingerprint(state, deepcopy(questions)), "equal requests differ")
    options = list(_CHOICE["options"])
    for change, other_state, other in (
        ("the state", _STATES[1], _CHOICE),
        ("a prompt", state, choice("What is the text not about?", options)),
        ("the options", state, choice(_CHOICE["prompt"], options[:2])),
        ("the options' order", state, choice(_CHOICE["prompt"], options[::-1])),
    ):
        changed = subject.fingerprint(other_state, {"topic": other})
        expect(changed != first, f"the fingerprint ignores {change}")


def _attempt(
    subject: Subject, state: State, questions: Questions, **options: Any
) -> Flow[Result | JudgmentError]:
    """A verified result, or a rejection of the model's reply, which is as lawful."""
    before = deepcopy((state, questions))
    given = deepcopy(before)
    fingerprint = subject.fingerprint(*before)
    try:
        result = yield from subject.ask(*given, **options)
    except JudgmentError as error:
        verify_error(error)
        if error.code != "invalid-response":
            raise
        expect(not error.retryable, "a rejected reply is marked retryable")
        expect(error.fingerprint in (None, fingerprint), "an error has another's fingerprint")
        return error
    expect(given == before, "it changed the caller's state or questions")
    verify_result(result, questions, fingerprint)
    known = subject.judge.status().connections
    expect(result.connection in known, f"status() does not list {result.connection!r}")
    return result


def _answered(
    questions: Questions, subject: Subject, states: tuple[State, ...] = _STATES
) -> Flow[None]:
    """A model may fail or abstain now and then, but a judge that never answers is unproven."""
    for state in states:
        outcome = yield from _attempt(subject, state, questions)
        if isinstance(outcome, JudgmentError):
            last = str(outcome)
        elif all(answer.kind != "abstain" for answer in outcome.answers.values()):
            return
        else:
            last = "it abstained"
    raise BrokenPromiseError(f"none of {len(states)} asks was answered; the last time, {last}")


def _structured_content(subject: Subject) -> Flow[None]:
    question = noul({"ask": "Is an animal mentioned?"}, true="One is named", false=["None is"])
    states = tuple({"note": text, "tags": ["é", 1, 2.5, True, None]} for text in _STATES)
    yield from _answered({"animal": question}, subject, states)


def _answer_lookup(subject: Subject) -> Flow[None]:
    twin, other = _NOUL.copy(), noul("Is the text about money?")
    questions = {"first": _NOUL, "twin": twin, "other": other}
    for state in _STATES:
        try:
            result = yield from subject.ask(state, questions)
            break
        except JudgmentError as error:
            if error.code != "invalid-response" or state is _STATES[-1]:
                raise
    for name, question in [*questions.items(), ("other", other.copy())]:
        same = answer_document(result.answer(question)) == answer_document(result.answers[name])
        expect(same, f"answer() does not find the answer to {name!r}")
    for what, question in (("was not asked", noul("Is it?")), ("equals two", _NOUL.copy())):
        try:
            result.answer(question)
        except LookupError:
            continue
        raise BrokenPromiseError(f"answer() raises no LookupError for a question that {what}")


def _repeated_ask(subject: Subject) -> Flow[None]:
    """Meets any cache, with options that must not change the fingerprint."""
    state, questions = "The owl is back.", {"animal": _NOUL}
    yield from _attempt(subject, state, questions)
    yield from _attempt(subject, state, questions, timeout_ms=600_000, attribution={"by": "suite"})


def _bad_requests() -> dict[Rule, list[tuple[Any, Any]]]:
    state, ids = _STATES[0], [f"id{number}" for number in range(MAX_CHOICE_OPTIONS + 1)]
    return {
        "state-serializable": [({"n": bad}, {"q": _NOUL}) for bad in (float("nan"), object())],
        "questions-nonempty": [(state, {})],
        "question-identity": [(state, {"": _NOUL}), (state, {"q": {"kind": "", "prompt": "?"}})],
        "choice-arity": [(state, {"q": choice("Which?", ids[:n])}) for n in (1, len(ids))],
        "score-arity": [(state, {"q": score("How?", ids[:n])}) for n in (1, MAX_SCORE_LEVELS + 1)],
    }


def _refusal(asking: Flow[Result], code: ErrorCode, what: str) -> Flow[JudgmentError]:
    try:
        yield from asking
    except JudgmentError as error:
        verify_error(error)
        expect(error.code == code, f"{what} gives {error.code}, not {code}")
        expect(not error.retryable, f"{what} is marked retryable")
        before_sending: tuple[Phase, ...] = ("resolve", "validate-request")
        expect(error.phase in before_sending, f"{what} is found only in phase {error.phase}")
        return error
    raise BrokenPromiseError(f"{what} is answered, not refused with {code}")


def _refuses(rule: Rule, requests: list[tuple[Any, Any]], subject: Subject) -> Flow[None]:
    for request in requests:
        error = yield from _refusal(subject.ask(*request), "invalid-request", "a bad request")
        named = error.validation and error.validation.rule
        expect(named == rule, f"error.validation names the rule {named}")


def _routing(subject: Subject) -> Flow[None]:
    known = next(iter(subject.judge.status().connections))
    cases: list[tuple[str | None, str | None, ErrorCode, str]] = [
        (NOWHERE, None, "unknown-purpose", "an unknown purpose"),
        (None, NOWHERE, "unknown-connection", "an unknown connection"),
        (NOWHERE, known, "invalid-request", "a purpose with a connection"),
    ]
    for purpose, connection, code, what in cases:
        asking = subject.ask(_STATES[0], {"q": _NOUL}, purpose=purpose, connection=connection)
        yield from _refusal(asking, code, what)


def _concurrency(subject: Subject) -> Flow[None]:
    """Asks about one state, which a judge may merge, must each get their own answers."""
    asks = [{f"q{n}": noul(f"Are more than {n} animals mentioned?")} for n in range(4)]
    yield from Together([_attempt(subject, _STATES[3], questions) for questions in asks])


def _deadline(subject: Subject) -> Flow[None]:
    started = time.monotonic()
    try:
        yield from _attempt(subject, "There is no time to read this.", {"q": _NOUL}, timeout_ms=1)
    except JudgmentError as error:
        expect(error.code == "timeout", f"a missed deadline gives {error.code}, not timeout")
    elapsed_s = time.monotonic() - started
    expect(elapsed_s < _GRACE_S, f"an ask with timeout_ms=1 took {elapsed_s:.1f} s")


def _cancellation(subject: Subject) -> Flow[None]:
    propagates = yield from Cancel(subject.ask("Never mind.", {"q": _NOUL}))
    expect(propagates, "a cancelled ask does not end in CancelledError")


def _health(subject: Subject) -> Flow[None]:
    lost = yield from subject.health(purpose=None, connection=NOWHERE)
    expect(lost.ok is False and lost.error, "a probe of an unknown connection does not fail")
    health = yield from subject.health()
    expect(health.ok is (health.error is None), "health.ok contradicts health.error")
    if health.error is not None:
        verify_error(health.error)
        expect(health.error.code == "invalid-response", f"the probe failed: {health.error}")
    else:
        facts = (health.connection, health.model, health.latency_ms)
        expect(None not in facts, "a good probe lacks its connection, model or latency")
