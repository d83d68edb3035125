"""The reviewer as a Stop callback of the Claude Agent SDK."""

from collections.abc import Mapping
from typing import Any

from dsh_support.closing import AsyncClosing
from dsh_support.drivers import arun

from ._hosts.adapter import Adapter
from ._hosts.hooks.flow import TIMEOUT_S, answer_hook

__all__ = ["ReviewHook"]


class ReviewHook(Adapter, AsyncClosing):
    """Pass it as `hooks={"Stop": [HookMatcher(hooks=[review], timeout=review.timeout_s)]}`.

    One instance serves any number of sessions. It cannot borrow the agent's model, so it raises
    `SettingsError` if neither code nor settings name a scorer. Calling it never raises.
    """

    _needs_scorer = True

    timeout_s: float = TIMEOUT_S
    """For `HookMatcher`, whose default could cancel a review that is still within `timeout_ms`."""

    # The result is the SDK's `HookJSONOutput`, which cannot be named without depending on the SDK.
    async def __call__(
        self, event: Mapping[str, object], tool_use_id: str | None = None, context: object = None
    ) -> Any:
        return await arun(answer_hook(self._engine, event))

    async def aclose(self) -> None:
        """Finish the background reviews, and release the history file and idle connections."""
        await self._engine.aclose()
