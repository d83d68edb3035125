"""The reviewer as a Stop callback of the Claude Agent SDK."""

from collections.abc import Mapping
from typing import Any, Unpack

from dsh_support.closing import AsyncClosing
from dsh_support.drivers import arun

from ._hosts.adapter import Adapter, AdapterOptions
from ._hosts.hooks.configuration import hook_timeout_s
from ._hosts.hooks.flow import answer_hook
from ._scorers.base import Scorer

__all__ = ["ReviewHook"]


class ReviewHook(Adapter, AsyncClosing):
    """Reviews the agent's answer at the end of each turn, and sends a weak one back.

    Pass it as `hooks={"Stop": [HookMatcher(hooks=[review], timeout=review.timeout_s)]}`. One
    instance serves any number of sessions. It needs asyncio.

    Args:
        scorer: What scores the answers. The default is the review model in the settings. A hook
            cannot use the agent's own model, so with neither, only the checks decide.
        **options: `checks`, `home`, `on_review`, `attribution` and the settings, as for `Reviewer`.

    Attributes:
        timeout_s: The timeout to give `HookMatcher`. It is long enough for every `command` and
            for the longest `timeout_ms`, whereas the SDK's default could cancel a review.

    Raises:
        SettingsError: If the settings are bad, or there is neither a scorer nor a check.
    """

    _needs_scorer = True

    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(scorer, **options)
        self._checks = tuple(options.get("checks", ()))
        self.timeout_s: float = hook_timeout_s(self._checks)

    # The result is the SDK's `HookJSONOutput`, which cannot be named without depending on the SDK.
    async def __call__(
        self, event: Mapping[str, object], tool_use_id: str | None = None, context: object = None
    ) -> Any:
        """Answer one Stop event. If the review fails, the answer stands and nothing is raised."""
        return await arun(answer_hook(self._engine, self._checks, event))

    async def aclose(self) -> None:
        """Finish the background reviews, and release the history file and idle connections."""
        await self._engine.aclose()
