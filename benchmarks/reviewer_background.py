"""What a background review adds to a turn whose model takes 50 ms. `reviewer.py` runs this."""

import asyncio
import json
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from dsh_reviewer import AsyncReviewer, Reviewer, Scorer, read_history

Pair: TypeAlias = tuple[Callable[[], object], Callable[[], object]]
"""One turn without the reviewer, and the same turn with it."""

MODEL_S = 0.05
TURNS = 41
QUESTION, ANSWER = "How fast is light? " * 20, "About 300,000 km a second. " * 60


def plain_agent(_: object) -> str:
    time.sleep(MODEL_S)
    return ANSWER


async def async_agent(_: object) -> str:
    await asyncio.sleep(MODEL_S)
    return ANSWER


class Hosts:
    def __init__(self, scorer: Scorer, home: str, stack: ExitStack) -> None:
        self.options: dict[str, Any] = {"scorer": scorer, "home": home, "background": True}
        self.stack = stack
        self.wait = stack.enter_context(asyncio.Runner()).run

    def run(self) -> Pair:
        reviewer = self.stack.enter_context(Reviewer(**self.options))
        return lambda: plain_agent(None), lambda: reviewer.run(plain_agent, QUESTION)

    def async_run(self) -> Pair:
        reviewer = AsyncReviewer(**self.options)
        self.stack.callback(lambda: self.wait(reviewer.aclose()))
        return (
            lambda: self.wait(async_agent(None)),
            lambda: self.wait(reviewer.run(async_agent, QUESTION)),
        )

    def langchain(self) -> Pair:
        from langchain.agents import create_agent
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

        from dsh_reviewer.langchain import ReviewMiddleware

        model = GenericFakeChatModel(messages=iter(lambda: plain_agent(None), None))
        self.stack.callback((review := ReviewMiddleware(**self.options)).close)
        plain, reviewed = create_agent(model), create_agent(model, middleware=[review])
        given: Any = {"messages": [("user", QUESTION)]}
        return lambda: plain.invoke(given), lambda: reviewed.invoke(given)

    def pydantic_ai(self) -> Pair:
        from pydantic_ai import Agent, ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel

        from dsh_reviewer.pydantic_ai import ReviewCapability

        async def respond(*_: object) -> ModelResponse:
            return ModelResponse([TextPart(await async_agent(None))])

        self.stack.callback((review := ReviewCapability(**self.options)).close)
        model = FunctionModel(respond)
        plain, reviewed = Agent(model), Agent(model, capabilities=[review])
        return lambda: self.wait(plain.run(QUESTION)), lambda: self.wait(reviewed.run(QUESTION))

    def openai_agents(self) -> Pair:
        import agents
        from openai.types.responses import ResponseOutputMessage, ResponseOutputText

        from dsh_reviewer.openai_agents import ReviewedModel

        class Slow(agents.Model):
            stream_response: Any = None

            async def get_response(self, *_: Any, **__: Any) -> agents.ModelResponse:
                text = await async_agent(None)
                said = ResponseOutputText(type="output_text", text=text, annotations=[])
                message = ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[said]
                )
                return agents.ModelResponse([message], agents.Usage(), None)

        def turn(model: agents.Model) -> Callable[[], object]:
            agent = agents.Agent(name="a", model=model)
            return lambda: self.wait(agents.Runner.run(agent, QUESTION))

        agents.set_tracing_disabled(True)
        review = ReviewedModel(Slow(), **self.options)
        self.stack.callback(lambda: self.wait(review.close()))
        return turn(Slow()), turn(review)

    def harness(self) -> Pair:
        from deepseek_harness import DeepSeekHarness

        from dsh_reviewer.dsh import HarnessReviewer
        from tests.hosts.model import ScriptedModel
        from tests.hosts.test_harness import SWITCHED_OFF
        from tests.loopback import LoopbackServer

        home = self.options["home"]
        os.environ.update(HOME=home, DSH_HOME=home, DSH_TELEMETRY_DISABLED="1", REVIEWER_HTTP="0")
        rows = [{"id": row, "disabled": True} for row in SWITCHED_OFF]
        Path(home, "cordis.patch.yml").write_text(json.dumps(rows))
        url = LoopbackServer(ScriptedModel([plain_agent], ())).url + "/v1"
        plain, reviewed = (DeepSeekHarness(base_url=url, api_key="unused") for _ in range(2))
        self.stack.enter_context(HarnessReviewer(**self.options)).start(reviewed)
        self.stack.callback(reviewed.close)
        self.stack.enter_context(plain)
        return lambda: plain.run(QUESTION), lambda: reviewed.run(QUESTION)


def seconds(turn: Callable[[], object]) -> float:
    started = time.perf_counter()
    turn()
    return time.perf_counter() - started


def report(scorer: Scorer, home: str) -> None:
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    print(f"{'A background review':20}{'turn, ms':>12}{'added, ms':>12}{'of 50 ms':>12}")
    harness = ["harness"] if find_spec("deepseek_harness_runtime") else []
    for name in ("run", "async_run", "langchain", "pydantic_ai", "openai_agents", *harness):
        with ExitStack() as stack:
            folder = Path(home, name)
            folder.mkdir()
            plain, reviewed = getattr(Hosts(scorer, str(folder), stack), name)()
            pairs = [(seconds(plain), seconds(reviewed)) for _ in range(TURNS)]
        assert [entry.score for entry in read_history(folder)] == [90] * TURNS
        turn_s = statistics.median(without for without, _ in pairs)
        added_s = statistics.median(with_it - without for without, with_it in pairs)
        print(f"{name:20}{turn_s * 1000:12.1f}{added_s * 1000:12.2f}{added_s / MODEL_S:12.1%}")
