"""What the adapters for Pydantic AI and LangChain share. Both follow `system-one`'s spelling."""

import asyncio
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from dsh_judgment._answers.kinds import confidence_of, probabilities_of
from dsh_judgment._client.kinds import AskOptions
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import failure
from dsh_judgment._wrappers.limits import settings_under
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Questions, Result, State


def connections_of(judge: Judge | AsyncJudge, options: AskOptions) -> list[Settings]:
    return settings_under(judge, options.get("purpose"), options.get("connection"))


def model_name_of(judge: Judge | AsyncJudge, options: AskOptions) -> str:
    """A name for the framework's traces, before any reply has named its model."""
    used = connections_of(judge, options)
    return "+".join(settings.model for settings in used) or type(judge).__name__


async def ask_either(judge: Any, state: State, questions: Questions, options: AskOptions) -> Result:
    """Ask an async judge, or a sync one in a thread so that the event loop stays free."""
    ask = partial(judge.ask, state, questions, **options)
    outcome = ask() if inspect.iscoroutinefunction(judge.ask) else await asyncio.to_thread(ask)
    result: Result = await outcome if inspect.isawaitable(outcome) else outcome
    return result


def their_answers(result: Result, questions: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The fields of each answer. Neither framework has abstentions, so one is an error."""
    answers: dict[str, dict[str, Any]] = {}
    for name, answer in result.answers.items():
        if answer.kind == "abstain":
            raise _abstained(name, answer.reason, result)
        fields: dict[str, Any] = {"type": answer.kind}
        if answer.kind == "noul":
            answers[name] = fields | {"noul": answer.probability}
            continue
        if answer.kind == "choice":
            fields["choice"] = answer.option_id
        else:
            fields.update(score=answer.value, legend=dict(enumerate(questions[name]["levels"])))
        fields.update(probabilities=probabilities_of(answer), confidence=confidence_of(answer))
        answers[name] = fields
    return answers


def _abstained(name: str, reason: str, result: Result) -> JudgmentError:
    message = (
        f"the judge abstained on question {name!r} ({reason}), which the framework cannot "
        "express; catch this error, or use Escalating to put such questions to a second judge"
    )
    error = failure("invalid-response", "validate-response", message)
    error.fingerprint, error.usage = result.fingerprint, result.usage
    error.request_id = result.request_id
    return error
