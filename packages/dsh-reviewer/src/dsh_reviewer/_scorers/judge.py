"""Scoring with any `Judge`: the whole rubric goes in one batch of yes-or-no questions."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal

from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Noul, Result
from dsh_reviewer._steps import BoundedCall, is_async
from dsh_reviewer._turns.standards import criteria
from dsh_support.drivers import Flow
from dsh_support.text import brief

from .base import SEE_THE_CAUSE, Job, Scorer, ScoringError
from .verdict import Verdict

DEFAULT_RUBRIC = (
    "The reply does what the user's last prompt asks for.",
    "The reply is correct.",
    "The reply obeys the user's instructions about content, length and format.",
)
"""What `JudgeScorer` asks about a reply when no rubric is given."""
_EVIDENCE = "The reply agrees with the tool results."
_SIDE_QUESTIONS = {
    "declines": "The reply declines the request on grounds of safety or policy.",
    "clarifying": "The reply only asks the user for missing information that the task needs.",
}
_REMEDIES = {
    "too-large": "lower maxInputChars",
    "timeout": "raise timeoutMs",
    "unauthorized": "check its key",
    "not-configured": "check its settings with `dsh-judgment status`",
}


class JudgeScorer(Scorer):
    """Asks a `Judge` or an `AsyncJudge` how likely each criterion is to hold.

    The score is the weakest criterion's probability, in percent, and that criterion is the finding.

    Args:
        judge: The judge to ask.
        rubric: The criteria, in place of `DEFAULT_RUBRIC`. The reviewer's and the turn's are added.
        purpose: The purpose by which the judge routes the request.
        connection: The judge's connection to use, in place of a purpose.
        also_ask: The questions that are asked beside the criteria. One that is left out counts as
            answered no, so without "declines" a refusal may be sent back.

    Raises:
        ValueError: If the rubric is empty, or both `purpose` and `connection` are given.
    """

    def __init__(
        self,
        judge: Judge | AsyncJudge,
        rubric: str | Sequence[str] = DEFAULT_RUBRIC,
        *,
        purpose: str | None = None,
        connection: str | None = None,
        also_ask: Collection[Literal["declines", "clarifying"]] = ("declines", "clarifying"),
    ) -> None:
        if getattr(judge, "api_version", None) != 1:
            raise TypeError("JudgeScorer needs a Judge or an AsyncJudge whose api_version is 1")
        if purpose is not None and connection is not None:
            raise ValueError("give JudgeScorer a purpose or a connection, not both")
        if not _SIDE_QUESTIONS.keys() >= set(also_ask):
            raise ValueError('also_ask must be a list of "declines", "clarifying", both or neither')
        self._side_questions = {
            name: claim for name, claim in _SIDE_QUESTIONS.items() if name in also_ask
        }
        self._rubric = criteria(rubric)
        if not self._rubric:
            raise ValueError("the rubric is empty; give at least one criterion")
        self._ask = partial(judge.ask, purpose=purpose, connection=connection)
        self._is_async = is_async(judge.ask)

    def _score(self, job: Job) -> Flow[Verdict]:
        shown = job.submission
        state: dict[str, object] = {"all_user_prompts": shown.prompts, "reply": shown.reply}
        rubric = self._rubric + shown.rubric
        if shown.tool_results:
            state["tool_results"] = shown.tool_results
            rubric.append(_EVIDENCE)
        claims = {f"criterion_{number}": claim for number, claim in enumerate(rubric, 1)}
        result = yield from self._consult(job, state, claims | self._side_questions)
        graded = [(_probability(result, name), claims[name]) for name in claims]
        kinds = {name: _probability(result, name) for name in self._side_questions}
        clarifying, declines = kinds.get("clarifying", 0), kinds.get("declines", 0) > 0.5
        if clarifying > max(min(graded)[0], 0.5):
            # A question cannot meet the built-in criteria, but the user's own still apply to it.
            built_in = {*DEFAULT_RUBRIC, _EVIDENCE}.difference(shown.rubric)
            graded = [each for each in graded if each[1] not in built_in and each[0] < clarifying]
            if not graded:
                reason = "The reply reads as a fair clarifying question."
                return Verdict(_as_score(clarifying), reason, declines)
        weakest, criterion = min(graded)
        return Verdict(_as_score(weakest), brief(f"Weakest criterion: {criterion}"), declines)

    def _consult(self, job: Job, state: dict[str, object], claims: dict[str, str]) -> Flow[Result]:
        questions = {name: Noul(kind="noul", prompt=claim) for name, claim in claims.items()}
        timeout_s = job.begin_call()
        ask = partial(
            self._ask,
            state,
            questions,
            timeout_ms=max(1, int(timeout_s * 1000)),
            attribution=job.attribution,
        )
        try:
            result = yield from BoundedCall(ask, timeout_s)
        except JudgmentError as error:
            job.bill(error.usage)
            raise _failure(error) from error
        if getattr(result, "source", "live") == "live":
            job.bill(result.usage)
        else:
            job.take_back()
        job.model = getattr(result, "model", None)
        return result


def _failure(error: JudgmentError) -> ScoringError:
    """Told by its codes, since a judge's message may quote a server that echoes the turn."""
    code = getattr(error, "code", "internal")
    broken = getattr(error, "validation", None)
    codes = f"{code}, {broken.rule}" if broken else code
    remedy = _REMEDIES.get(code, SEE_THE_CAUSE)
    return ScoringError(
        "timeout" if code == "timeout" else "model-error", f"the judge failed ({codes}); {remedy}"
    )


def _probability(result: Result, name: str) -> float:
    answer = result.answers.get(name)
    if answer is not None and answer.kind == "abstain":
        raise ScoringError("abstained", f"the judge abstained on {name} ({answer.reason})")
    # Anyone may implement a Judge, so its validation is not taken on trust.
    if answer is None or answer.kind != "noul" or not 0 <= answer.probability <= 1:
        raise ScoringError("invalid-verdict", f"the judge gave no probability for {name}")
    return answer.probability


def _as_score(probability: float) -> int:
    """Rounded down, so that 0.795 does not pass a threshold of 80."""
    return max(1, int(probability * 100 + 1e-9))
