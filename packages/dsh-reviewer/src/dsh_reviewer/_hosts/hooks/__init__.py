"""The reviewer as the hook that Claude Code, Codex and Gemini CLI call at the end of a turn."""
