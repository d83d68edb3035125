"""The plugin that puts the policy round every model call of DeepSeek Harness."""

from pathlib import Path

from dsh_support.plugins.package import Plugin

PLUGIN = Plugin(program="dsh-policy", original="dsh-policy", folder=Path(__file__).parent)
