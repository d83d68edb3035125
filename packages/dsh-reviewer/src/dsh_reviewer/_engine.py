"""The review and the loop around it, written once as flows that do no waiting of their own."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import msgspec

from dsh_support.credentials import Credentials
from dsh_support.files import StrPath, home_folder
from dsh_support.live import SettingsError

from ._challenges import Draft, Progress, ProgressTable
from ._chat_scorer import ChatScorer
from ._feedback import write_feedback
from ._history import History
from ._providers import located
from ._review import Failure, Outcome, Review, ReviewError, Usage
from ._scorer import Job, Scorer, ScoringError
from ._settings import Overrides, Settings, live_settings, log, provider_named, settings_path
from ._steps import AgentCall, Flow
from ._submission import submit
from ._text import brief
from ._turn import Turn


class _Finding(msgspec.Struct, frozen=True):
    """A score with its reason, or the reason why there is none."""

    reason: str
    score: int | None = None
    usage: Usage = Usage()
    shortened: bool = False
    failure: Failure | None = None
    cause: Exception | None = None


class Engine:
    def __init__(
        self, scorer: Scorer | None, home: StrPath | None, overrides: Overrides, required: bool
    ) -> None:
        _check_scorer(scorer)
        folder = home_folder(home)
        self.settings = live_settings(settings_path(folder), overrides)
        self.history = History(folder)
        self._credentials = Credentials(folder)
        self._progress = ProgressTable()
        self._given = scorer
        self._configured: dict[bytes, Scorer] = {}
        if required or self.settings.get().review_provider:
            self._scorer(self.settings.get(), None)

    def close(self) -> None:
        self.history.close()
        for scorer in self._scorers():
            scorer.close()

    async def aclose(self) -> None:
        self.history.close()
        for scorer in self._scorers():
            await scorer.aclose()

    def _scorers(self) -> list[Scorer]:
        return [self._given] if self._given else list(self._configured.values())

    def review(
        self, turn: Turn, fallback: Scorer | None, progress: Progress | None = None
    ) -> Flow[Review]:
        if not isinstance(turn, Turn):
            raise TypeError("review takes a Turn; for a list of messages use Turn.from_messages")
        _check_scorer(fallback)
        settings = self.settings.get()
        if reason := _reason_to_skip(turn, settings):
            finding = _Finding(reason)
        else:
            finding = yield from self._score(turn, settings, fallback)
        # Nothing has changed up to here, so a cancelled review leaves the turn as it was.
        table = self._progress.editing(turn.session_id, turn.turn)
        # A subagent may share its parent's ids, and must not end its parent's turn.
        own = Progress() if turn.subagent else progress
        with table if own is None else nullcontext(own) as current:
            review = _decide(turn, finding, current, settings)
        if settings.history and not turn.subagent:
            self.history.record(review)
        if finding.failure:
            if settings.on_error == "raise":
                raise ReviewError(review) from finding.cause
            _warn(review)
        return review

    def run(
        self,
        agent: Callable[[list[Any]], object],
        prompt: str | Sequence[object],
        session_id: str | None,
        fallback: Scorer | None,
    ) -> Flow[Outcome]:
        if not callable(agent) or not isinstance(prompt, Iterable):
            raise TypeError("run takes the agent, a callable, then a text or a list of messages")
        _check_scorer(fallback)
        given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        asked = Turn.from_messages(given, session_id=session_id or secrets.token_hex(8))
        working, progress = list(given), Progress()
        reviews: list[Review] = []
        while True:
            # The agent gets a copy, since many append to its list or merge its messages in place.
            reply = yield AgentCall(partial(agent, _copied(working)))
            if not isinstance(reply, str):
                raise TypeError(f"the agent must return text, not {type(reply).__name__}")
            turn = msgspec.structs.replace(
                asked, reply=reply, message_id=secrets.token_hex(8), challenges=0
            )
            review = yield from self.review(turn, fallback, progress)
            reviews.append(review)
            if review.decision != "steer":
                return Outcome(
                    answer=review.answer,
                    decision=review.decision,
                    score=reviews[review.answer_attempt - 1].score,
                    reviews=reviews,
                    messages=[*given, {"role": "assistant", "content": review.answer}],
                )
            working.append({"role": "assistant", "content": reply})
            working.append({"role": "user", "content": review.feedback})

    def _score(self, turn: Turn, settings: Settings, fallback: Scorer | None) -> Flow[_Finding]:
        try:
            scorer = self._scorer(settings, fallback)
        except SettingsError as error:
            return _Finding(brief(str(error)), failure="not-configured", cause=error)
        tools = scorer.own_model if settings.tool_evidence is None else settings.tool_evidence
        shown = submit(turn, settings.rubric, settings.max_input_chars, tools)
        job = Job(shown, settings, self._credentials)
        try:
            verdict = yield from scorer._score(job)
        except Exception as error:
            failure, reason = _explain(error, job)
            return _Finding(brief(reason), None, job.usage(), shown.shortened, failure, error)
        return _Finding(verdict.reason, verdict.score, job.usage(), shown.shortened)

    def _scorer(self, settings: Settings, fallback: Scorer | None) -> Scorer:
        """The scorer given in code, else the settings' model, else the host's."""
        if self._given is not None:
            return self._given
        if settings.review_provider is None or settings.review_model is None:
            if fallback is not None:
                return fallback
            raise SettingsError(
                "no scorer is set: pass one, such as Reviewer(ChatScorer(...)), or set "
                f"reviewProvider and reviewModel in {self.settings.path}"
            )
        provider = located(provider_named(settings.review_provider, settings), self._credentials)
        # One that an edit has replaced may have a review in flight, so it stays until we close.
        key = msgspec.json.encode([provider, settings.review_model])
        if key not in self._configured:
            scorer = ChatScorer(model=settings.review_model, **msgspec.structs.asdict(provider))
            self._configured.setdefault(key, scorer)
        return self._configured[key]


def _check_scorer(scorer: object) -> None:
    if scorer is not None and not isinstance(scorer, Scorer):
        raise TypeError(
            "the scorer must be a ChatScorer, a FunctionScorer or a JudgeScorer; wrap a "
            "function in FunctionScorer and a Judge in JudgeScorer"
        )


def _copied(value: Any) -> Any:
    """New lists and dicts around the same leaves, which may be large or impossible to copy."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


