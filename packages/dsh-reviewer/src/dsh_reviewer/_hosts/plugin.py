"""The plugin for DeepSeek Harness, kept here so that a command need not load the adapter."""

from pathlib import Path

from dsh_support.plugins.package import Plugin

PLUGIN = Plugin(
    program="dsh-reviewer",
    original="dsh-answer-reviewer",
    folder=Path(__file__).parents[1] / "dsh",
    page_needs=("jinja2", "starlette"),
)
