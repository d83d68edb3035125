"""What all scorers share, and the ask and re-ask of those that read a model's text."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import msgspec

from dsh_judgment_contract import Usage as JudgeUsage
from dsh_reviewer._reviews.results import Failure, Usage
from dsh_reviewer._settings.schema import Settings
from dsh_support.accounts.attribution import Attribution
from dsh_support.backoff import Backoff, retry
from dsh_support.credentials import Credentials
from dsh_support.drivers import Flow
from dsh_support.vendors.completions import Completed
from dsh_support.vendors.context import CUT_REMEDY, prompt_was_cut
from dsh_support.vendors.errors import Cause, ServerError
from dsh_support.vendors.prices import Price, cost_at, price_of
from dsh_support.vendors.usage import Spent, read_spent

from .instructions import conversation, fenced
from .submission import Submission
from .verdict import InvalidVerdictError, Verdict, read_verdict

# Thinking models spend a few thousand tokens before their first word.
_ROOMY_TOKENS = 4_096
_ATTEMPTS = 3
_FIRST_PAUSE_S = 0.25

# The model behind a gateway that answers so may still finish, and be paid for.
GAVE_UP_WAITING = (408, 504, 524)
SEE_THE_CAUSE = 'set onError to "raise" to see its own message'
_REMEDIES: dict[Cause | None, str] = {
    "unauthorized": "check the key, and that credentialRef names it",
    "payment-required": "add credit to the account",
    "not-configured": "check the model's name, and that the base URL ends in /v1",
    "too-large": "lower maxInputChars",
}


class ScoringError(Exception):
    """A scorer gives up. The message is stored and logged, so it never quotes a server."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure = failure


class TransientError(ScoringError):
    """The same request may succeed in a moment."""

    def __init__(self, failure: Failure, message: str, retry_after_ms: int | None = None) -> None:
        super().__init__(failure, message)
        self.retry_after_ms = retry_after_ms


def refused(error: ServerError, model: str, retry_after_ms: int | None = None) -> ScoringError:
    """A server's error, told by its status and its kind."""
    what = f"HTTP {error.status}" if error.status else "an error"
    told = f"{what} from {model} ({error.cause or 'cause unknown'})"
    if error.cause == "safety":
        return ScoringError("abstained", f"{told}; its provider declined to grade")
    message = f"{told}; {_REMEDIES.get(error.cause, SEE_THE_CAUSE)}"
    if error.passes:
        return TransientError("model-error", message, retry_after_ms)
    return ScoringError("model-error", message)


def with_retries(job: "Job", call: Callable[[], Flow[Completed]]) -> Flow[Completed]:
    """Call a model, and call it again after a `TransientError` while the review has time left."""
    deadline = time.monotonic() + job.remaining_s()
    backoff = Backoff(_ATTEMPTS, _FIRST_PAUSE_S, deadline, as_asked=True)
    try:
        return (yield from call())
    except TransientError as error:
        return (yield from retry(error, call, backoff, lambda e: isinstance(e, TransientError)))


class Job:
    """One reply to score: what to show, the time that is left, and the bill so far."""

    def __init__(
        self,
        submission: Submission,
        settings: Settings,
        credentials: Credentials,
        scorer: "Scorer",
        attribution: Attribution | None,
        timeout_s: float,
    ) -> None:
        self.submission = submission
        self.settings = settings
        self.credentials = credentials
        self.model = scorer.model
        """The scorer's name for it, or else a reply's."""
        self.replied_model: str | None = None
        """As the last reply names it. It finds a price, and is never stored."""
        self.attribution = {**(attribution or {}), "caller": "dsh-reviewer"}
        """For the scorer's own calls, in the judge's ledger and the policy's journal."""
        self._price = scorer.price
        self._started = time.monotonic()
        self._deadline = self._started + timeout_s
        self._calls = 0
        self._unpriced_calls = 0
        self._bills: list[Spent | JudgeUsage] = []

    def remaining_s(self) -> float:
        return self._deadline - time.monotonic()

    def begin_call(self) -> float:
        """Count a call, and return the seconds that it may take. Raises `TimeoutError`."""
        if (remaining_s := self.remaining_s()) <= 0:
            raise TimeoutError
        self._calls += 1
        self._unpriced_calls += 1
        return remaining_s

    def waive(self) -> None:
        """The last call cost nothing: it never left, or the server turned it away."""
        self._unpriced_calls -= 1

    def take_back(self) -> None:
        """The last call reached no model: a cache, or another caller's request, answered it."""
        self._calls -= 1
        self._unpriced_calls -= 1

    def bill(self, spent: Spent | JudgeUsage | None) -> None:
        if isinstance(spent, Spent):
            price = self._price or price_of(self.model or self.replied_model, self.settings.prices)
            spent = msgspec.structs.replace(spent, cost_usd=cost_at(price, spent))
        if spent is not None:
            self._unpriced_calls -= spent.cost_usd is not None
            self._bills.append(spent)

    def usage(self) -> Usage:
        read = [each.input_tokens for each in self._bills if each.input_tokens is not None]
        written = [each.output_tokens for each in self._bills if each.output_tokens is not None]
        costs = [each.cost_usd for each in self._bills if each.cost_usd is not None]
        return Usage(
            calls=self._calls,
            input_tokens=sum(read) if read else None,
            output_tokens=sum(written) if written else None,
            cost_usd=sum(costs) if costs and not self._unpriced_calls else None,
            latency_ms=round((time.monotonic() - self._started) * 1000, 3),
            complete=len(read) == len(written) == self._calls,
        )


