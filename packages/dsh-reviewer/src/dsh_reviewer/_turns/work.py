"""Picking the reply and the tool results out of one turn's messages."""

import re
from collections.abc import Iterable

import msgspec

from dsh_support.vendors.endings import Ending, ending_of, reply_ending

from .feedback import is_bare_feedback, is_feedback
from .messages import as_text, block_text, blocks_of, get, role_of

# Tools that OpenAI runs, and whose result is part of the call's own item.
HOSTED_CALLS = (
    "code_interpreter_call",
    "file_search_call",
    "image_generation_call",
    "mcp_call",
    "web_search_call",
)
# The providers' own tools that change nothing outside the response that they are part of.
_REPEATABLE_TOOLS = (
    *("file_search", "google_search", "image_generation", "tool_search"),
    *("url_context", "web_fetch", "web_search", "x_search"),
)
# The endings that leave no answer, each with a vendor's word for it.
STOPS: dict[Ending | None, str] = {
    "safety": "content_filter",
    "cut-off": "length",
    "transient": "error",
    "unusable": "other",
}
# The shell tools of Codex, Gemini CLI and dsh give a failed command's status only in their text.
_FAILED_STATUS = {
    ("exec_command", "write_stdin"): r"\A(?:.*\n){0,3}Process exited with code [^0]",
    ("run_shell_command",): r"\\nExit Code: [^0]",
    ("bash", "pwsh"): r"\[exit code: -?[1-9]\d*\]\Z",
}


class ToolResult(msgspec.Struct, frozen=True, kw_only=True):
    """What a tool really did, against which the reply's claims can be checked."""

    name: str
    output: str
    arguments: str = ""
    failed: bool = False
    """Whether the host marked the result as an error."""
    read_only: bool = False
    """Whether the host knows that this tool changes nothing."""


def may_have_acted(hosted: Iterable[ToolResult]) -> bool:
    """Whether any of the tools that a provider ran does more than look something up."""
    return not all(result.name.startswith(_REPEATABLE_TOOLS) for result in hosted)


def has_failed(result: ToolResult) -> bool:
    """For a coding agent's tool."""
    statuses = (status for tools, status in _FAILED_STATUS.items() if result.name in tools)
    return result.failed or any(re.search(status, result.output) for status in statuses)


def is_stopped(ending: Ending | None) -> bool:
    """Whether the provider ended a reply before it was an answer. An unknown word is no stop."""
    return ending in STOPS


class Work:
    """What the agent did in one turn."""

    def __init__(self, messages: Iterable[object]) -> None:
        self.reply = ""
        self.message_id: str | None = None
        self.tool_results: list[ToolResult] = []
        self.calls: dict[object, object] = {}
        self._speaker: object = None
        for message in messages:
            match kind := role_of(message):
                case "user" | "system" | "developer":
                    self._read_user(message)
                case "assistant":
                    self._read_assistant(message)
                case "tool" | "function":
                    self._result(get(message, "tool_call_id"), message)
                case _ if kind.endswith("_call"):
                    self._call(call_id := get(message, "call_id", "id"), message)
                    if kind in HOSTED_CALLS:
                        self._result(call_id, message)
                case _ if kind.endswith(("_call_output", "_result")):
                    self._result(get(message, "call_id"), message)

    @property
    def was_stopped(self) -> bool:
        """Whether the latest message of the agent's says that the provider cut or refused it."""
        message = self._speaker
        if get(message, "refusal") or any(get(b, "type") == "refusal" for b in blocks_of(message)):
            return True
        reasons = get(message, "stop_reason"), get(message, "status")
        metadata = get(message, "response_metadata")
        return (any(reasons) and is_stopped(ending_of(*reasons))) or (
            metadata is not None and is_stopped(reply_ending(metadata))
        )

    def _read_user(self, message: object) -> None:
        for block in blocks_of(message):
            if get(block, "type") == "tool_result":
                self._result(get(block, "tool_use_id"), block)
            elif result := get(block, "function_response", "functionResponse", "toolResult"):
                self._result(get(result, "id", "toolUseId"), result)
            elif is_feedback(block_text(block)):
                self.reply = ""

    def _read_assistant(self, message: object) -> None:
        self.reply, self.message_id, self._speaker = "", get(message, "id"), message
        for block in blocks_of(message):
            kind = get(block, "type") or ""
            if kind.endswith("tool_use"):
                self._call(get(block, "id"), block)
            elif kind.endswith("tool_result"):
                # The vendor ran this tool itself, and the answer goes on in the same message.
                self._result(get(block, "tool_use_id"), block)
            elif call := get(block, "function_call", "functionCall", "toolUse"):
                self._call(get(call, "id", "toolUseId"), call)
            else:
                self.reply += block_text(block)
        for call in get(message, "tool_calls") or ():
            self._call(get(call, "id"), get(call, "function", "custom") or call)
        if call := get(message, "function_call"):
            self._call(None, call)

    def _call(self, call_id: object, call: object) -> None:
        self.calls[call_id] = call
        self.reply = ""  # Words before a tool call announce the work, and are not the answer.

    def _result(self, call_id: object, result: object) -> None:
        call = self.calls.get(call_id)
        self.reply = ""
        name = get(call, "name") or get(result, "name") or role_of(call).removesuffix("_call")
        output = as_text(get(result, "content", "output", "outputs", "results", "response"))
        if is_bare_feedback(output):  # It is no sign that the agent has acted.
            return
        self.tool_results.append(
            ToolResult(
                name=name or "tool",
                arguments=as_text(get(call, "arguments", "input", "args", "action", "code")),
                output=output,
                failed=bool(get(result, "is_error")),
            )
        )
