"""Reading a turn from the harness's session events."""

from typing import Any

import msgspec

from dsh_reviewer._scorers.base import Completion
from dsh_reviewer._turns.turn import Turn
from dsh_reviewer._turns.work import is_stopped
from dsh_support.vendors.endings import ending_of

SOURCE = "dsh-reviewer"
"""The id of the shim's row, and the source of the messages that the plugin adds."""


class Event(msgspec.Struct):
    type: str
    data: dict[str, Any]


class Tokens(msgspec.Struct, rename="camel"):
    """One call's usage. The harness counts cached tokens apart from the input."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def bill(self, model: str | None) -> Completion:
        return Completion(
            "",
            self.input_tokens + self.cache_read_tokens + self.cache_write_tokens,
            self.output_tokens,
            model=model,
            cached_tokens=self.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens,
        )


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
        bills: list[Completion | None] = []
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
                    bills.clear()
                case "assistant/message":
                    chat.append(data["message"])
                    bills.append(self._bill(data.get("usage")))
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
        return msgspec.structs.replace(turn, challenges=challenges, responses=bills)

    def _bill(self, usage: object) -> Completion | None:
        try:
            return msgspec.convert(usage, Tokens).bill(self.model)
        except msgspec.ValidationError:
            return None
