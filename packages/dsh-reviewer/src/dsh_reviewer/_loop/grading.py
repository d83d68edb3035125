"""Grading one reply: first by the checks, and then by a scorer."""

from collections.abc import Iterable
from functools import partial

import msgspec
from msgspec.structs import replace

from dsh_reviewer._checks.base import MAX_FINDING_CHARS, Check, CheckError
from dsh_reviewer._checks.checklist import Checked, Checklist
from dsh_reviewer._reviews.results import Failure, Usage
from dsh_reviewer._scorers.base import Job, Scorer, ScoringError
from dsh_reviewer._scorers.chat import ChatScorer
from dsh_reviewer._scorers.submission import cut, submit
from dsh_reviewer._settings.providers import located
from dsh_reviewer._settings.schema import Settings, provider_named
from dsh_reviewer._steps import ContainedError, despite_loop_ends
from dsh_reviewer._threads import StuckError
from dsh_reviewer._turns.turn import Turn
from dsh_support.accounts.attribution import marked
from dsh_support.credentials import Credentials
from dsh_support.drivers import Flow
from dsh_support.files import StrPath
from dsh_support.live import SettingsError
from dsh_support.text import brief
from dsh_support.vendors.errors import read_exception


class Grade(msgspec.Struct, frozen=True):
    """A verdict with its reason, or the reason why there is none."""

    reason: str
    passes: bool | None = None
    """None if there is no verdict."""
    score: int | None = None
    usage: Usage = Usage()
    shortened: bool = False
    failure: Failure | None = None
    cause: BaseException | None = None
    declines: bool = False
    model: str | None = None
    check: str | None = None
    """The check that failed the reply, or that could not run."""
    checks_cleared: int = 0
    """How many checks passed or were skipped."""


class Grader:
    def __init__(
        self,
        scorer: Scorer | None,
        checks: Iterable[Check],
        credentials: Credentials,
        settings_path: StrPath,
        uses_fallback: bool,
    ) -> None:
        self._given = scorer
        self._checklist = Checklist(checks)
        self._credentials = credentials
        self._settings_path = settings_path
        self._uses_fallback = uses_fallback
        self._configured: dict[bytes, Scorer] = {}

    def scorers(self) -> list[Scorer]:
        """Those to close."""
        return [self._given] if self._given else list(self._configured.values())

    def needs_loop(self, settings: Settings, fallback: Scorer | None) -> bool:
        """Whether grading is known to need its caller's event loop."""
        scorer = self._given or (None if settings.review_provider else fallback)
        return self._checklist.is_async or (scorer is not None and scorer._is_async)

    def checks_work(self, turn: Turn) -> bool:
        """Whether the agent may have changed something that a check could verify."""
        return bool(self._checklist) and not all(each.read_only for each in turn.tool_results)

    def grade(
        self, turn: Turn, said: str, settings: Settings, fallback: Scorer | None, may_score: bool
    ) -> Flow[Grade]:
        """The checks get the turn as it is. The scorer gets `said`, the reply without reasoning."""
        checked = yield from self._checklist.run(turn, settings.timeout_ms / 1000)
        if checked.name is not None:
            grade = _stopped_by_check(checked, settings)
        elif not said.strip():
            grade = Grade("the reply is empty")
        elif not may_score:
            grade = _by_checks_alone(checked)
        else:
            shown = turn if said is turn.reply else replace(turn, reply=said)
            grade = yield from self._score(shown, checked, settings, fallback)
        return replace(grade, checks_cleared=checked.cleared)

    def _score(
        self, turn: Turn, checked: Checked, settings: Settings, fallback: Scorer | None
    ) -> Flow[Grade]:
        try:
            scorer = self.scorer(settings, fallback)
        except SettingsError as error:
            return Grade(brief(str(error)), failure="not-configured", cause=error)
        if scorer is None:
            return _by_checks_alone(checked)
        tools = scorer.own_model if settings.tool_evidence is None else settings.tool_evidence
        shown = submit(turn, settings.rubric, settings.max_input_chars, tools)
        job = Job(
            shown, settings, self._credentials, scorer, turn.attribution, checked.seconds_left
        )
        try:
            with marked(job.attribution):
                verdict = yield from despite_loop_ends(partial(scorer._score, job))
        except GeneratorExit:
            raise
        except BaseException as error:
            grade = _failed("the scorer", "model-error", error, settings)
        else:
            passes = verdict.score >= (turn.threshold or settings.threshold)
            grade = Grade(verdict.reason, passes, verdict.score, declines=verdict.declines)
        return replace(grade, usage=job.usage(), shortened=shown.shortened, model=job.model)

    def scorer(self, settings: Settings, fallback: Scorer | None) -> Scorer | None:
        """The scorer given in code, else the settings' model, else the host's.

        None if the checks alone decide. Raises `SettingsError` if there are none of those either.
        """
        if self._given is not None:
            return self._given
        if settings.review_provider is None or settings.review_model is None:
            if fallback is not None and self._uses_fallback:
                return fallback
            if self._checklist:
                return None
            raise SettingsError(
                "no scorer is set: pass one, such as Reviewer(ChatScorer(...)), or pass checks, "
                f"or set reviewProvider and reviewModel in {self._settings_path}"
            )
        if fallback is not None and (lent := fallback._lend(settings)):
            return lent
        provider = located(provider_named(settings.review_provider, settings), self._credentials)
        # One that an edit has replaced may have a review in flight, so it stays until we close.
        key = msgspec.json.encode([provider, settings.review_model])
        if key not in self._configured:
            scorer = ChatScorer(model=settings.review_model, **msgspec.structs.asdict(provider))
            self._configured.setdefault(key, scorer)
        return self._configured[key]


