"""One review, written once as a flow that does no waiting of its own."""

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from copy import copy
from functools import partial
from inspect import iscoroutinefunction

import msgspec

from dsh_reviewer._reviews.events import ReviewEmitter
from dsh_reviewer._reviews.results import Decision, Failure, Review, ReviewError, Usage
from dsh_reviewer._scorers.base import Job, Scorer, ScoringError
from dsh_reviewer._scorers.chat import ChatScorer
from dsh_reviewer._scorers.submission import submit
from dsh_reviewer._settings.providers import located
from dsh_reviewer._settings.schema import (
    HostSettings,
    Overrides,
    Settings,
    log,
    provider_named,
)
from dsh_reviewer._settings.sources import Sources
from dsh_reviewer._steps import despite_loop_ends
from dsh_reviewer._turns.feedback import write_feedback
from dsh_reviewer._turns.messages import fingerprint
from dsh_reviewer._turns.turn import Turn
from dsh_support.accounts.attribution import Attribution, checked, in_force, marked
from dsh_support.credentials import Credentials
from dsh_support.drivers import Flow
from dsh_support.files import StrPath, home_folder
from dsh_support.live import SettingsError
from dsh_support.text import brief
from dsh_support.vendors.errors import read_exception
from dsh_support.vendors.reasoning import without_reasoning

from .backlog import Backlog, Enqueue, Errand
from .challenges import Draft, Progress, ProgressTable
from .pace import lot_of, split_options
from .reply import Reply
from .rewrites import timed, usage_of


class _Grade(msgspec.Struct, frozen=True):
    """A score with its reason, or the reason why there is none."""

    reason: str
    score: int | None = None
    usage: Usage = Usage()
    shortened: bool = False
    failure: Failure | None = None
    cause: BaseException | None = None
    declines: bool = False
    model: str | None = None


