"""The MCP server, and the skill that tells a model when to use it. `server` needs the extra."""

from importlib.resources import files


def skill() -> str:
    return files(__name__).joinpath("SKILL.md").read_text(encoding="utf-8")


def instructions() -> str:
    """The skill without its front matter."""
    return skill().partition("\n---\n")[2].strip()
