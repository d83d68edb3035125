"""Finding the turn that has stopped, from a hook's input and a transcript that may lag."""

import asyncio
import time
from typing import assert_never

import msgspec

from dsh_reviewer._turns.feedback import is_feedback
from dsh_reviewer._turns.messages import fingerprint, role_of
from dsh_reviewer._turns.turn import Turn
from dsh_support.drivers import Flow, Pause, Step

from .claude import ClaudeTranscript
from .codex import CodexTranscript
from .gemini import GeminiTranscript
from .memos import Memo
from .stop import HookError, Stop
from .transcript import Transcript, squeezed

MAX_LAG_S = 2.0
_POLL_S = 0.02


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
    turn_id: str | None
    carries_on: bool
    """Whether it is the turn in the memo."""


def read_turn(stop: Stop, memo: Memo) -> Flow[Reading | None]:
    """None if nobody has asked anything in it.

    Raises `HookError` if the question is unknown, since any other would be the wrong one.
    """
    match stop.agent:
        case "claude":
            return _await_rows(ClaudeTranscript(stop), stop, stop.prompt_id, memo)
        case "codex":
            return _await_rows(CodexTranscript(stop), stop, stop.turn_id, memo)
        case "gemini":
            return _read_gemini(stop, memo)
        case unknown:
            assert_never(unknown)


def _await_rows(
    transcript: Transcript, stop: Stop, turn_id: str | None, memo: Memo
) -> Flow[Reading | None]:
    """The input has the reply and not the prompt, and the rows are written a moment later."""
    # A prompt that arrives during a revision may have an id of its own, and renews no cap.
    carries_on = stop.stop_hook_active or (turn_id is not None and turn_id == memo.turn_id)
    said, deadline = stop.last_assistant_message, None
    while True:
        turn = yield from Read(transcript)
        deadline = deadline or time.monotonic() + MAX_LAG_S
        has_ids = None not in (turn_id, transcript.turn_id)
        is_other_turn = has_ids and turn_id != transcript.turn_id
        has_reply = squeezed(turn.reply) == squeezed(said) if said else bool(turn.reply)
        lacks_steer = carries_on and memo.awaits_revision and turn.challenges < memo.challenges
        is_current = has_reply and not is_other_turn
        is_late = time.monotonic() > deadline or not stop.transcript_path
        if (is_current and not lacks_steer) or is_late or said is None:
            break
        yield from Pause(_POLL_S)
    # With no ids to go by, a prompt that has another answer is an earlier turn's.
    is_answered = bool(turn.reply) and not (has_ids or has_reply or carries_on)
    if said is not None and (is_other_turn or is_answered or not turn.prompts):
        raise HookError(
            "the turn's prompt is not in the agent's transcript"
            if transcript.exists
            else "the agent keeps no transcript to read the prompt from; let it save its sessions"
        )
    if has_ids and not (transcript.is_asked or (carries_on and memo.awaits_revision)):
        return None
    if said is not msgspec.UNSET:
        turn = msgspec.structs.replace(turn, reply=said or "")
    elif lacks_steer:
        turn = msgspec.structs.replace(turn, reply="")
    if not is_current or lacks_steer:
        turn = msgspec.structs.replace(turn, message_id=None, responses=())
    return Reading(turn, turn_id, carries_on)


def _read_gemini(stop: Stop, memo: Memo) -> Flow[Reading | None]:
    """The input has the prompt and no id, and runs the turn's drafts together."""
    transcript = GeminiTranscript(stop)
    turn = yield from Read(transcript)
    if not (transcript.is_asked or (is_feedback(stop.prompt) and turn.prompts)):
        return None
    said = stop.prompt_response
    has_grown = memo.heard_digest == heard_digest(stop, memo.heard) and (
        memo.awaits_revision or len(said) > memo.heard
    )
    if transcript.turn_id is None:
        is_same_turn = memo.awaits_revision and memo.prompt_digest == heard_digest(stop, 0)
    else:
        is_same_turn = transcript.turn_id == memo.turn_id
    # The transcript has the reply as it was written, and apart from what announced a tool call.
    has_replied = bool(transcript.work) and role_of(transcript.work[-1]) != "user"
    is_current = has_replied and squeezed(said).endswith(squeezed(turn.reply))
    if not is_current and said != "[no response text]":
        unseen = said[memo.heard :] if has_grown else said
        turn = msgspec.structs.replace(turn, reply=unseen.strip(), message_id=None, responses=())
    if memo.cut_cue == transcript.cue:
        turn = msgspec.structs.replace(turn, interrupted=True)
    return Reading(turn, transcript.turn_id, stop.stop_hook_active or has_grown or is_same_turn)


def heard_digest(stop: Stop, length: int) -> int:
    return fingerprint(f"{stop.prompt}\0{stop.prompt_response[:length]}")
