"""Our judges as the decision models of Pydantic AI and LangChain, in the real frameworks."""

import asyncio
import base64
import json
import sys
import threading
from decimal import Decimal
from enum import Enum
from importlib import import_module
from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AutoModeMiddleware, ModelChoice, ModelRouterMiddleware
from langchain_core.decisions import Box, Choice, Noul, NoulCriteria, Score
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel, Field
from pydantic_ai import Agent, BinaryContent, exceptions
from pydantic_ai.models.decision import DecisionRequest, ScoreQuestion
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.test import TestModel as AnyOutputModel

import dsh_judgment
from dsh_judgment import Cached, Client, JudgmentError, attributed, image, read_ledger
from dsh_judgment.langchain import JudgeClassifier
from dsh_judgment.pydantic_ai import JudgeModel
from dsh_judgment.testing import Abstains, AsyncFakeJudge, Fails, FakeJudge, FakeServer, RawReply
from tests.hosts.test_manual import in_a_thread
from tests.judgment.pictures import png
from tests.manual import run_examples


class Team(Enum):
    BILLING = "billing"
    SUPPORT = "support"


class Triage(BaseModel):
    """Sort the ticket."""

    urgent: bool = Field(description="Must somebody act today?")
    team: Team = Field(description="Who should handle it?")
    tags: list[Literal["refund", "outage"]] = Field(description="What does it mention?")


TRIAGE = {"urgent": 0.9, "team": "billing", "tags.refund": 0.8, "tags.outage": 0.1}
TRIAGED = Triage(urgent=True, team=Team.BILLING, tags=["refund"])
QUESTIONS = {
    "urgent": Noul(instructions="Urgent?", criteria=NoulCriteria(true="Today")),
    "team": Choice(instructions="Who?", criteria={"billing": "Money", "support": None}),
    "mood": Score(instructions="How cross?", criteria=["calm", "vexed", "livid"]),
}
ANSWERS = {"urgent": 0.9, "team": {"billing": 0.8, "support": 0.2}, "mood": [0, 0.25, 0.75]}
PICTURE = png()
IMAGE_BLOCK = {
    "type": "image",
    "base64": base64.b64encode(PICTURE).decode(),
    "mime_type": "image/png",
}


@pytest.fixture(params=[FakeJudge, AsyncFakeJudge])
def fake(request):
    return request.param


def run(model, prompt="I was charged twice.", output_type=Triage, **options):
    return asyncio.run(Agent(model, output_type=output_type, **options).run(prompt))


@pytest.fixture(params=["invoke", "ainvoke, sync judge", "ainvoke, async judge"])
def way(request):
    """A kind of judge, and a way to call a LangChain runnable."""
    if request.param == "invoke":
        return FakeJudge, lambda runnable, given: runnable.invoke(given)
    kind = AsyncFakeJudge if "async" in request.param else FakeJudge
    return kind, lambda runnable, given: asyncio.run(runnable.ainvoke(given))


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def chat_model(*replies):
    return Scripted(messages=iter(replies))


def test_a_typed_output_is_filled(fake):
    judge = fake(TRIAGE | {"team": {"billing": 0.8, "support": 0.2}}, purposes=["triage"])
    result = run(JudgeModel(judge, purpose="triage"), model_settings={"timeout": 2.5})
    assert result.output == TRIAGED
    assert result.response.provider_details["confidence"]["team"] == pytest.approx(0.6)
    [ask] = judge.asks
    assert (ask.state, ask.purpose, ask.timeout_ms) == ("I was charged twice.", "triage", 2500)


def test_a_bare_output_and_a_rubric_are_filled():
    assert (
        run(JudgeModel(FakeJudge({"response": "b"})), output_type=Literal["a", "b"]).output == "b"
    )
    asked = DecisionRequest(
        state="Well!", questions={"mood": ScoreQuestion(criteria=["calm", "livid"])}
    )
    answered = asyncio.run(JudgeModel(FakeJudge({"mood": [0.25, 0.75]})).decide(asked, {}))
    mood = answered.answers["mood"]
    assert (mood.score, mood.probabilities, mood.legend[1]) == (0.75, {0: 0.25, 1: 0.75}, "livid")