def check_scorer(scorer: object) -> None:
    if scorer is not None and not isinstance(scorer, Scorer):
        raise TypeError(
            "the scorer must be a ChatScorer, a FunctionScorer or a JudgeScorer; wrap a "
            "function in FunctionScorer and a Judge in JudgeScorer, and pass checks as checks=[...]"
        )


def lost_revision(error: BaseException) -> Grade:
    """For a revision in which the agent raised instead of replying."""
    if not isinstance(error, Exception):
        return Grade("the revision was cancelled", failure="cancelled", cause=error)
    status = read_exception(error).status
    reason = f"the revision failed with {type(error).__name__}"
    reason += f" (HTTP {status})" if status else ""
    return Grade(reason, failure="revision-failed", cause=error)


def _by_checks_alone(checked: Checked) -> Grade:
    if checked.passed:
        return Grade("the checks passed", passes=True)
    return Grade("no check applies to the turn")


def _stopped_by_check(checked: Checked, settings: Settings) -> Grade:
    if checked.error is None:
        finding = cut(checked.finding or "", MAX_FINDING_CHARS)
        return Grade(finding, passes=False, check=checked.name)
    grade = _failed(f"the check {checked.name!r}", "check-error", checked.error, settings)
    return replace(grade, check=checked.name)


def _failed(who: str, failure: Failure, error: BaseException, settings: Settings) -> Grade:
    """`failure` is for an error that does not say what kind it is."""
    match error:
        case ScoringError():
            failure, reason = error.failure, str(error)
        case CheckError():
            failure, reason = (
                "timeout" if error.timed_out else failure,
                f"{who} gave no verdict: {error}",
            )
        case StuckError():
            failure, reason = "timeout", f"{who} was not called: {error}"
        case ContainedError():
            reason = f"{who} raised {error}"
        case TimeoutError():
            failure, reason = "timeout", f"{who} timed out (timeoutMs is {settings.timeout_ms})"
        case SettingsError():
            failure, reason = "not-configured", str(error)
        case Exception():
            # Another library's message may hold a key or the turn, so it is not stored or logged.
            reason = f"{who} raised {type(error).__name__}"
        case _:
            failure, reason = "cancelled", "the review was cancelled"
    return Grade(brief(reason), failure=failure, cause=error)
