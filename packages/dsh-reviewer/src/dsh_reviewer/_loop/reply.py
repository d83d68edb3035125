"""A model's reply, in a loop that the reviewer drives itself."""

from collections.abc import Sequence

import msgspec

from dsh_reviewer._turns.work import ToolResult, may_have_acted


class Reply(msgspec.Struct, frozen=True):
    """A response that would end the turn."""

    text: str
    message_id: str | None
    interrupted: bool = False
    """Ended by the token limit or by the provider, which asking again would not mend."""
    hosted_results: Sequence[ToolResult] = ()
    """Of the tools that the provider ran while it wrote this response."""
    calls_tools: bool = False
    """Structured output may come with other tool calls, which the framework has yet to run."""
    failure: Exception | None = None
    """What the agent raised instead of replying."""

    @property
    def as_draft(self) -> str:
        """For the message that the feedback answers. Some providers refuse an empty one."""
        return self.text if self.text.strip() else "[no reply]"

    @property
    def acts(self) -> bool:
        return self.calls_tools or may_have_acted(self.hosted_results)
