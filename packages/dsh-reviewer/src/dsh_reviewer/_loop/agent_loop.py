"""The whole loop, around an agent that is any callable."""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypedDict

import msgspec

from dsh_reviewer._reviews.results import Outcome, Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._steps import AgentCall
from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import Work
from dsh_support.accounts.attribution import Attribution, checked, marked
from dsh_support.drivers import Flow
from dsh_support.spelling import suggestion

from .challenges import TurnProgress
from .engine import Engine
from .grading import check_scorer
from .handover import Attempt, Handover, is_action
from .reply import Reply
from .rewrites import responses_in
from .streams import Show, is_stream, read_stream

Agent: TypeAlias = Callable[[list[Any]], object]


class RunOptions(TypedDict, total=False):
    """The keywords of `run` and `stream`."""

    session_id: str | None
    """The conversation's id in the history. By default, a random one."""
    threshold: int | None
    """The lowest score that passes in this run, in place of the reviewer's."""
    rubric: str | Sequence[str]
    """Criteria for this run, in addition to the reviewer's."""
    fallback: Scorer | None
    """The scorer to use if neither the code nor the settings name one."""
    attribution: Attribution | None
    """Labels for your own accounts, such as a customer's id."""


def run_agent(
    engine: Engine, agent: Agent, prompt: str | Sequence[object], options: RunOptions
) -> Flow[Outcome]:
    """The attribution also marks the agent's own asks, and the policy's decisions about it."""
    known = RunOptions.__optional_keys__
    if unknown := min(options.keys() - known, default=None):
        raise TypeError(f"unknown option {unknown!r}; {suggestion(unknown, known)}")
    with marked({} if (given := options.get("attribution")) is None else checked(given)):
        return (yield from _loop(engine, agent, prompt, options))


def _loop(
    engine: Engine, agent: Agent, prompt: str | Sequence[object], options: RunOptions
) -> Flow[Outcome]:
    if not callable(agent) or not isinstance(prompt, Iterable):
        raise TypeError("run takes the agent, a callable, then a text or a list of messages")
    check_scorer(fallback := options.get("fallback"))
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    so_far = Turn.from_messages(
        given,
        session_id=options.get("session_id") or secrets.token_hex(8),
        threshold=options.get("threshold"),
        rubric=options.get("rubric", ()),
    )
    # `kept` is the history without drafts and feedback.
    working, kept, progress = list(given), list(given), TurnProgress()
    if is_live := not engine.may_steer(progress):
        progress.ceiling = 0  # The user sees it at once, so no edit of the settings may steer it.
    reviews: list[Review] = []
    attempts: list[tuple[Attempt, object]] = []
    while True:
        handover, started, is_shown = Handover(working), time.monotonic(), False
        try:
            returned = yield from AgentCall(partial(agent, handover.messages))
            if is_stream(returned):
                # A draft cannot be taken back once it is shown. Without steering there is none.
                is_shown = is_live
                returned = yield from read_stream(returned, is_live)
            attempt = handover.read(returned)
        except BaseException as error:
            if not (
                isinstance(error, Exception) and progress.survives(error, engine.settings.get())
            ):
                engine.record_lost_revision(so_far, progress, error)
                raise
            returned, attempt = None, Attempt(Reply("", None, failure=error), handover.work())
        attempts.append((attempt, returned))
        working += attempt.work
        kept += attempt.work
        has_acted = any(map(is_action, attempt.work))
        responses = responses_in(returned, attempt.added, has_acted)
        engine.bill_rewrite(progress, responses, time.monotonic() - started)
        if has_acted:
            progress.note_action()
            results = [*so_far.tool_results, *Work(attempt.work).tool_results]
            so_far = msgspec.structs.replace(so_far, tool_results=results)
        message_id = attempt.reply.message_id or secrets.token_hex(8)
        reply = msgspec.structs.replace(attempt.reply, message_id=message_id)
        if is_live and not is_shown and reply.text:
            yield from Show(reply.text)
        reviews.append(
            review := (yield from engine.review_reply(so_far, reply, fallback, progress))
        )
        if review.feedback is None:
            break
        working.append({"role": "assistant", "content": reply.as_draft})
        working.append({"role": "user", "content": review.feedback})
    if not is_live and review.answer:
        yield from Show(review.answer)
    chosen, returned = attempts[review.answer_attempt - 1]
    return Outcome(
        answer=review.answer,
        decision=review.decision,
        score=reviews[review.answer_attempt - 1].score,
        reviews=reviews,
        messages=[*kept, *(chosen.closing or [{"role": "assistant", "content": review.answer}])],
        response=returned,
        error=reply.failure,
    )