class Scorer(ABC):
    """The type of the three scorers, each of which serves `Reviewer` and `AsyncReviewer` alike.

    To bring a model of your own, wrap it in `FunctionScorer`.
    """

    own_model: bool = False
    """Whether this is the agent's own model, which has seen the tool results already."""
    model: str | None = None
    price: Price | None = None
    _is_async: bool = False
    """Whether its calls are known to need their caller's event loop."""

    @abstractmethod
    def _score(self, job: Job) -> Flow[Verdict]: ...

    def _lend(self, settings: Settings) -> "Scorer | None":
        """The settings' review model, if this is a host's scorer and the host has that provider."""
        return None

    def close(self) -> None:  # noqa: B027 - most scorers hold nothing
        """Drop idle connections. The scorer stays usable."""

    async def aclose(self) -> None:
        """As `close`, including the connections of async calls."""
        self.close()


class Completion(msgspec.Struct, frozen=True):
    """A model's text with its bill, for a `FunctionScorer` that knows more than the text."""

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cut_off: bool = False
    """Whether the token limit ended the text."""
    finish_reason: str | None = None
    """Why the model stopped, in its vendor's word, such as `content_filter`."""
    model: str | None = None
    cached_tokens: int | None = None
    """Those of `input_tokens` that were read from the vendor's cache."""
    cache_write_tokens: int | None = None
    """Those of `input_tokens` that were written to it."""
    has_other_charges: bool = False
    """Whether the call was also billed for something that no `Price` covers, such as a search."""


def spent_on(completion: Completion) -> Spent:
    """Constructing a Struct checks nothing, and these numbers go into the history."""
    usage = msgspec.structs.asdict(completion)
    spent = read_spent(
        {"usage": usage | {"cost": completion.cost_usd, "input_tokens_details": usage}}
    )
    return msgspec.structs.replace(spent, has_other_charges=completion.has_other_charges or None)


class TextScorer(Scorer):
    @abstractmethod
    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completed]: ...

    def _score(self, job: Job) -> Flow[Verdict]:
        material = fenced(job.submission)
        max_tokens = job.settings.max_review_tokens
        complaint = None
        for _ in ("ask", "re-ask"):
            messages = conversation(material, job.submission.rubric, complaint)
            answer = yield from self._complete(job, messages, max_tokens)
            job.bill(answer.spent)
            _check_worth_reading(answer, messages)
            if answer.ending == "cut-off":
                # Even a whole object in it may be a draft that the model was about to revise.
                complaint = f"it was cut off at {max_tokens} tokens"
                max_tokens = max(2 * max_tokens, _ROOMY_TOKENS)
            elif answer.ending == "unusable":
                complaint = "its provider marked it as faulty"
            else:
                try:
                    # Without the rubric, which may well dictate a score and its reason.
                    return read_verdict(answer.text, material)
                except InvalidVerdictError as error:
                    complaint = str(error)
        remedy = "; raise maxReviewTokens" if answer.ending == "cut-off" else ""
        raise ScoringError(
            "invalid-verdict", f"the scorer's second answer was no verdict: {complaint}{remedy}"
        )


def _check_worth_reading(answer: Completed, messages: list[dict[str, str]]) -> None:
    """Give up on what a re-ask cannot mend."""
    if answer.ending == "safety":
        raise ScoringError("abstained", "the scorer's model or its provider declined to grade")
    if answer.ending == "transient":
        raise ScoringError("model-error", "the scorer's model failed before it had finished")
    if prompt_was_cut(messages, answer):
        raise ScoringError(
            "model-error",
            f"the server cut the turn to {answer.spent.input_tokens:,} tokens, so the model read "
            f"only a part; {CUT_REMEDY}, or lower maxInputChars",
        )
