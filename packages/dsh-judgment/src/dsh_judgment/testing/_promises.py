"""What the contract promises of any one result or error, whichever judge gave it."""

import pickle
from collections.abc import Mapping
from math import inf
from typing import get_args

from dsh_judgment._answers.documents import error_document, result_document
from dsh_judgment._answers.restore import restore_result
from dsh_judgment_contract import ErrorCode, JudgmentError, Phase, Questions, Result, Rule, Usage


class BrokenPromiseError(Exception):
    """Its text says what the judge did, or failed to do."""


def expect(holds: object, otherwise: str) -> None:
    # Not `assert`, which `python -O` would remove.
    if not holds:
        raise BrokenPromiseError(otherwise)


def verify_result(result: Result, questions: Questions, fingerprint: str) -> None:
    expect(isinstance(result.answers, Mapping), "result.answers is not a mapping")
    try:
        restore_result(result_document(result), questions)
    except JudgmentError as error:
        raise BrokenPromiseError(f"it returned a result that it should reject: {error}") from None
    for name, question in questions.items():
        answer = result.answers[name]
        if question["kind"] == "choice" and answer.kind == "choice":
            offered = {(type(option), option) for option in question["options"]}
            given = {(type(option), option) for option in [answer.option_id, *answer.probabilities]}
            expect(given == offered, f"{name!r} is not answered with the question's own option ids")
    expect(result.fingerprint == fingerprint, "result.fingerprint is not what fingerprint() gives")
    for field in ("provider", "connection", "model"):
        expect(getattr(result, field), f"result.{field} is empty")
    usage = result.usage
    _verify_usage(usage)
    spent = usage.input_tokens or usage.output_tokens or usage.cost_usd
    expect(result.source == "live" or not spent, f"a {result.source} result has tokens or a cost")


def verify_error(error: JudgmentError) -> None:
    expect(str(error), "an error has no message")
    expect(error.code in get_args(ErrorCode), f"{error.code!r} is not an error code")
    expect(error.phase in get_args(Phase), f"{error.phase!r} is not a phase")
    if error.validation is not None:
        expect(error.validation.rule in get_args(Rule), f"{error.validation.rule!r} is not a rule")
    if error.usage is not None:
        _verify_usage(error.usage)
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception as cause:
        raise BrokenPromiseError(f"an error does not pickle: {cause}") from cause
    expect(error_document(copy) == error_document(error), "an error changes when it is pickled")


def _verify_usage(usage: Usage) -> None:
    counts = (usage.input_tokens, usage.output_tokens)
    for amount in (*counts, usage.cost_usd):
        expect(amount is None or 0 <= amount < inf, f"usage holds the amount {amount}")
    expect(0 <= usage.latency_ms < inf, f"usage.latency_ms is {usage.latency_ms}")
    known = None not in counts
    expect(usage.complete is known, "usage.complete does not say whether both counts are known")
