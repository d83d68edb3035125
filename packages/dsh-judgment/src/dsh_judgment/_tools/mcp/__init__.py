"""The MCP server, and the skill that tells a model when to use it. `server` needs the extra."""

from importlib.resources import files

SKILL = files(__name__).joinpath("SKILL.md").read_text(encoding="utf-8")
