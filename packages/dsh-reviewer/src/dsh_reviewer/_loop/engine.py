"""One review, written once as a flow that does no waiting of its own."""

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from copy import copy
from functools import partial
from inspect import iscoroutinefunction

import msgspec
from msgspec.structs import replace

from dsh_reviewer._checks.base import Check
from dsh_reviewer._reviews.events import ReviewEmitter
from dsh_reviewer._reviews.results import Decision, Review, ReviewError, Usage
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import HostSettings, Overrides, Settings, log
from dsh_reviewer._settings.sources import Sources
from dsh_reviewer._turns.feedback import write_feedback
from dsh_reviewer._turns.messages import fingerprint
from dsh_reviewer._turns.standards import with_standards
from dsh_reviewer._turns.turn import Turn
from dsh_support.accounts.attribution import Attribution, checked, in_force
from dsh_support.credentials import Credentials
from dsh_support.drivers import Flow
from dsh_support.files import StrPath, home_folder
from dsh_support.vendors.reasoning import without_reasoning

from .backlog import Backlog, Enqueue, QueuedReview
from .challenges import Draft, ProgressTable, TurnProgress
from .grading import Grade, Grader, check_scorer, lost_revision
from .pace import sample_draw_of, split_options
from .reply import Reply
from .rewrites import usage_of

_QUEUE_IS_FULL = Grade("the queue is full; lower sample, or raise concurrency", failure="dropped")


