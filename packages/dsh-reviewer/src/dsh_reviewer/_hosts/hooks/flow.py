"""One run of the hook, for the command and the callback alike.

- The count is in the memo, since each run may be a new process. With no memo, nothing is blocked.
- Blocks stay within the agent's own limit, counting those of other hooks.
- A session's hooks share the memo. Once one has sent a reply back, the others leave it alone.
- A hook can only block or let be, so the answer is always the latest draft.
- Any failure lets the answer stand, and tells the user why.
"""

import os
from collections.abc import Sequence

import msgspec

from dsh_reviewer._checks.base import Check
from dsh_reviewer._checks.command import time_for_commands
from dsh_reviewer._loop.challenges import TurnProgress
from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._loop.reply import Reply
from dsh_reviewer._reviews.results import Review, Usage
from dsh_support.drivers import Flow

from .claude import block_cap
from .gemini import GeminiTranscript
from .memos import Memo, MemoFile
from .reading import MAX_LAG_S, Read, Reading, read_turn, response_digest
from .stop import Stop, notice, read_stop, unreviewed


def answer_hook(engine: Engine, checks: Sequence[Check], event: object) -> Flow[dict[str, str]]:
    """The JSON object for the agent. `checks` are those that the engine runs."""
    try:
        stop, settings = read_stop(event), engine.settings.get()
        if not settings.enabled or stop.hook_event_name == "SubagentStop":
            return {}
        if stop.hook_event_name == "AfterModel" and not stop.cuts_reply:
            return {}
        with MemoFile(engine.home, stop.session_id) as file:
            review_s = settings.timeout_ms / 1000 + time_for_commands(checks)
            has_waited = yield from file.lock(review_s + 2 * MAX_LAG_S)
            memo = file.load()
            if stop.hook_event_name == "AfterModel":
                return (yield from _note_stopped_reply(stop, memo, file))
            if has_waited and memo.awaits_revision:
                return {}
            if (reading := (yield from read_turn(stop, memo))) is None:
                return {}
            if memo.awaits_revision and memo.has_seen(reading.reply_id):
                return {}
            if not (reading.turn.prompts or checks):
                memo.awaits_revision = False  # Or a hook that waits would take this for a block.
                file.save(memo)
                return notice(reading.problem) if reading.problem else {}
            return (yield from _review(engine, stop, reading, memo, file, has_waited))
    except Exception as error:
        return unreviewed(error)


def _note_stopped_reply(stop: Stop, memo: Memo, file: MemoFile) -> Flow[dict[str, str]]:
    """Gemini CLI tells only `AfterModel` that a reply was stopped, as on grounds of safety."""
    transcript = GeminiTranscript(stop)
    yield from Read(transcript)
    memo.stopped_input_id = transcript.last_input_id
    file.save(memo)
    return {}


def _review(
    engine: Engine, stop: Stop, reading: Reading, memo: Memo, file: MemoFile, has_waited: bool
) -> Flow[dict[str, str]]:
    turn, is_seen = reading.turn, memo.has_seen(reading.reply_id)
    if not (reading.is_continued and memo.turn):
        memo = Memo(turn=max(turn.turn, memo.turn + 1), sample_draw=TurnProgress().sample_draw)
    memo.turn_id = reading.turn_id or memo.turn_id or os.urandom(8).hex()
    memo.challenges = max(memo.challenges, turn.challenges)
    blocks = max(memo.stops - (has_waited or is_seen), 1) if stop.stop_hook_active else 0
    memo.stops, memo.awaits_revision, memo.stopped_input_id = blocks + 1, False, None
    memo.prompt_digest, memo.reviewed_chars = response_digest(stop, 0), len(stop.prompt_response)
    memo.reviewed_digest = response_digest(stop, memo.reviewed_chars)
    memo.reply_id = reading.reply_id
    file.save(memo)  # If this fails, it is better that no review has been paid for.

    progress = TurnProgress(
        sample_draw=memo.sample_draw,
        challenges=memo.challenges,
        rejected=memo.rejected,
        turn_id=memo.turn_id,
        first_score=memo.first_score,
        rewrite=Usage() if is_seen else None,  # The first hook has recorded what it cost.
        can_restore=False,
        may_score=bool(turn.prompts),
    )
    if stop.agent == "claude":
        progress.ceiling = block_cap() - max(blocks - memo.challenges, 0)
    reply = Reply(turn.reply, turn.message_id, turn.interrupted)
    so_far = msgspec.structs.replace(turn, turn=memo.turn)
    review = yield from engine.review_reply(so_far, reply, None, progress)
    if review.feedback is None:
        return _let_stand(review, reading.problem)
    memo.challenges, memo.rejected = progress.challenges, progress.rejected
    memo.first_score, memo.awaits_revision = progress.first_score, True
    file.save(memo)
    return {"decision": "block", "reason": review.feedback}


def _let_stand(review: Review, problem: str | None) -> dict[str, str]:
    """The user is told whenever an answer stands that they might take to be verified."""
    if review.error:
        return notice(review.reason)
    if review.check:
        return {"systemMessage": f"dsh-reviewer: this answer still fails `{review.check}`."}
    return {"systemMessage": f"dsh-reviewer only ran its checks: {problem}"} if problem else {}