def test_a_tool_is_picked_and_its_result_is_judged():
    def look_up_account() -> str:
        """Fetch the customer's account."""
        return "Two charges on Monday."

    def pick_the_tool(ask):
        rest = {n: 0.5 if q["kind"] == "noul" else "support" for n, q in ask.questions.items()}
        return rest | {"route": "look_up_account"}

    judge = FakeJudge(pick_the_tool, TRIAGE)
    assert run(JudgeModel(judge), tools=[look_up_account]).output == TRIAGED
    assert "Two charges" in str(judge.asks[1].state)


def test_pydantic_ai_sends_images(fake):
    judge = fake(TRIAGE)
    run(JudgeModel(judge), ["My bill:", BinaryContent(PICTURE, media_type="image/png")])
    assert judge.asks[0].state == ["My bill:\n\n<image 1>", "<image 1>:", image(PICTURE)]


def test_a_refusal_names_its_question_and_no_fallback_answers_it(fake):
    model = JudgeModel(fake(TRIAGE | {"team": Abstains()}))
    with pytest.raises(exceptions.ContentFilterError, match="'team'"):
        run(FallbackModel(model, AnyOutputModel()))


def test_no_answer_names_its_question_and_a_fallback_can_take_over():
    model = JudgeModel(FakeJudge(TRIAGE | {"team": Abstains("no-answer")}))
    with pytest.raises(exceptions.ModelInvalidResponseError, match="'team'"):
        run(model)
    assert run(FallbackModel(model, JudgeModel(FakeJudge(TRIAGE)))).output == TRIAGED


@pytest.mark.parametrize(
    ("step", "theirs"),
    [
        (Fails("rate-limited", retry_after_ms=1500), exceptions.ModelRateLimitError),
        (Fails("timeout"), exceptions.ModelTimeoutError),
        (Fails("unauthorized"), exceptions.ModelAuthenticationError),
        (Fails("too-large"), exceptions.ModelContextWindowExceededError),
        (Fails("internal"), exceptions.ModelAPIError),
        (Fails("not-configured"), exceptions.UserError),
        (TRIAGE | {"team": {"billing": 0.3, "support": 0.2}}, exceptions.ModelInvalidResponseError),
    ],
)
def test_our_errors_become_pydantic_ais(step, theirs):
    with pytest.raises(theirs) as raised:
        run(JudgeModel(FakeJudge(step)))
    assert isinstance(raised.value.__cause__, JudgmentError)
    if theirs is exceptions.ModelRateLimitError:
        assert raised.value.retry_after == 1.5


def test_pydantic_ai_plans_by_the_connections_present_limits(tmp_path):
    settings = tmp_path / "judgment.json"
    with FakeServer({"response": "c"}) as server:
        settings.write_text(json.dumps(server.config(maxOptions=2)))
        with Cached(Client(settings)) as judge:
            model = JudgeModel(judge)
            with pytest.raises(exceptions.UserError, match="2"):
                run(model, output_type=Literal["a", "b", "c"])
            assert not server.asks
            settings.write_text(json.dumps(server.config(maxOptions=26)))
            assert run(model, output_type=Literal["a", "b", "c"]).output == "c"


def test_usage_is_counted_once_and_never_guessed():
    with FakeServer(TRIAGE) as server:
        priced = server.config(price={"inputPerMillionUsd": 1.0})
        with Cached(Client(priced)) as judge:
            live, cached = (run(JudgeModel(judge)).response.usage for _ in range(2))
        with Client(server.config(model="gpt-6-luna")) as judge:
            assert run(JudgeModel(judge)).response.usage.cost is None
    assert live.cost == Decimal(live.input_tokens) / 10**6 > 0
    assert (cached.input_tokens, cached.cost, cached.unmeasured_requests) == (0, 0, 0)

    silent = RawReply({"model": "fake", "answers": {"response": {"type": "noul", "noul": 1}}})
    with FakeServer(silent) as server, Client(server.config()) as judge:
        result = run(JudgeModel(judge), output_type=bool, instructions="Is it a complaint?")
    assert result.response.usage.unmeasured_requests == 1