class _Case(msgspec.Struct, frozen=True):
    """A reply to decide about, with what its host knows beyond the turn."""

    turn: Turn
    fallback: Scorer | None
    progress: TurnProgress | None
    """None if the host drives the loop, so that the engine must follow the turn itself."""
    can_restore: bool = True
    acts: bool = False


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
        checks: Iterable[Check] = (),
        uses_fallback: bool = True,
        reads_project_env: bool = True,
    ) -> None:
        check_scorer(scorer)
        _check_callback(on_review)
        self.home = folder = home_folder(home)
        self.pace, overrides = split_options(overrides)
        self.backlog = Backlog(self.pace)
        self.settings = Sources(folder, overrides, host, scorer is not None).live()
        self._emitter = ReviewEmitter(folder)
        credentials = Credentials(folder, reads_project_env=reads_project_env)
        self._grader = Grader(scorer, checks, credentials, self.settings.path, uses_fallback)
        self._progress = ProgressTable()
        self._on_review = on_review
        self._attribution = None if attribution is None else checked(attribution)
        # A harness names its own providers only once it runs.
        if required or (self.settings.get().review_provider and host is None):
            self._grader.scorer(self.settings.get(), None)

    def may_steer(self, progress: TurnProgress) -> bool:
        """If not, nothing is gained by holding a stream back."""
        settings = self.settings.get()
        return (
            settings.enabled
            and settings.max_challenges > 0
            and progress.sample_draw < self.pace.sample
        )

    def close(self) -> None:
        self.backlog.drain()
        self._emitter.close()
        for scorer in self._grader.scorers():
            scorer.close()

    async def aclose(self) -> None:
        await self.backlog.adrain()
        self._emitter.close()
        for scorer in self._grader.scorers():
            await scorer.aclose()

    def review(
        self, turn: Turn, fallback: Scorer | None, *, can_restore: bool = True
    ) -> Flow[Review]:
        """For a host with its own loop, whose turns are followed from one call to the next."""
        if not isinstance(turn, Turn):
            raise TypeError("review takes a Turn; for a list of messages use Turn.from_messages")
        check_scorer(fallback)
        # A subagent may share its parent's ids, and must not end its parent's turn.
        progress = TurnProgress() if turn.subagent else None
        case = _Case(self._in_context(turn), fallback, progress, can_restore)
        return self._at_pace(case, sample_draw_of(turn))

    def bill_rewrite(
        self, progress: TurnProgress, responses: Iterable[object], seconds: float
    ) -> None:
        """Count the agent's calls towards its next review, if it is rewriting."""
        if progress.challenges:
            usage = usage_of(responses, self.settings.get().prices, seconds)
            progress.rewrite = (progress.rewrite or Usage()) + usage

    def record_lost_revision(
        self, so_far: Turn, progress: TurnProgress, error: BaseException
    ) -> None:
        """For a turn that an exception ends after a steer, which would otherwise go uncounted."""
        if progress.kept is not None and not isinstance(error, GeneratorExit):
            turn = self._in_context(replace(so_far, reply="", message_id=None))
            case, settings = _Case(turn, None, copy(progress)), self.settings.get()
            review = self._decide(case, "", lost_revision(error), settings)
            span = self._emitter.begin()
            self._emitter.emit(review, span, is_stored=settings.history, is_delivered=False)

    def review_reply(
        self, so_far: Turn, reply: Reply, fallback: Scorer | None, progress: TurnProgress
    ) -> Flow[Review]:
        """For a loop of ours, which knows what has happened in its turn."""
        turn = replace(
            so_far,
            reply=reply.text,
            tool_results=[*so_far.tool_results, *reply.hosted_results],
            message_id=reply.message_id,
            interrupted=reply.interrupted,
        )
        progress.turn_id = progress.turn_id or os.urandom(8).hex()
        case = _Case(self._in_context(turn), fallback, progress, progress.can_restore, reply.acts)
        if reply.failure is not None:
            return self._review(case, lost_revision(reply.failure))
        return self._at_pace(case, progress.sample_draw)

    def _at_pace(self, case: _Case, sample_draw: float) -> Flow[Review]:
        """Review now, later, or not at all."""
        turn = case.turn
        if sample_draw >= self.pace.sample:
            return self._unrecorded(turn, "skipped", "the turn is not in the sample")
        if not self.pace.background:
            return (yield from self._review(case))
        settings = self.settings.get()
        if self._reason_to_skip(turn, without_reasoning(turn.reply), settings):
            return (yield from self._review(case))
        review = partial(self._review, replace(case, turn=turn.snapshot()))
        queued = QueuedReview(review, self._grader.needs_loop(settings, case.fallback))
        if (yield from Enqueue(self.backlog, queued)):
            return self._unrecorded(turn, "queued", "the reply is scored in the background")
        return (yield from review(_QUEUE_IS_FULL))

    def _unrecorded(self, turn: Turn, decision: Decision, reason: str) -> Review:
        draft, progress = Draft(turn.reply, Grade(reason)), TurnProgress(sample_draw=0)
        review = _review_of(turn, draft, progress, self.settings.get())
        return replace(review, decision=decision)

    def _in_context(self, turn: Turn) -> Turn:
        """Add what the caller's `with` blocks set, now, since another thread may do the review."""
        turn = with_standards(turn)
        attribution = {**(in_force(self._attribution) or {}), **checked(turn.attribution or {})}
        return replace(turn, attribution=attribution) if attribution else turn

    def _review(self, case: _Case, grade: Grade | None = None) -> Flow[Review]:
        """Grade the reply, unless it is known to have no verdict, then decide and record."""
        turn, settings = case.turn, self.settings.get()
        span, said = self._emitter.begin(), without_reasoning(turn.reply)
        try:
            if grade is None and (skipped := self._reason_to_skip(turn, said, settings)):
                grade = Grade(skipped)
            elif grade is None:
                may_score = case.progress is None or case.progress.may_score
                grade = yield from self._grader.grade(
                    turn, said, settings, case.fallback, may_score
                )
            review = self._decide(case, said, grade, settings)
        except BaseException:
            if span is not None:
                span.abandon()
            raise
        # An exception takes the answer's place, unless the host has shown the reply already.
        raises = review.error == "cancelled" or (review.error and settings.on_error == "raise")
        is_stored = settings.history and not turn.subagent
        is_delivered = not (raises and case.can_restore)
        self._emitter.emit(review, span, is_stored=is_stored, is_delivered=is_delivered)
        if grade.cause is not None and grade.failure == "cancelled":
            raise grade.cause
        self._report(review, grade.cause, settings)
        return review

    def _reason_to_skip(self, turn: Turn, said: str, settings: Settings) -> str | None:
        if not settings.enabled:
            return "the reviewer is disabled"
        if turn.subagent:
            return "the reply is a subagent's"
        if turn.interrupted:
            return "the reply was interrupted"
        return None if said.strip() or self._grader.checks_work(turn) else "the reply is empty"

    def _decide(self, case: _Case, said: str, grade: Grade, settings: Settings) -> Review:
        turn, progress = case.turn, case.progress
        table = self._progress.editing(turn.session_id, turn.turn)
        with table if progress is None else nullcontext(progress) as shared:
            # A cancelled review leaves the turn as it was, since its host may ask again.
            current = copy(shared) if grade.failure == "cancelled" else shared
            current.can_restore = case.can_restore
            # A first reply that passes leaves nothing to remember, so its history is not read.
            if progress is None and (current.challenges or turn.challenges or not grade.passes):
                current.follow(turn)
            draft = Draft(
                text=turn.reply,
                grade=grade,
                digest=0 if grade.passes else _digest(said, turn),
                attempt=current.challenges + 1,
                is_whole=bool(said.strip()) and not turn.interrupted,
                acts=case.acts,
            )
            return _review_of(turn, draft, current, settings)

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


def _check_callback(callback: object) -> None:
    if callback is not None and (not callable(callback) or iscoroutinefunction(callback)):
        raise TypeError(
            "on_review must be a plain function, such as reviews.append or queue.put_nowait; "
            "an async one would never be awaited"
        )


def _digest(said: str, turn: Turn) -> int:
    """The same words after new tool calls are a new draft, since they may now be true."""
    return fingerprint(f"{len(turn.tool_results)} {' '.join(said.split())}")


def _review_of(turn: Turn, draft: Draft, progress: TurnProgress, settings: Settings) -> Review:
    grade = draft.grade
    decision, kept, capped_by = progress.advance(draft, settings)
    rewrite, progress.rewrite = progress.rewrite, None
    if rewrite is None and draft.attempt > 1:
        rewrite = usage_of(turn.responses or [None], settings.prices)
    feedback = None
    if decision == "steer":
        limit = progress.cap(settings)
        feedback = write_feedback(turn.reply, grade.reason, grade.score, progress.challenges, limit)
    return Review(
        decision=decision,
        score=grade.score,
        reason=grade.reason,
        threshold=turn.threshold or settings.threshold,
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
        answer_score=kept.grade.score,
        first_score=progress.first_score,
        rewrite=rewrite,
        model=grade.model,
        turn_id=progress.turn_id,
        check=grade.check,
        attribution=turn.attribution,
    )
