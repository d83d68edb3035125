"""Any judge as a decision model of Pydantic AI."""

from dataclasses import asdict
from decimal import Decimal
from math import ceil
from typing import Any, Unpack

from dsh_judgment_contract import (
    MAX_SCORE_LEVELS,
    AsyncJudge,
    ErrorCode,
    Judge,
    JudgmentError,
    Result,
)
from dsh_support.extras import needs

from ._answers.kinds import questions_from_wire
from ._client.kinds import AskOptions, check_arguments
from ._frameworks import ask_either, connections_of, model_name_of, their_answers
from ._questions.images import image
from ._wrappers.limits import limits_of

with needs("dsh_judgment.pydantic_ai", "pydantic-ai-slim"):
    from pydantic_ai import exceptions
    from pydantic_ai.models import decision
    from pydantic_ai.profiles.decision import decision_model_profile
    from pydantic_ai.usage import RequestUsage

__all__ = ["JudgeModel"]

_ANSWERS = {
    "noul": decision.NoulAnswer,
    "choice": decision.ChoiceAnswer,
    "score": decision.ScoreAnswer,
}
_ERRORS: dict[ErrorCode, type[exceptions.ModelAPIError]] = {
    "invalid-request": exceptions.ModelRequestRejectedError,
    "too-large": exceptions.ModelContextWindowExceededError,
    "invalid-response": exceptions.ModelInvalidResponseError,
    "unauthorized": exceptions.ModelAuthenticationError,
    "payment-required": exceptions.ModelQuotaExceededError,
    "quota-exceeded": exceptions.ModelQuotaExceededError,
    "rate-limited": exceptions.ModelRateLimitError,
    "timeout": exceptions.ModelTimeoutError,
    "unavailable": exceptions.ModelUnavailableError,
}


class JudgeModel(decision.DecisionModel[None]):
    """A model for a Pydantic AI `Agent`, which fills typed outputs and picks tools with a judge.

    A `JudgmentError` becomes the cause of the matching `ModelAPIError`, so a `FallbackModel` can
    take over, or of a `UserError` if the judge is not set up. A refusal is a `ContentFilterError`,
    and any other abstention a `ModelInvalidResponseError`. Both name the question.

    Args:
        judge: A sync or async judge, which stays yours to close. A sync one runs in a thread.
        **options: `purpose`, `connection`, `timeout_ms` and `attribution`, for every ask. A
            `timeout` in the model settings, in seconds, replaces `timeout_ms`.
    """

    supports_image_input = True  # A judge that cannot see refuses the image itself.
    requires_instructions = True
    max_score_levels = MAX_SCORE_LEVELS
    unsupported_settings = decision.DecisionModel.unsupported_settings.union(
        ("extra_body", "extra_headers")
    )

    def __init__(self, judge: Judge | AsyncJudge, **options: Unpack[AskOptions]) -> None:
        check_arguments(judge, options)
        super().__init__(profile=decision_model_profile(""))
        self.judge = judge
        self._options = options

    # Pydantic AI plans its requests by these two. They follow edits to the judge's settings.
    @property
    def max_questions(self) -> int | None:  # type: ignore[override]
        """The connection's `maxQuestions`."""
        return limits_of(connections_of(self.judge, self._options)).questions

    @property
    def max_choice_options(self) -> int:  # type: ignore[override]
        """The connection's `maxOptions`."""
        return limits_of(connections_of(self.judge, self._options)).options

    @property
    def model_name(self) -> str:
        """The model in the judge's settings. A response names the one that answered."""
        return model_name_of(self.judge, self._options)

    @property
    def system(self) -> str:
        """The provider's name in traces."""
        return "dsh-judgment"

    async def decide(
        self, request: decision.DecisionRequest, model_settings: decision.DecisionModelSettings
    ) -> decision.DecisionResponse:
        """Put one of Pydantic AI's requests to the judge, as one ask."""
        options = self._options.copy()
        timeout: Any = model_settings.get("timeout")
        if (seconds := getattr(timeout, "read", timeout)) is not None:  # It may be httpx's object.
            options["timeout_ms"] = ceil(seconds * 1000)
        try:
            questions = questions_from_wire(
                {name: asdict(q) for name, q in request.questions.items()}
            )
            result = await ask_either(self.judge, _state_of(request), questions, options)
            self._raise_refusals(result)
            answers = their_answers(result, questions)
        except JudgmentError as error:
            raise self._their_error(error) from error
        return decision.DecisionResponse(
            answers={name: _ANSWERS[each["type"]](**each) for name, each in answers.items()},
            model_name=result.model,
            usage=_usage_of(result),
            provider_response_id=result.request_id,
        )

    def _raise_refusals(self, result: Result) -> None:
        """By default no fallback model takes over from this error, as befits a refusal."""
        for name, answer in result.answers.items():
            if answer.kind == "abstain" and answer.reason == "refusal":
                raise exceptions.ContentFilterError(f"the judge refused question {name!r}")

    def _their_error(self, error: JudgmentError) -> Exception:
        if error.phase == "resolve" or error.code == "not-configured":
            return exceptions.UserError(str(error))
        theirs = _ERRORS.get(error.code, exceptions.ModelAPIError)(self.model_name, str(error))
        theirs.provider_error_code = error.code
        if error.retry_after_ms is not None:
            theirs.retry_after = error.retry_after_ms / 1000
        return theirs


def _state_of(request: decision.DecisionRequest) -> Any:
    """The state refers to its images by these labels."""
    parts: list[object] = [request.state]
    for number, picture in enumerate(request.images, 1):
        parts += f"<image {number}>:", image(picture.data)
    return parts if request.images else request.state


def _usage_of(result: Result) -> RequestUsage:
    usage = result.usage
    if result.source != "live":
        return RequestUsage(cost=Decimal(0))
    return RequestUsage(
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        cost=None if usage.cost_usd is None else Decimal(str(usage.cost_usd)),
        unmeasured_requests=int(usage.input_tokens is None),
    )
