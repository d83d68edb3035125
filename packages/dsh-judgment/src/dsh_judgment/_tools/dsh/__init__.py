"""The plugin that gives DeepSeek Harness's other plugins the judge, as `ctx.judgment`."""

from pathlib import Path

from dsh_support.plugins.package import Plugin

PLUGIN = Plugin(
    program="dsh-judgment",
    original="dsh-judgment",
    folder=Path(__file__).parent,
    page_needs=("jinja2", "starlette", "tomlkit"),
)