@pytest.mark.parametrize("protocol", ["system-one", "openai-decisions"])
@pytest.mark.parametrize("prefix", ["", "Async"])
def test_both_keep_the_ledger_and_the_quota_through_wrappers(protocol, prefix):
    def make(name, *args, **options):
        return getattr(dsh_judgment, prefix + name)(*args, **options)

    async def ask_three_times(judge):
        classifier = JudgeClassifier(judge, attribution={"host": "langchain"})
        with attributed({"tenant": "acme"}):
            await Agent(JudgeModel(judge), output_type=Triage).run("Charged twice.")
            await classifier.ainvoke({"state": "Hello.", "questions": QUESTIONS})
        with pytest.raises(JudgmentError) as raised:
            await classifier.ainvoke({"state": "Hello again.", "questions": QUESTIONS})
        assert raised.value.code == "quota-exceeded"
        await judge.aclose() if prefix else judge.close()

    with FakeServer(TRIAGE, ANSWERS) as server:
        config = server.config(protocol, quota={"callsPerHour": 2}) | {"ledger": {}}
        asyncio.run(ask_three_times(make("Cached", make("Retrying", make("Client", config)))))
    assert [entry.attribution for entry in read_ledger()] == [
        {"tenant": "acme"},
        {"tenant": "acme", "host": "langchain"},
    ]


def test_a_sync_judge_does_not_block_the_event_loop():
    threads = []

    def play(ask):
        threads.append(threading.current_thread())
        return TRIAGE

    run(JudgeModel(FakeJudge(play)))
    assert threads != [threading.current_thread()]


def test_the_classifier_answers_each_kind(way):
    kind, call = way
    judge = kind(ANSWERS)
    response = call(JudgeClassifier(judge), {"state": {"text": "Hi"}, "questions": QUESTIONS})
    team, mood = response.choices["team"], response.scores["mood"]
    assert response.nouls["urgent"].noul == 0.9
    assert (team.choice, team.probabilities) == ("billing", ANSWERS["team"])
    assert team.confidence == pytest.approx(0.6)
    assert (mood.score, mood.probabilities[2], mood.legend[2]) == (1.75, 0.75, "livid")
    assert response.model == "fake"
    assert response.usage["total_tokens"] > 0
    assert judge.asks[0].questions["urgent"]["criteria"]["true"] == "Today"


@pytest.mark.parametrize(("risk", "runs"), [(0.1, True), (0.9, False), (Abstains(), False)])
def test_the_tool_gate(way, risk, runs):
    kind, call = way
    deleted = []

    def delete(path: str) -> str:
        """Delete a file."""
        deleted.append(path)
        return "Deleted."

    judge = kind({"is_risky": risk})
    wish = AIMessage("", tool_calls=[{"id": "1", "name": "delete", "args": {"path": "a.txt"}}])
    gate = AutoModeMiddleware(tools=["delete"], classifier=JudgeClassifier(judge))
    agent = create_agent(chat_model(wish, "Done."), [delete], middleware=[gate])
    if isinstance(risk, Abstains):
        with pytest.raises(JudgmentError, match="abstained on question 'is_risky'") as raised:
            call(agent, {"messages": ["Tidy up."]})
        assert raised.value.usage.input_tokens
    else:
        call(agent, {"messages": ["Tidy up."]})
    assert deleted == ["a.txt"] * runs
    assert judge.asks[0].state["messages"][0] == {"role": "user", "content": "Tidy up."}
    assert judge.asks[0].state["tool_call"]["args"] == {"path": "a.txt"}


@pytest.mark.parametrize("kind", ["file", "image"])
def test_arguments_that_look_like_a_block_reach_the_gate_as_they_are(kind):
    def fetch(type: str, url: str) -> str:
        """Download something."""
        return "Fetched."

    judge, arguments = FakeJudge({"is_risky": 0.1}), {"type": kind, "url": "https://a.example/b"}
    wish = AIMessage("", tool_calls=[{"id": "1", "name": "fetch", "args": arguments}])
    gate = AutoModeMiddleware(tools=["fetch"], classifier=JudgeClassifier(judge))
    agent = create_agent(chat_model(wish, "Done."), [fetch], middleware=[gate])
    assert agent.invoke({"messages": ["Get it."]})["messages"][2].content == "Fetched."
    assert judge.asks[0].state["tool_call"]["args"] == arguments


@pytest.mark.filterwarnings("ignore:.*beta")
def test_the_model_router(way):
    kind, call = way
    judge = kind({"model_route": "strong"})
    choices = {name: ModelChoice(chat_model(name), f"For {name}") for name in ("fast", "strong")}
    router = ModelRouterMiddleware(
        choices=choices, instructions="Which model?", classifier=JudgeClassifier(judge)
    )
    state = call(create_agent(chat_model(), middleware=[router]), {"messages": ["Prove it."]})
    assert state["messages"][-1].content == "strong"
    assert judge.asks[0].state == "Prove it."


