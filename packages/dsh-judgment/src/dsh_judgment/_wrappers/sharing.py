"""Giving each of several callers its own view of one request, and only one of them the bill."""

import time
from typing import Any

from dsh_judgment._answers.documents import usage_document
from dsh_judgment._answers.restore import restore_result
from dsh_judgment._answers.results import Unbilled
from dsh_judgment_contract import JudgmentError, Questions, Result


def elapsed_ms(started: float) -> float:
    return round((time.perf_counter() - started) * 1000, 3)


def no_usage(started: float) -> Unbilled:
    return Unbilled(None, None, elapsed_ms(started), None)


def own_result(
    document: dict[str, Any], questions: Questions, pays: bool, started: float
) -> Result:
    """`document` is a `result_document` that holds just the answers to these questions."""
    if not pays:
        source = "shared" if document["source"] == "live" else document["source"]
        document = document | {"source": source, "usage": usage_document(no_usage(started))}
    return restore_result(document, questions)


def own_error(error: Exception, fingerprint: str, pays: bool, started: float) -> Exception:
    if not isinstance(error, JudgmentError):
        return error
    # Not `copy.copy`, which would call the constructor of a subclass with the wrong arguments.
    own = type(error).__new__(type(error), *error.args)
    vars(own).update(vars(error))
    own.__cause__ = error.__cause__
    own.fingerprint = fingerprint
    if not pays and (error.usage is not None or error.code == "timeout"):
        own.usage = no_usage(started)
    return own