class Engine:
    def __init__(
        self,
        scorer: Scorer | None,
        home: StrPath | None,
        overrides: Overrides,
        required: bool = False,
        on_review: Callable[[Review], object] | None = None,
        attribution: Attribution | None = None,
        host: HostSettings | None = None,
        *,
        reads_project_env: bool = True,
    ) -> None:
        check_scorer(scorer)
        _check_callback(on_review)
        self.home = folder = home_folder(home)
        self.pace, overrides = split_options(overrides)
        self.backlog = Backlog(self.pace)
        self.settings = Sources(folder, overrides, host, scorer is not None).live()
        self._emitter = ReviewEmitter(folder)
        self._credentials = Credentials(folder, reads_project_env=reads_project_env)
        self._progress = ProgressTable()
        self._given = scorer
        self._on_review = on_review
        self._attribution = None if attribution is None else checked(attribution)
        self._configured: dict[bytes, Scorer] = {}
        # A harness names its own providers only once it runs.
        if required or (self.settings.get().review_provider and host is None):
            self._scorer(self.settings.get(), None)

    def may_steer(self, progress: Progress) -> bool:
        """If not, nothing is gained by holding a stream back."""
        settings = self.settings.get()
        return settings.enabled and settings.max_challenges > 0 and progress.lot < self.pace.sample

    def close(self) -> None:
        self.backlog.drain()
        self._emitter.close()
        for scorer in self._scorers():
            scorer.close()

    async def aclose(self) -> None:
        await self.backlog.adrain()
        self._emitter.close()
        for scorer in self._scorers():
            await scorer.aclose()

    def _scorers(self) -> list[Scorer]:
        return [self._given] if self._given else list(self._configured.values())

    def review(self, turn: Turn, fallback: Scorer | None) -> Flow[Review]:
        """For a host with its own loop, whose turns are followed from one call to the next."""
        if not isinstance(turn, Turn):
            raise TypeError("review takes a Turn; for a list of messages use Turn.from_messages")
        check_scorer(fallback)
        # A subagent may share its parent's ids, and must not end its parent's turn.
        progress = Progress() if turn.subagent else None
        review = partial(self._review, fallback=fallback, progress=progress)
        return self._at_pace(review, self._attributed(turn), lot_of(turn), fallback)

    def bill_rewrite(self, progress: Progress, responses: Iterable[object], seconds: float) -> None:
        """Count the agent's calls towards its next review, if it is rewriting."""
        if progress.challenges:
            usage = timed(usage_of(responses, self.settings.get().prices), seconds)
            progress.rewrite = (progress.rewrite or Usage()) + usage

    def record_lost_revision(self, so_far: Turn, progress: Progress, error: BaseException) -> None:
        """For a turn that an exception ends after a steer, which would otherwise go uncounted."""
        if progress.kept is not None and not isinstance(error, GeneratorExit):
            turn = self._attributed(msgspec.structs.replace(so_far, reply="", message_id=None))
            settings, grade = self.settings.get(), _lost_to(error)
            review = self._decide(turn, "", grade, settings, copy(progress))
            # Nothing was delivered, so nothing was gained.
            review = msgspec.structs.replace(review, answer_score=None)
            self._emitter.emit(review, self._emitter.begin(), settings.history)

    def review_reply(
        self, so_far: Turn, reply: Reply, fallback: Scorer | None, progress: Progress
    ) -> Flow[Review]:
        """For a loop of ours, which knows what has happened in its turn."""
        turn = msgspec.structs.replace(
            so_far,
            reply=reply.text,
            tool_results=[*so_far.tool_results, *reply.hosted_results],
            message_id=reply.message_id,
            interrupted=reply.interrupted,
        )
        progress.turn_id = progress.turn_id or os.urandom(8).hex()
        review = partial(
            self._review,
            fallback=fallback,
            progress=progress,
            acts=reply.acts,
            failure=reply.failure,
        )
        return self._at_pace(review, self._attributed(turn), progress.lot, fallback)

    def _at_pace(
        self, review: Callable[..., Flow[Review]], turn: Turn, lot: float, fallback: Scorer | None
    ) -> Flow[Review]:
        """Review now, later, or not at all."""
        if lot >= self.pace.sample:
            return self._unrecorded(turn, "skipped", "the turn is not in the sample")
        if not self.pace.background:
            return (yield from review(turn))
        if _reason_to_skip(turn, without_reasoning(turn.reply), settings := self.settings.get()):
            return (yield from review(turn))
        scorer = self._given or (None if settings.review_provider else fallback)
        errand = Errand(partial(review, turn.snapshot()), scorer is not None and scorer._is_async)
        if (yield from Enqueue(self.backlog, errand)):
            return self._unrecorded(turn, "queued", "the reply is scored in the background")
        return (yield from review(turn, "the queue is full; lower sample, or raise concurrency"))

    def _unrecorded(self, turn: Turn, decision: Decision, reason: str) -> Review:
        return Review(
            decision=decision,
            score=None,
            reason=reason,
            threshold=self.settings.get().threshold,
            attempt=1,
            session_id=turn.session_id,
            turn=turn.turn,
            message_id=turn.message_id,
            feedback=None,
            answer=turn.reply,
            answer_attempt=1,
            usage=Usage(),
            attribution=turn.attribution,
        )

    def _attributed(self, turn: Turn) -> Turn:
        """Read when the flow is made, since another thread may drive it."""
        attribution = {**(in_force(self._attribution) or {}), **checked(turn.attribution or {})}
        return msgspec.structs.replace(turn, attribution=attribution) if attribution else turn

    def _review(
        self,
        turn: Turn,
        dropped: str | None = None,
        *,
        fallback: Scorer | None,
        progress: Progress | None,
        acts: bool = False,
        failure: Exception | None = None,
    ) -> Flow[Review]:
        settings = self.settings.get()
        span, said = self._emitter.begin(), without_reasoning(turn.reply)
        try:
            if failure is not None:
                grade = _lost_to(failure)
            elif dropped:
                grade = _Grade(dropped, failure="dropped")
            elif skipped := _reason_to_skip(turn, said, settings):
                grade = _Grade(skipped)
            else:
                shown = turn if said is turn.reply else msgspec.structs.replace(turn, reply=said)
                grade = yield from self._score(shown, settings, fallback)
            review = self._decide(turn, said, grade, settings, progress, acts)
        except BaseException:
            if span is not None:
                span.abandon()
            raise
        self._emitter.emit(review, span, settings.history and not turn.subagent)
        if grade.cause is not None and grade.failure == "cancelled":
            raise grade.cause
        self._report(review, grade.cause, settings)
        return review

    def _decide(
        self,
        turn: Turn,
        said: str,
        grade: _Grade,
        settings: Settings,
        progress: Progress | None,
        acts: bool = False,
    ) -> Review:
        table = self._progress.editing(turn.session_id, turn.turn)
        with table if progress is None else nullcontext(progress) as shared:
            # A cancelled review leaves the turn as it was, since its host may ask again.
            current = copy(shared) if grade.failure == "cancelled" else shared
            passes = (grade.score or 0) >= settings.threshold
            # A first reply that passes leaves nothing to remember, so its history is not read.
            if progress is None and (current.challenges or turn.challenges or not passes):
                current.follow(turn)
            draft = Draft(
                text=turn.reply,
                digest=0 if passes else fingerprint(" ".join(said.split())),
                attempt=current.challenges + 1,
                score=grade.score,
                is_whole=bool(said.strip()) and not turn.interrupted,
                declines=grade.declines,
                acts=acts,
            )
            return _review_of(turn, draft, grade, current, settings)

    def _report(self, review: Review, cause: BaseException | None, settings: Settings) -> None:
        if review.error:
            if settings.on_error == "raise":
                raise ReviewError(review) from cause
            how = "with an earlier draft" if review.error == "revision-failed" else "unreviewed"
            message = "Turn %s of session %r ends %s: %s"
            log.warning(message, review.turn, review.session_id, how, review.reason)
        if self._on_review is not None:
            try:
                self._on_review(review)
            except Exception as error:
                if settings.on_error == "raise":
                    raise
                error.__suppress_context__ = True  # It may be the scorer's, and hold a key.
                log.exception("on_review failed, and the turn goes on")

    def _score(self, turn: Turn, settings: Settings, fallback: Scorer | None) -> Flow[_Grade]:
        try:
            scorer = self._scorer(settings, fallback)
        except SettingsError as error:
            return _Grade(brief(str(error)), failure="not-configured", cause=error)
        tools = scorer.own_model if settings.tool_evidence is None else settings.tool_evidence
        shown = submit(turn, settings.rubric, settings.max_input_chars, tools)
        job = Job(shown, settings, self._credentials, scorer, turn.attribution)
        try:
            with marked(job.attribution):
                verdict = yield from despite_loop_ends(partial(scorer._score, job))
        except GeneratorExit:
            raise
        except BaseException as error:
            failure, reason = _explain(error, job)
            grade = _Grade(brief(reason), failure=failure, cause=error)
        else:
            grade = _Grade(verdict.reason, verdict.score, declines=verdict.declines)
        return msgspec.structs.replace(
            grade, usage=job.usage(), shortened=shown.shortened, model=job.model
        )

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
            "function in FunctionScorer and a Judge in JudgeScorer"
        )