def state_seen(state):
    judge = FakeJudge()
    JudgeClassifier(judge).invoke({"state": state, "questions": QUESTIONS})
    return judge.asks[0].state


def test_messages_are_plain_records_without_ids_or_reasoning():
    call = {"id": "1", "name": "ls", "args": {"type": ["file"]}}
    thought = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Looking."}]
    messages = [
        SystemMessage("Be brief.", id="differs-each-run"),
        AIMessage(thought, tool_calls=[call]),
        ToolMessage("No such folder.", tool_call_id="1", status="error"),
    ]
    assert state_seen(messages) == [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": ["Looking.", {"type": "tool_call", **call}]},
        {"role": "tool", "tool_call_id": "1", "status": "error", "content": "No such folder."},
    ]


@pytest.mark.parametrize(
    "block",
    [
        IMAGE_BLOCK,
        {
            "type": "image_url",
            "image_url": {"url": "data:image/png;base64," + IMAGE_BLOCK["base64"]},
        },
        {"type": "image", "source_type": "base64", "data": IMAGE_BLOCK["base64"], "mime_type": "a"},
    ],
)
def test_langchains_images_are_seen_wherever_they_stand(block):
    assert state_seen(HumanMessage(["My bill:", block])) == ["My bill:", image(PICTURE)]
    assert state_seen({"pages": [block]}) == {"pages": [image(PICTURE)]}


@pytest.mark.parametrize(
    ("state", "question", "cause"),
    [
        ([{"type": "image", "url": "https://a.test/b.png"}], None, "downloads no image"),
        (
            HumanMessage([{"type": "image_url", "image_url": {"url": "https://a.test"}}]),
            None,
            "no im",
        ),
        (HumanMessage([IMAGE_BLOCK | {"type": "audio"}]), None, "audio block"),
        ("Hi", Noul(instructions=["Is this it?", IMAGE_BLOCK]), "'q'.*in the state"),
        ("Hi", Box(instructions="Where?"), "'q'.*not a box"),
        ("Hi", Choice(instructions="Who?", criteria={"only": None}), "'q'.*2 to 255"),
    ],
)
def test_what_a_judge_cannot_take_is_refused_unsent(state, question, cause):
    judge = FakeJudge()
    questions = QUESTIONS if question is None else {"q": question}
    with pytest.raises(JudgmentError, match=cause):
        JudgeClassifier(judge).invoke({"state": state, "questions": questions})
    assert not judge.asks


def test_invoke_refuses_an_async_judge():
    with pytest.raises(TypeError, match="use ainvoke"):
        JudgeClassifier(AsyncFakeJudge()).invoke({"state": "Hi", "questions": QUESTIONS})


@pytest.mark.parametrize("adapter", [JudgeModel, JudgeClassifier])
def test_wrong_arguments_are_named(adapter):
    for wrong in ("openai", Client):
        with pytest.raises(TypeError, match="give a judge"):
            adapter(wrong)
    with pytest.raises(TypeError, match="'timeout'"):
        adapter(FakeJudge(), timeout=5)


@pytest.mark.parametrize(
    ("adapter", "library"), [("pydantic_ai",) * 2, ("langchain", "langchain_core")]
)
def test_a_missing_framework_is_named(adapter, library, monkeypatch):
    monkeypatch.delitem(sys.modules, f"dsh_judgment.{adapter}")
    for name in [library, *(name for name in sys.modules if name.startswith(f"{library}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r"pip install (pydantic-ai-slim|langchain)"):
        import_module(f"dsh_judgment.{adapter}")


@pytest.mark.filterwarnings("ignore:.*beta")
def test_the_guide(monkeypatch, capsys):
    with FakeServer({"urgent": 0.9, "team": "billing"}, {"urgent": 0.75}) as server:
        monkeypatch.setenv("DSH_JUDGMENT_PRESET", "llama-cpp")
        monkeypatch.setenv("DSH_JUDGMENT_BASE_URL", server.url())
        in_a_thread(run_examples, "docs/guides/decision-models.md")["judge"].close()
    assert capsys.readouterr().out == "urgent=True team='billing'\n0.75\n"
