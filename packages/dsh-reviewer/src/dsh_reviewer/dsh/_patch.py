"""The patch that makes the harness load the shim."""

import json
from collections.abc import Mapping
from pathlib import Path

from dsh_reviewer._hosts.plugin import PLUGIN

from ._events import SOURCE

SHIM = Path(__file__).with_name("shim.mjs")


def write_patch(config: Mapping[str, object]) -> str:
    """One entry of a YAML list. Values are written as JSON, which YAML reads as it stands."""
    return (
        "- insert:\n"
        f"    - id: {SOURCE}\n"
        f"      name: {json.dumps(str(SHIM), ensure_ascii=False)}\n"
        f"      config: {json.dumps(config, ensure_ascii=False)}\n"
    )


def profile_patch() -> str:
    """Write a patch for any dsh profile, under which the harness starts a reviewer of its own.

    Returns:
        The YAML that `dsh-reviewer dsh patch` prints. It holds this Python's path and no secret.
    """
    return write_patch({"command": PLUGIN.command()})
