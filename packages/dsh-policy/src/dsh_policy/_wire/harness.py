"""The chunks into which DeepSeek Harness translates every provider's stream."""

from typing import Any

import msgspec

from dsh_policy._gate import Gate
from dsh_support.vendors.endings import ending_of
from dsh_support.vendors.usage import Spent

from .endings import read_error


class HarnessChunks:
    def __init__(self) -> None:
        self._streamed: set[object] = set()
        """The blocks whose text came in deltas, which their ends repeat."""

    def read(self, chunk: msgspec.Raw, gate: Gate) -> None:
        gate.weigh(len(chunk))
        try:
            self._read(msgspec.json.decode(chunk), gate)
        except (AttributeError, LookupError, TypeError, msgspec.DecodeError):
            gate.garbled()

    def finish(self, gate: Gate) -> None:
        """Only a `finish` chunk is an ordinary ending."""

    def _read(self, chunk: Any, gate: Gate) -> None:
        match chunk["type"]:
            case "text-delta":
                self._streamed.add(chunk.get("index"))
                gate.text(chunk["text"])
            case "reasoning-delta":
                gate.reasoning()
            case "tool-call-delta":
                gate.stop("tool-call")
            case "block-start":
                _read_block(chunk["blockType"], "", gate)
            case "block-end":
                block, is_repeated = chunk["block"], chunk.get("index") in self._streamed
                _read_block(block["type"], "" if is_repeated else block.get("text", ""), gate)
            case "usage":
                gate.count(_spent(chunk["usage"]))
            case "finish":
                _read_finish(chunk["reason"], gate)
                if _came_by_responses_api(chunk):
                    gate.safety_signal_hidden()
            case _:
                gate.stop("unknown-shape")


def _read_block(kind: str, text: str, gate: Gate) -> None:
    if kind == "text":
        gate.text(text)
    elif kind == "reasoning":
        gate.reasoning()
    else:
        gate.stop("tool-call" if kind == "tool-call" else "unknown-shape")


def _spent(usage: Any) -> Spent:
    """The harness counts cached input apart, and writes 0 where a provider has reported nothing."""
    cached, written = usage.get("cacheReadTokens", 0), usage.get("cacheWriteTokens", 0)
    tokens_in = usage["inputTokens"] + cached + written
    return Spent(tokens_in or None, usage["outputTokens"] or None, None, cached, written)


def _came_by_responses_api(finish: Any) -> bool:
    """The harness passes that API's `refusal` channel on as ordinary text."""
    match finish:
        case {"replayState": {"response": {"api": str(api)}}}:
            return api.endswith("responses")  # OpenAI's, Azure's and Codex's
    return False


def _read_finish(reason: Any, gate: Gate) -> None:
    match reason["kind"]:
        case "stop":
            gate.complete()
        case "tool-calls":
            gate.stop("tool-call")
        case "error" | "aborted":
            failure = reason["failure"]
            # A stop reason that the harness has no kind for becomes the last word of a failure.
            if ending_of(failure["message"].rpartition(" ")[2]) == "safety":
                gate.stop("safety-stop")
            read_error({"error": failure}, gate, failure.get("status"))
        case _:
            # Even `max-tokens`, which older builds also report for a reply that a filter cut off.
            gate.doubt()
