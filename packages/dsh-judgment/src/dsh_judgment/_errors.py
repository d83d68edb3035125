"""Making the contract's one exception, which has no constructor of its own."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from dsh_judgment_contract import ErrorCode, JudgmentError, Phase, Rule
from dsh_support.extras import MissingExtraError
from dsh_support.text import one_line

_RETRYABLE = frozenset({"rate-limited", "timeout", "unavailable"})
_SET_UP = frozenset({"unauthorized", "payment-required", "quota-exceeded", "not-configured"})
_QUOTE = re.compile("“([^”]*)”")


class Validation(msgspec.Struct, frozen=True, rename="camel"):
    rule: Rule
    question_id: str | None = None
    detail: str = ""
    option_count: int | None = None
    sum: float | None = None
    tolerance: float | None = None


def failure(
    code: ErrorCode,
    phase: Phase,
    message: str,
    *,
    retryable: bool | None = None,
    retry_after_ms: int | None = None,
) -> JudgmentError:
    error = JudgmentError(message)
    error.code = code
    error.phase = phase
    error.retryable = code in _RETRYABLE if retryable is None else retryable
    error.retry_after_ms = retry_after_ms
    return error


def not_configured(message: str) -> JudgmentError:
    return failure("not-configured", "resolve", message)


@contextmanager
def extras_installed() -> Iterator[None]:
    """A missing extra is a fault in the set-up."""
    try:
        yield
    except MissingExtraError as error:
        raise not_configured(str(error)) from error


def bad_request(
    rule: Rule, question_id: str | None, detail: str, option_count: int | None = None
) -> JudgmentError:
    validation = Validation(rule, question_id, detail, option_count)
    return _broken("invalid-request", "validate-request", validation)


def bad_state(detail: str) -> JudgmentError:
    return bad_request("state-serializable", None, detail)


def bad_reply(
    rule: Rule,
    question_id: str | None,
    detail: str,
    option_count: int | None = None,
    total: float | None = None,
    tolerance: float | None = None,
) -> JudgmentError:
    validation = Validation(rule, question_id, detail, option_count, total, tolerance)
    return _broken("invalid-response", "validate-response", validation)


def _broken(code: ErrorCode, phase: Phase, validation: Validation) -> JudgmentError:
    subject = "" if validation.question_id is None else f"question {validation.question_id!r}: "
    error = failure(code, phase, f"{subject}{validation.detail} ({validation.rule})")
    error.validation = validation
    return error


def fails_every_ask(error: JudgmentError) -> bool:
    """Whether the cause is the set-up or the account, so that no other state would fare better."""
    return error.phase == "resolve" or error.code in _SET_UP


def excerpt(text: str, limit: int = 80) -> str:
    """The text as one short line."""
    return one_line(text[:limit]) + ("…" if len(text) > limit else "")


def quoted(said: str, limit: int = 80) -> str:
    """A server's text, in the curly quotes by which `own_words` and `reword_quotes` find it."""
    return "“" + excerpt(said, limit).replace("”", '"') + "”"


def reword_quotes(message: str, reword: Callable[[str], str]) -> str:
    return _QUOTE.sub(lambda quote: quoted(reword(quote[1]), len(message)), message)


def own_words(message: str) -> str:
    """The message without a server's text, which may repeat the request in any form."""
    return _QUOTE.sub("[not kept]", message)
