"""Which of a coding agent's tool calls only read. An unknown call may have changed something."""

import json
import re

from dsh_reviewer._turns.work import ToolResult

_READING_TOOLS = {
    # Claude Code
    *("Read", "Grep", "Glob", "LS", "LSP", "WebFetch", "WebSearch", "ToolSearch", "TodoWrite"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "AskUserQuestion", "EnterPlanMode"),
    # Codex
    *("view_image", "web_search", "tool_search", "update_plan", "request_user_input", "get_goal"),
    # Gemini CLI
    *("read_file", "read_many_files", "list_directory", "glob", "grep_search", "web_fetch"),
    *("google_web_search", "write_todos", "update_topic", "ask_user", "activate_skill"),
}
# Codex reads files only through a shell, and the others often do. Each tool names its argument.
_SHELL_TOOLS = {"Bash": "command", "exec_command": "cmd", "run_shell_command": "command"}

_MAY_WRITE = re.compile(
    r">(?!(?: ?/dev/null|&\d)(?:[\s;|]|$))"  # A redirection to a file.
    r"""|`|[$<]\(|\\['"]|\s#"""  # A substitution, or what could hide where a quotation ends.
    r"|-(?:exec|ok|delete|fprint|fls|output|pre\b)"  # An option that writes, or runs a program.
)
_ONE_PROGRAM = re.compile(r"""(?:'[^']*'|"[^"]*"|>&|[^|&;\n])+""")
_READING_PROGRAM = re.compile(
    r"(?:cat|cd|echo|find|grep|head|ls|nl|pwd|rg|tail|wc|git (?:diff|grep|log|show|status))(?: .*)?"
    r"""|sed -n ['"]?[\d,$]+p['"]?(?: [^- ]\S*)*"""
)


def only_reads(call: ToolResult) -> bool:
    if call.name not in _SHELL_TOOLS:
        return call.name in _READING_TOOLS
    try:
        line = str(json.loads(call.arguments)[_SHELL_TOOLS[call.name]])
    except (ValueError, LookupError, TypeError):
        return False
    programs = filter(None, map(str.strip, _ONE_PROGRAM.findall(line)))
    return not _MAY_WRITE.search(line) and all(map(_READING_PROGRAM.fullmatch, programs))