def _check_callback(callback: object) -> None:
    if callback is not None and (not callable(callback) or iscoroutinefunction(callback)):
        raise TypeError(
            "on_review must be a plain function, such as reviews.append or queue.put_nowait; "
            "an async one would never be awaited"
        )


def _reason_to_skip(turn: Turn, said: str, settings: Settings) -> str | None:
    if not settings.enabled:
        return "the reviewer is disabled"
    if turn.subagent:
        return "the reply is a subagent's"
    if turn.interrupted:
        return "the reply was interrupted"
    return None if said.strip() else "the reply is empty"


def _review_of(
    turn: Turn, draft: Draft, grade: _Grade, progress: Progress, settings: Settings
) -> Review:
    unscored: Decision = "skipped" if grade.failure in (None, "revision-failed") else "unscored"
    decision, kept, capped_by = progress.advance(draft, unscored, settings)
    rewrite, progress.rewrite = progress.rewrite, None
    if rewrite is None and draft.attempt > 1:
        rewrite = usage_of(turn.responses or [None], settings.prices)
    feedback = None
    if decision == "steer" and grade.score is not None:
        limit = progress.cap(settings)
        feedback = write_feedback(grade.score, grade.reason, progress.challenges, limit)
    return Review(
        decision=decision,
        score=grade.score,
        reason=grade.reason,
        threshold=settings.threshold,
        attempt=draft.attempt,
        session_id=turn.session_id,
        turn=turn.turn,
        message_id=turn.message_id,
        feedback=feedback,
        answer=kept.text,
        answer_attempt=kept.attempt,
        usage=grade.usage,
        shortened=grade.shortened,
        error=grade.failure,
        capped_by=capped_by,
        answer_score=kept.score,
        first_score=progress.first_score,
        rewrite=rewrite,
        model=grade.model,
        turn_id=progress.turn_id,
        attribution=turn.attribution,
    )


def _lost_to(error: BaseException) -> _Grade:
    if not isinstance(error, Exception):
        return _Grade("the revision was cancelled", failure="cancelled", cause=error)
    status = read_exception(error).status
    reason = f"the revision failed with {type(error).__name__}"
    reason += f" (HTTP {status})" if status else ""
    return _Grade(reason, failure="revision-failed", cause=error)


def _explain(error: BaseException, job: Job) -> tuple[Failure, str]:
    if not isinstance(error, Exception):
        return "cancelled", "the review was cancelled"
    if isinstance(error, ScoringError):
        return error.failure, str(error)
    if isinstance(error, TimeoutError):
        return "timeout", f"the scorer timed out (timeoutMs is {job.settings.timeout_ms})"
    if isinstance(error, SettingsError):
        return "not-configured", str(error)
    # Another library's message may hold a key or the turn, so it is neither stored nor logged.
    return "model-error", f"the scorer raised {type(error).__name__}"
