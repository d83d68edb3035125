"""The endings that the OpenAI Agents SDK leaves out when it converts a provider's response.

A filtered or cut-off chat completion that has some text reaches the runner as a finished answer.
"""

import copy
from collections.abc import AsyncIterator
from typing import Any

from agents import Model, OpenAIChatCompletionsModel, OpenAIResponsesModel

from dsh_reviewer._turns.work import is_stopped
from dsh_support.vendors.endings import Ending, reply_ending


class Watched:
    """A model for one call, and the ending of that call if the provider stopped it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.stop: Ending | None = None
        # A copy, since the model serves other calls. A subclass may keep state that a copy loses.
        if type(model) in (OpenAIChatCompletionsModel, OpenAIResponsesModel):
            watched: Any = copy.copy(model)
            self._fetch, watched._fetch_response = watched._fetch_response, self._fetch_and_look
            self.model = watched

    async def _fetch_and_look(self, *args: Any, **kwargs: Any) -> Any:
        fetched = await self._fetch(*args, **kwargs)
        if isinstance(fetched, tuple):
            return fetched[0], _Chunks(fetched[1], self)
        self.look_at(fetched)
        return fetched

    def look_at(self, part: Any) -> None:
        if hasattr(part, "model_dump"):
            ending = reply_ending(part.model_dump(exclude={"output", "tools"}, warnings=False))
            self.stop = ending if is_stopped(ending) else self.stop


class _Chunks:
    def __init__(self, stream: Any, watched: Watched) -> None:
        self._stream, self._watched = stream, watched

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            # Chunks of mere text are nearly all of them, and say nothing of the ending.
            if not chunk.choices or chunk.choices[0].finish_reason:
                self._watched.look_at(chunk)
            yield chunk
