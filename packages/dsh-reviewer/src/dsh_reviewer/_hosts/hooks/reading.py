"""Finding the turn that has stopped, from a hook's input and a transcript that may lag."""

import asyncio
import time

import msgspec
from msgspec.structs import replace

from dsh_reviewer._turns.messages import fingerprint, role_of
from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import ToolResult
from dsh_support.drivers import Flow, Pause, Step

from .claude import ClaudeTranscript
from .codex import CodexTranscript
from .gemini import GeminiTranscript
from .memos import Memo
from .stop import Stop
from .transcript import Transcript, without_spaces

MAX_LAG_S = 2.0
_POLL_S = 0.02
_PROMPT_MISSING = "the turn's prompt is not in the agent's transcript"
_TRANSCRIPT_MISSING = (
    "the agent keeps no transcript to read the prompt from; let it save its sessions"
)


class Read(Step[Turn]):
    """A long transcript must not hold up the loop that a callback shares with its program."""

    transcript: Transcript

    def run(self) -> Turn:
        self.transcript.catch_up()
        return self.transcript.as_turn()

    async def arun(self) -> Turn:
        return await asyncio.to_thread(self.run)


class Reading(msgspec.Struct, frozen=True):
    turn: Turn
    """It has no prompts if no person asked anything in it, or if they cannot be found."""
    turn_id: str | None
    is_continued: bool
    """Whether it is the turn in the memo."""
    reply_id: int | None
    """The same for each hook of one stop. None if that cannot be told."""
    problem: str | None = None
    """Why the prompts cannot be found."""


def read_turn(stop: Stop, memo: Memo) -> Flow[Reading | None]:
    """None if the agent is still at work on the request, and will answer it in a later turn."""
    if stop.agent == "claude":
        return _await_rows(ClaudeTranscript(stop), stop, stop.prompt_id, memo)
    if stop.agent == "codex":
        return _await_rows(CodexTranscript(stop), stop, stop.turn_id, memo)
    return _read_gemini(stop, memo)


def _await_rows(
    transcript: Transcript, stop: Stop, turn_id: str | None, memo: Memo
) -> Flow[Reading | None]:
    """The input has the reply and not the prompt, and the rows are written a moment later."""
    said, deadline = stop.last_assistant_message, None
    while True:
        turn = yield from Read(transcript)
        deadline = deadline or time.monotonic() + MAX_LAG_S
        has_ids = None not in (turn_id, transcript.turn_id)
        is_other_turn = has_ids and turn_id != transcript.turn_id
        request_id = (has_ids and not is_other_turn and transcript.request.turn_id) or turn_id
        # A prompt that arrives during a revision may have an id of its own, and renews no cap.
        is_continued = stop.stop_hook_active or (bool(request_id) and request_id == memo.turn_id)
        has_reply = without_spaces(turn.reply) == without_spaces(said) if said else bool(turn.reply)
        is_revision = is_continued and memo.awaits_revision
        lacks_steer = is_revision and turn.challenges < memo.challenges
        is_current = has_reply and not is_other_turn and not lacks_steer
        if is_current or said is None or time.monotonic() > deadline or not stop.transcript_path:
            break
        yield from Pause(_POLL_S)
    reply = turn.reply if said is msgspec.UNSET and not lacks_steer else said or ""
    reply_id = _reply_id(stop, turn, said) if said else None
    # With no ids to go by, a prompt that has another answer is an earlier turn's.
    is_answered = bool(turn.reply) and not (has_ids or has_reply or is_continued)
    if said is not None and (is_other_turn or is_answered or not transcript.prompts):
        unknown = replace(turn, prompts=(), tool_results=(), challenges=0, interrupted=False)
        problem = _PROMPT_MISSING if transcript.exists else _TRANSCRIPT_MISSING
        return Reading(_unrecorded(unknown, reply), request_id, is_continued, reply_id, problem)
    if transcript.is_waiting:
        return None
    # A prompt or a notification has opened a new turn in the middle of the revision. The work
    # that was sent back is then not among this turn's rows.
    was_sent_back = is_continued and memo.challenges > 0
    if is_split := was_sent_back and (has_ids or not turn.prompts) and request_id != memo.turn_id:
        turn, request_id = replace(turn, prompts=turn.prompts or transcript.prompts), memo.turn_id
    if lacks_steer:  # The rows are those of an earlier draft.
        turn = replace(turn, message_id=None, responses=())
    turn = replace(turn, reply=reply) if has_reply and not is_split else _unrecorded(turn, reply)
    return Reading(turn, request_id, is_continued, reply_id)


def _read_gemini(stop: Stop, memo: Memo) -> Flow[Reading]:
    """The input has the prompt and no id, and runs the turn's drafts together."""
    transcript = GeminiTranscript(stop)
    turn = yield from Read(transcript)
    said, work = stop.prompt_response, transcript.request.work
    has_grown = memo.reviewed_digest == response_digest(stop, memo.reviewed_chars) and (
        memo.awaits_revision or len(said) > memo.reviewed_chars
    )
    if transcript.turn_id is None:
        is_same_turn = memo.awaits_revision and memo.prompt_digest == response_digest(stop, 0)
    else:
        is_same_turn = transcript.turn_id == memo.turn_id
    # The transcript has the reply as it was written, and apart from what announced a tool call.
    has_replied = bool(work) and role_of(work[-1]) != "system"
    is_current = has_replied and without_spaces(said).endswith(without_spaces(turn.reply))
    if not is_current and said != "[no response text]":
        turn = _unrecorded(turn, (said[memo.reviewed_chars :] if has_grown else said).strip())
    if memo.stopped_input_id == transcript.last_input_id:
        turn = replace(turn, interrupted=True)
    is_continued = stop.stop_hook_active or has_grown or is_same_turn
    reply_id = _reply_id(stop, turn, said) if is_current else None
    return Reading(turn, transcript.turn_id, is_continued, reply_id)


def _reply_id(stop: Stop, turn: Turn, said: str) -> int | None:
    """The same input, with no new work in the transcript. Another hook's feedback may be there."""
    if turn.message_id is None:
        return None
    return fingerprint(f"{turn.message_id} {len(turn.tool_results)} {stop.stop_hook_active} {said}")


def _unrecorded(turn: Turn, reply: str) -> Turn:
    """For a turn that the transcript has only in part. It may lack an edit, so commands must run.

    An empty reply leaves no row, so it is no sign that any are missing.
    """
    gap = ToolResult(name="transcript", output="Some of this turn's tool calls may be missing.")
    results = [*turn.tool_results, gap] if reply else turn.tool_results
    return replace(turn, reply=reply, tool_results=results, message_id=None, responses=())


def response_digest(stop: Stop, length: int) -> int:
    return fingerprint(f"{stop.prompt}\0{stop.prompt_response[:length]}")