def _reason_to_skip(turn: Turn, settings: Settings) -> str | None:
    if not settings.enabled:
        return "the reviewer is disabled"
    if turn.subagent:
        return "the reply is a subagent's"
    if turn.interrupted:
        return "the reply was interrupted"
    return None if turn.reply.strip() else "the reply is empty"


def _decide(turn: Turn, finding: _Finding, progress: Progress, settings: Settings) -> Review:
    progress.challenges = max(progress.challenges, turn.challenges)
    is_whole = bool(turn.reply.strip()) and not turn.interrupted
    draft = Draft(turn.reply, progress.challenges + 1, finding.score, is_whole)
    decision, kept = progress.advance(draft, "unscored" if finding.failure else "skipped", settings)
    feedback = None
    if decision == "steer" and finding.score is not None:
        limit = settings.max_challenges
        feedback = write_feedback(finding.score, finding.reason, progress.challenges, limit)
    return Review(
        decision=decision,
        score=finding.score,
        reason=finding.reason,
        threshold=settings.threshold,
        attempt=draft.attempt,
        session_id=turn.session_id,
        turn=turn.turn,
        message_id=turn.message_id,
        feedback=feedback,
        answer=kept.text,
        answer_attempt=kept.attempt,
        usage=finding.usage,
        shortened=finding.shortened,
        error=finding.failure,
    )


def _explain(error: Exception, job: Job) -> tuple[Failure, str]:
    if isinstance(error, ScoringError):
        return error.failure, str(error)
    if isinstance(error, TimeoutError):
        return "timeout", f"the scorer timed out (timeoutMs is {job.settings.timeout_ms})"
    if isinstance(error, SettingsError):
        return "not-configured", str(error)
    # A stranger's message may hold a key or the turn, so it is neither stored nor logged.
    return "model-error", f"the scorer raised {type(error).__name__}"


def _warn(review: Review) -> None:
    log.warning(
        "Turn %s of session %r ends unreviewed: %s", review.turn, review.session_id, review.reason
    )
