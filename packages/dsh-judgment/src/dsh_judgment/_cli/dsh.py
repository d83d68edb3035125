"""`dsh-judgment dsh`: the judge in a user's own DeepSeek Harness profile."""

from contextlib import AbstractContextManager
from typing import Any

from dsh_judgment._tools.dsh import PLUGIN
from dsh_support.files import home_folder
from dsh_support.plugins.commands import Listening, plugin_commands, warn_of_row


def _open_side(row: dict[str, Any]) -> AbstractContextManager[Listening]:
    from dsh_judgment._tools.dsh.service import Service

    warn_of_row(row, str(home_folder() / "judgment.toml"))
    return Service(home_folder()).bridge()


dsh = plugin_commands(PLUGIN, _open_side, "Give DeepSeek Harness's plugins the judge.")
