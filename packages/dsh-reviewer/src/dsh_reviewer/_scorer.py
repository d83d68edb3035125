"""What all scorers share, and the ask and re-ask of those that read a model's text."""

import time
from abc import ABC, abstractmethod

import msgspec

from dsh_support.credentials import Credentials

from ._prompt import conversation, fenced
from ._review import Failure, Usage
from ._settings import Settings
from ._steps import Flow
from ._submission import Submission
from ._verdict import InvalidVerdictError, Verdict, read_verdict

# Thinking models spend a few thousand tokens before their first word.
_ROOMY_TOKENS = 4_096


class ScoringError(Exception):
    """A scorer gives up. The message is safe to store and show."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure = failure


class Job:
    """One reply to score: what to show, the time that is left, and the bill so far."""

    def __init__(
        self, submission: Submission, settings: Settings, credentials: Credentials
    ) -> None:
        self.submission = submission
        self.settings = settings
        self.credentials = credentials
        self._started = time.monotonic()
        self._calls = 0
        self._reported = Usage()

    def remaining_s(self) -> float:
        return self._started + self.settings.timeout_ms / 1000 - time.monotonic()

    def begin_call(self) -> float:
        """Count a call, and return the seconds that it may take. Raises `TimeoutError`."""
        if (remaining_s := self.remaining_s()) <= 0:
            raise TimeoutError
        self._calls += 1
        return remaining_s

    def bill(
        self, input_tokens: int | None, output_tokens: int | None, cost_usd: float | None
    ) -> None:
        self._reported += Usage(
            calls=1,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost_usd=cost_usd,
            complete=input_tokens is not None and output_tokens is not None,
        )

    def usage(self) -> Usage:
        return msgspec.structs.replace(
            self._reported,
            calls=self._calls,
            latency_ms=round((time.monotonic() - self._started) * 1000, 3),
            complete=self._reported.complete and self._reported.calls == self._calls,
        )


class Scorer(ABC):
    """The type of the three scorers, each of which serves `Reviewer` and `AsyncReviewer` alike.

    To bring a model of your own, wrap it in `FunctionScorer`.
    """

    own_model: bool = False
    """Whether this is the agent's own model, which has seen the tool results already."""

    @abstractmethod
    def _score(self, job: Job) -> Flow[Verdict]: ...

    def close(self) -> None:  # noqa: B027 - most scorers hold nothing
        """Drop idle connections. The scorer stays usable."""

    async def aclose(self) -> None:
        self.close()


class Completion(msgspec.Struct, frozen=True):
    """A model's text with its bill, for a `FunctionScorer` that knows more than the text."""

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cut_off: bool = False
    """Whether the token limit ended the text."""


class TextScorer(Scorer):
    @abstractmethod
    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completion]: ...

    def _score(self, job: Job) -> Flow[Verdict]:
        material = fenced(job.submission)
        # A rubric is the operator's, and may well dictate a score and its reason.
        reviewed = material
        if job.submission.rubric:
            reviewed = fenced(msgspec.structs.replace(job.submission, rubric=[]))
        max_tokens = job.settings.max_review_tokens
        complaint = None
        for _ in ("ask", "re-ask"):
            messages = conversation(material, complaint)
            completion = yield from self._complete(job, messages, max_tokens)
            job.bill(completion.input_tokens, completion.output_tokens, completion.cost_usd)
            if completion.cut_off:
                # Even a whole object in it may be a draft that the model was about to revise.
                complaint = f"it was cut off at {max_tokens} tokens"
                max_tokens = max(2 * max_tokens, _ROOMY_TOKENS)
                continue
            try:
                return read_verdict(completion.text, reviewed)
            except InvalidVerdictError as error:
                complaint = str(error)
        remedy = "; raise maxReviewTokens" if completion.cut_off else ""
        raise ScoringError(
            "invalid-verdict", f"the scorer's second answer was no verdict: {complaint}{remedy}"
        )
