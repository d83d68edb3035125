"""The plugin for DeepSeek Harness, named here so that a command can without loading it."""

from pathlib import Path

from dsh_support.plugins.package import Plugin

PLUGIN = Plugin(
    program="dsh-reviewer",
    original="dsh-answer-reviewer",
    folder=Path(__file__).parents[1] / "dsh",
    page_needs=("jinja2", "starlette"),
)
