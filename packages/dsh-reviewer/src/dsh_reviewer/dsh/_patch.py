"""The patch that makes the harness load the shim."""

import json
import sys
from pathlib import Path

from ._events import PLUGIN

SHIM = Path(__file__).with_name("shim.mjs")


def write_patch(config: dict[str, object]) -> str:
    """One entry of a YAML list. Values are written as JSON, which YAML reads as it stands."""
    return (
        "- insert:\n"
        f"    - id: {PLUGIN}\n"
        f"      name: {json.dumps(str(SHIM), ensure_ascii=False)}\n"
        f"      config: {json.dumps(config, ensure_ascii=False)}\n"
    )


def profile_patch() -> str:
    """A patch for any dsh profile, under which the harness starts a reviewer of its own.

    It holds this Python's path and no secret.
    """
    # -P, because the harness runs in a project's folder, whose files must not be imported.
    start = "from dsh_reviewer._cli import main; main()"
    return write_patch({"command": [sys.executable, "-P", "-c", start, "dsh", "serve"]})
