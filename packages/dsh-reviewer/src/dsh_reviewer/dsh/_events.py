"""Reading a turn from the harness's session events."""

from typing import Any

import msgspec

from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import is_stopped
from dsh_support.vendors.endings import ending_of

SOURCE = "dsh-reviewer"
"""The id of the shim's row, and the source of the messages that the plugin adds."""


class Event(msgspec.Struct):
    type: str
    data: dict[str, Any]


class EndingTurn(msgspec.Struct, rename="camel"):
    """A turn that is about to end, as the plugin reports it."""

    session_id: str
    turn: int
    events: list[Event]
    provider: str | None = None
    model: str | None = None
    """With `provider`, what wrote the answer."""
    providers: list[str] = []
    """All that the harness has."""

    def as_turn(self) -> Turn:
        """Raises `LookupError` or `TypeError` for events of another shape."""
        chat: list[dict[str, Any]] = []
        challenges, interrupted = 0, False
        for event in self.events:
            data = event.data
            match event.type:
                case "turn/start":
                    challenges = 0
                    # An earlier turn's answer is not this one's.
                    chat.append({"role": "assistant"})
                case "user/message" if data["source"]["kind"] == "user":
                    chat.append(data)
                case "user/message" if data["source"]["kind"] == SOURCE:
                    challenges += 1
                case "assistant/message":
                    chat.append(data["message"])
                    ending = ending_of(str(data.get("finish")).replace("-", "_"))
                    interrupted = bool(data.get("interrupted")) or is_stopped(ending)
                case "tool/call":
                    chat.append({**data, "type": "function_call", "call_id": data["callId"]})
                case "tool/result":
                    result = data["message"]
                    if "toolCallId" not in result:  # Older builds wrap it in a user's message.
                        result = result["content"][0] | {"role": "tool"}
                    ids = {"tool_call_id": result["toolCallId"], "is_error": result.get("isError")}
                    chat.append(result | ids)
        turn = Turn.from_messages(
            chat, session_id=self.session_id, turn=self.turn, interrupted=interrupted
        )
        return msgspec.structs.replace(turn, challenges=challenges)
