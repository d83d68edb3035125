"""The Python side of the plugin: one exchange for each request, until its hold ends.

Each `send` has the plugin make an attempt and report its chunks. The plugin keeps the chunks
themselves, and the last message names the attempt to `deliver`.
"""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from dsh_policy._retry.flow import Call
from dsh_policy._retry.policy import Policy
from dsh_policy._settings import Settings
from dsh_policy._streams.attempt import Attempt
from dsh_policy._streams.feeds import AsyncFeed
from dsh_policy._wire.harness import HarnessChunks
from dsh_support.plugins.bridge import Channel


class _Request(msgspec.Struct, rename="camel"):
    has_tools: bool
    model: str | None = None
    session_id: str | None = None
    purpose: str | None = None
    """Set for a title or a compaction, which may carry the agent's session and tools."""

    @property
    def is_agents(self) -> bool:
        return self.purpose is None and (self.has_tools or self.session_id is not None)


class _Report(msgspec.Struct):
    attempt: int
    chunk: msgspec.Raw = msgspec.Raw()
    """Empty at the stream's end."""


async def hold(policy: Policy, channel: Channel) -> object:
    request, settings = await channel.receive(_Request), policy.settings()
    order = {"type": "send", "append": _appended(policy, settings, request)}
    attempts: list[Attempt[Any]] = []

    async def chunks(number: int) -> AsyncIterator[msgspec.Raw]:
        while True:
            report = await channel.receive(_Report)
            if report.attempt == number:
                if not report.chunk:
                    return
                yield report.chunk

    async def close() -> None:
        """The plugin ends every attempt that it does not deliver."""

    async def send() -> Attempt[AsyncFeed[msgspec.Raw]]:
        channel.send(order)
        feed = AsyncFeed(chunks(len(attempts)), close)
        attempts.append(Attempt(feed, HarnessChunks(), None, None))
        return attempts[-1]

    attribution = {"sessionId": request.session_id} if request.session_id else None
    call: Call[Any] = Call(policy, settings, send, attribution=attribution, model=request.model)
    chosen = await call.arun()
    await chosen.feed.close()
    return {"type": "deliver", "attempt": attempts.index(chosen)}


def _appended(policy: Policy, settings: Settings, request: _Request) -> dict[str, str]:
    """The operator's text, by the role that it is appended to."""
    if settings.mode == "off" or (settings.only_agent_loop and not request.is_agents):
        return {}
    text = policy.folder.text.get()
    return {role: text for role in ("system", "user") if text and settings.mode in (role, "both")}
