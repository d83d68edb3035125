"""Claude Code's transcript, and its limit on blocks."""

import os
from pathlib import Path
from typing import Any

from dsh_reviewer._turns.messages import as_text, blocks_of, get, text_of

from .stop import Stop
from .transcript import Request, Transcript, prompt_in

_BLOCK_CAP = 8
# A command that the user ran with `!` asks nothing, and its output may be private.
_NOT_ASKED = ("[Request interrupted by user", "<bash-input", "<bash-stdout", "<bash-stderr")
# One of these comes before each command that runs without the model, such as `/cost`.
_LOCAL_COMMAND_NOTES = ("<local-command-caveat>", "Caveat: The messages below")
_NOTIFICATION = "<task-notification>"
_ASKING_TOOLS = ("AskUserQuestion", "ExitPlanMode")
# A background shell may be a server that never ends, so only these are waited for.
_DELEGATED_TASKS = ("subagent", "workflow")


def block_cap() -> int:
    """How many blocks in a row it honours. One more ends the turn with no answer at all."""
    chosen = os.environ.get("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "").strip()
    return (int(chosen) if chosen.isdecimal() else 0) or _BLOCK_CAP


class ClaudeTranscript(Transcript):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self._prompts_at: dict[str | None, int] = {None: 0}
        """How many prompts lead to each row. A prompt after a rewind follows an earlier row."""
        self._follows_local_note = False
        self._command: tuple[str, object] | None = None
        """A slash command and its parent row. It is a prompt only if its text follows."""
        self._questions: set[object] = set()
        """The ids of the tool calls that the user answers."""
        self._delegated: dict[object, Request] = {}
        """The request that each background subagent works for, by its task's id."""
        self._undelivered: set[str] = set()
        """The tasks that have ended, of which the model has yet to be told."""
        self._shell_folder: str | None = None
        self._start_folder: str | None = None
        self._worktree: str | None = None

    @property
    def is_waiting(self) -> bool:
        running = [t.id for t in self._stop.background_tasks if t.type in _DELEGATED_TASKS]
        ended = self._undelivered & self._delegated.keys()
        owners = (self._delegated.get(task, self.request) for task in [*running, *ended])
        return any(owner is self.request for owner in owners)

    def _find(self) -> Path | None:
        """In a worktree, the path may name another project's folder than the one with the file."""
        if (path := super()._find()) or not self._stop.transcript_path:
            return path
        projects = Path(self._stop.transcript_path).expanduser().parent.parent
        name = f"{Path(self._stop.session_id).name}.jsonl"
        paths = (folder / name for folder in projects.glob("*"))
        return next(filter(os.path.isfile, paths), None)

    def _working_folder(self) -> str | None:
        """The input's `cwd` follows each `cd`, and `project_dir` does not follow a worktree."""
        return self._worktree or self._stop.project_dir or self._start_folder or self._stop.cwd

    def _read(self, row: Any) -> None:
        match row:
            case {"isSidechain": True}:
                return
            case {"type": "assistant", "message": dict(message)}:
                self._read_assistant(message, bool(row.get("isApiErrorMessage")))
            case {"type": "user", "message": dict(message)}:
                self._read_user(row, message)
            case {"type": "worktree-state", "worktreeSession": session}:
                self._worktree = get(session, "worktreePath")
                self._start_folder = self._start_folder or get(session, "originalCwd")
            case {"type": "queue-operation", "operation": "enqueue", "content": str(text)}:
                self._undelivered.add(_tagged("task-id", text))
            case {"type": "queue-operation", "content": str(text)}:
                self._undelivered.discard(_tagged("task-id", text))
            case {"attachment": {"type": "queued_command", "prompt": content} as queued}:
                # This arrived while the agent was at work.
                if _NOTIFICATION in (text := as_text(content)):
                    self._add_report(text)
                if queued.get("commandMode", "prompt") == "prompt":
                    self._add_prompt(prompt_in(content))
        if isinstance(row, dict) and isinstance(uuid := row.get("uuid"), str):
            self._prompts_at[uuid] = len(self.prompts)
            self._shell_folder = row.get("cwd", self._shell_folder)

    def _read_user(self, row: dict[str, Any], message: dict[str, Any]) -> None:
        self._enter_turn(row.get("promptId"))
        text, parent = text_of(message).strip(), row.get("parentUuid", "")
        has_results = any(get(block, "type") == "tool_result" for block in blocks_of(message))
        # A folder that changes with no tool call is where the session was started or resumed.
        if row.get("cwd") != self._shell_folder and not (has_results or self._worktree):
            self._start_folder = row.get("cwd")
        command, self._command = self._command, None
        is_local = self._follows_local_note and text.startswith(("/", "<command-"))
        self._follows_local_note = text.startswith(_LOCAL_COMMAND_NOTES)
        if is_local or self._follows_local_note or row.get("isCompactSummary"):
            return
        if has_results:
            self._read_results(row, message)
        elif text.startswith(_NOTIFICATION):
            self._read_notification(text)
        elif row.get("isMeta") and command:
            self._begin(f"{command[0]}\n\n{text}", command[1])
        elif row.get("isMeta") and row.get("sourceToolUseID"):
            self._extend_prompt(prompt_in(text))  # The text of a skill that the model has loaded.
        elif row.get("isMeta"):
            self._note_if_steer(text)
        elif text.startswith("<command-"):
            typed = f"{_tagged('command-name', text)} {_tagged('command-args', text)}"
            self._command = typed.strip(), parent
        elif not text.startswith(_NOT_ASKED) and text.split()[:1] != ["/compact"]:
            self._begin(prompt_in(message.get("content")), parent)

    def _begin(self, prompt: str, parent: Any) -> None:
        """A fork gives all the rows that it copies one id, so each prompt opens a request."""
        if prompt:
            del self.prompts[self._prompts_at.get(parent, len(self.prompts)) :]
            self._open_request()
            self._add_prompt(prompt)

    def _read_results(self, row: dict[str, Any], message: dict[str, Any]) -> None:
        self.request.work.append(message | {"role": "user"})
        details = row.get("toolUseResult")
        if get(details, "status") == "async_launched" or get(details, "resumedAgentId"):
            self._delegated[get(details, "agentId", "taskId", "resumedAgentId")] = self.request
        for result in blocks_of(message):
            # The user answers a question, approves a plan, or says why a tool may not run.
            if get(result, "is_error"):
                is_users = bool(row.get("holdsPersonsWords"))
            else:
                is_users = get(result, "tool_use_id") in self._questions
            if is_users:
                self._add_prompt(prompt_in(get(result, "content")))

    def _read_notification(self, text: str) -> None:
        """A subagent's report opens a turn of its own, in which the agent gives its answer."""
        self._open_request()
        self.request = self._delegated.get(_tagged("task-id", text), self.request)
        self._add_report(text)

    def _add_report(self, text: str) -> None:
        """A background task may have changed something, so its report counts as a tool's result."""
        self._undelivered.discard(_tagged("task-id", text))
        self.request.work.append({"role": "tool", "name": "background task", "content": text})

    def _read_assistant(self, message: dict[str, Any], is_error: bool) -> None:
        """Each block of a response has a row of its own."""
        blocks, message_id, work = [*blocks_of(message)], message.get("id"), self.request.work
        self._questions |= {get(b, "id") for b in blocks if get(b, "name") in _ASKING_TOOLS}
        self._command = None
        if message_id and work and get(work[-1], "id") == message_id:
            blocks[:0] = blocks_of(work.pop())
        ending = {"stop_reason": "error"} if is_error else {}
        work.append(message | {"role": "assistant", "content": blocks} | ending)
        self.request.responses[message_id or len(work)] = message


def _tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
