"""The same cases in each framework, with the real library and a scripted model on loopback."""

import asyncio
import json
from contextlib import suppress

import agents
import pytest
from langchain.agents import create_agent
from pydantic import BaseModel
from pydantic_ai.exceptions import ContentFilterError

from dsh_reviewer import ChatScorer, ReviewError, is_feedback, read_history, reviewed_with
from dsh_reviewer.langchain import ReviewMiddleware
from tests.hosts.frameworks import LangChain, OpenAIAgents, PydanticAI, chat_model
from tests.hosts.model import BUSY, DOWN, FINDING, HANG, Call, CutOff, Hosted, lines

pytestmark = pytest.mark.anyio

QUESTION = "How fast is light?"
WEAK, WEAKER, GOOD = "Weak: quick.", "Weak: no idea.", "About 300,000 km a second."

every_mode = pytest.mark.parametrize("mode", ["sync", "async", "stream"])
waiting_modes = pytest.mark.parametrize("mode", ["async", "stream"])


@pytest.fixture(params=[PydanticAI, LangChain, OpenAIAgents])
def framework(request):
    return request.param


async def assert_no_trace(host):
    everything = repr(host.seen) + await host.saved() + "".join(host.streamed)
    assert QUESTION in everything
    for leak in ("Weak", "Automated review", FINDING, '"score"'):
        assert leak not in everything


def outline(request):
    return [(role, "feedback" if is_feedback(text) else text) for role, text in lines(request)]


@every_mode
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_weak_answer_is_replaced_without_a_trace(framework, mode, api, model):
    scripted = model([WEAK, GOOD], [40, 90])
    host = framework(scripted.url, mode=mode, api=api)
    assert await host.ask(QUESTION) == GOOD
    assert host.decisions == ["steer", "pass"]
    assert outline(scripted.asked[1]) == [
        ("user", QUESTION),
        ("assistant", WEAK),
        ("user", "feedback"),
    ]
    assert FINDING in lines(scripted.asked[1])[-1][1]
    assert "".join(host.streamed) == (GOOD if mode == "stream" else "")
    assert GOOD in await host.saved()
    await assert_no_trace(host)
    assert not scripted.graded[0].get("tools")
    passed, steered = read_history()
    assert (passed.score, passed.usage.input_tokens, steered.score) == (90, 10, 40)
    assert passed.message_id == host.message_id != steered.message_id


@every_mode
async def test_the_cap_returns_the_last_answer(framework, mode, model):
    scripted = model([WEAK, WEAKER, "Weak: fast.", "Third try."], [40])
    host = framework(scripted.url, mode=mode, max_challenges=3)
    assert await host.ask(QUESTION) == "Third try."
    assert host.decisions == ["steer", "steer", "steer", "capped"]
    await assert_no_trace(host)


@waiting_modes
async def test_the_best_draft_can_be_kept(framework, mode, model):
    scripted = model([Call("look_up"), "Fair.", WEAK], [70, 20])
    host = framework(scripted.url, mode=mode, max_challenges=1, keep="best")
    assert await host.ask(QUESTION) == "Fair."
    assert "Fair." in await host.saved()
    await assert_no_trace(host)
    if framework is not LangChain:
        assert host.tokens == 3 * 15


@every_mode
@pytest.mark.parametrize(("outage", "error"), [(DOWN, "model-error"), (HANG, "timeout")])
async def test_a_scorers_outage_lets_the_answer_through(framework, mode, outage, error, model):
    scripted = model([GOOD], [outage])
    host = framework(scripted.url, mode=mode, timeout_ms=100 if outage is HANG else None)
    assert await host.ask(QUESTION) == GOOD
    assert [(review.decision, review.error) for review in host.reviews] == [("unscored", error)]
    assert len(scripted.asked) == 1


async def test_an_outage_can_be_made_to_raise(framework, model):
    host = framework(model([GOOD], [DOWN]).url, on_error="raise")
    with pytest.raises(ReviewError):
        await host.ask(QUESTION)


@waiting_modes
@pytest.mark.parametrize("during", ["review", "revision"])
async def test_cancelling_leaves_nothing_behind(framework, mode, during, model):
    if during == "review":
        scripted = model([WEAK, WEAKER, GOOD], [HANG, 40, 90])
    else:
        scripted = model([WEAK, HANG, WEAKER, GOOD], [40, 40, 90])
    host = framework(scripted.url, mode=mode, max_challenges=1)
    task = asyncio.create_task(host.ask(QUESTION))
    assert await asyncio.to_thread(scripted.hanging.wait, 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert host.decisions == ([] if during == "review" else ["steer"])
    assert next(read_history()).error == "cancelled"
    # The next turn has all its challenges, and is shown nothing of the cancelled one.
    assert await host.ask(QUESTION) == GOOD
    assert WEAK not in json.dumps(scripted.asked[-1])
    await assert_no_trace(host)


@every_mode
async def test_each_turn_of_a_conversation_starts_clean(framework, mode, model):
    scripted = model([WEAK, GOOD, WEAKER, "186,000 miles."], [40, 90, 40, 90])
    host = framework(scripted.url, mode=mode, max_challenges=1)
    assert [await host.ask(QUESTION), await host.ask("In miles?")] == [GOOD, "186,000 miles."]
    assert lines(scripted.asked[2]) == [
        ("user", QUESTION),
        ("assistant", GOOD),
        ("user", "In miles?"),
    ]
    assert [(r.turn, r.attempt) for r in host.reviews] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert scripted.shown().count("<prompt>") == 2
    assert "Weak" not in scripted.shown()
    await assert_no_trace(host)
    if framework is not OpenAIAgents:
        assert {review.session_id for review in host.reviews} == {"c"}


@every_mode
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_revision_may_call_tools(framework, mode, api, model):
    call = Call("look_up")
    scripted = model([call, WEAK, call, WEAKER, call, GOOD], [40])
    host = framework(scripted.url, mode=mode, api=api, max_challenges=2)
    assert await host.ask(QUESTION) == GOOD
    assert host.decisions == ["steer", "steer", "capped"]
    used = [("call", ""), ("tool", "299792 km/s")]
    assert outline(scripted.asked[-1]) == [
        ("user", QUESTION),
        *(*used, ("assistant", WEAK), ("user", "feedback")),
        *(*used, ("assistant", WEAKER), ("user", "feedback")),
        *used,
    ]
    assert scripted.shown().count("look_up(") == scripted.shown().count("299792 km/s") == 3
    assert "call-7" in await host.saved()
    await assert_no_trace(host)


MAIL = {"type": "mcp_call", "server_label": "mail", "name": "send", "arguments": "{}"}
LISTING = {"type": "mcp_list_tools", "server_label": "mail", "tools": []}
SEARCH = {"type": "web_search_call", "action": {"type": "search", "query": "light in a vacuum"}}


@waiting_modes
async def test_a_providers_tool_that_acts_is_neither_repeated_nor_lost(framework, mode, model):
    scripted = model([WEAK, Hosted(MAIL | {"output": "receipt-7"}, "Sent.")], [70, 40])
    host = framework(scripted.url, mode=mode, api="responses", keep="best")
    assert await host.ask(QUESTION) == "Sent."
    assert [(r.decision, r.attempt) for r in host.reviews] == [("steer", 1), ("capped", 2)]
    assert "receipt-7" in scripted.shown()
    assert "receipt-7" in await host.saved()


@waiting_modes
@pytest.mark.parametrize("item", [LISTING, SEARCH])
async def test_an_answer_after_a_providers_look_up_is_sent_back(framework, mode, item, model):
    scripted = model([Hosted(item, WEAK), GOOD], [40, 90])
    assert await framework(scripted.url, mode=mode, api="responses").ask(QUESTION) == GOOD
    assert ("light in a vacuum" in scripted.shown(0)) == (item is SEARCH)


class Speed(BaseModel):
    text: str


@waiting_modes
async def test_structured_output_is_reviewed(framework, mode, model):
    def answer(text):
        def step(request):
            names = [tool["function"]["name"] for tool in request["tools"]]
            output_tool = next((name for name in names if name != "look_up"), None)
            return Call(output_tool, {"text": text}) if output_tool else json.dumps({"text": text})

        return step

    scripted = model([answer(WEAK), answer(GOOD)], [40, 90])
    host = framework(scripted.url, mode=mode, output=Speed)
    assert await host.ask(QUESTION) == Speed(text=GOOD)
    assert WEAK in scripted.shown(0)
    for number, prompt in enumerate(["In miles?", "In water?", "In glass?"], 2):
        await host.ask(prompt)
        assert scripted.shown().count("<prompt>") == number
    await assert_no_trace(host)


@pytest.mark.parametrize(
    ("framework", "output_tool"), [(PydanticAI, "final_result"), (LangChain, "Speed")]
)
async def test_structured_output_beside_a_tool_call_is_scored(framework, output_tool, model):
    scripted = model([[Call("look_up"), Call(output_tool, {"text": WEAK})]], [40])
    host = framework(scripted.url, output=Speed)
    assert await host.ask(QUESTION) == Speed(text=WEAK)
    assert host.decisions == ["capped"]
    assert WEAK in scripted.shown()
    assert "299792" in await host.saved()


async def test_concurrent_runs_of_one_agent_keep_their_own_drafts(framework, model):
    def answer(request):
        said = lines(request)
        if said[-1][0] == "tool":
            return f"Mended {said[1][1]}"
        return Call("look_up") if len(said) > 1 else f"draft for {said[0][1]}"

    scripted = model([answer], [lambda request: 90 if "Mended" in json.dumps(request) else 40])
    host = framework(scripted.url, max_challenges=1)
    answers = await asyncio.gather(*(host.ask(name, name) for name in "abcd"))
    assert answers == [f"Mended draft for {name}" for name in "abcd"]


async def test_scoring_alone_keeps_the_stream_live(framework, model):
    host = framework(model([GOOD], [40]).url, mode="stream", max_challenges=0)
    assert await host.ask(QUESTION) == GOOD
    assert len([piece for piece in host.streamed if piece]) > 1
    assert "".join(host.streamed) == GOOD
    assert [(review.decision, review.score) for review in host.reviews] == [("capped", 40)]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("chosen_in", ["code", "settings"])
async def test_another_model_can_score(framework, mode, chosen_in, model, home):
    scripted, other = model([Call("look_up"), WEAK, GOOD]), model([], [40, 90])
    scorer = ChatScorer(base_url=other.url, model="other") if chosen_in == "code" else None
    if scorer is None:
        settings = {"reviewProvider": "p", "reviewModel": "other"}
        settings["providers"] = {"p": {"baseUrl": other.url}}
        (home / "answer-reviewer.json").write_text(json.dumps(settings))
    assert await framework(scripted.url, mode=mode, scorer=scorer).ask(QUESTION) == GOOD
    assert (len(scripted.graded), len(other.graded)) == (0, 2)
    assert "299792" not in other.shown()


@waiting_modes
@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
async def test_the_runs_usage_counts_drafts_and_not_the_scorer(framework, mode, model):
    host = framework(model([WEAK, WEAKER, GOOD], [40, 40, 90]).url, mode=mode)
    await host.ask(QUESTION)
    assert host.tokens == 3 * 15


@waiting_modes
@pytest.mark.parametrize("ending", ["length", "content_filter"])
async def test_an_answer_that_was_stopped_is_not_sent_back(framework, mode, ending, model):
    host = framework(model([CutOff("About 3", ending)]).url, mode=mode)
    assert await host.ask(QUESTION) == "About 3"
    assert host.decisions == ["skipped"]


async def test_a_score_that_was_filtered_is_not_used(framework, model):
    score = CutOff('{"reason": "Weak.", "score": 10}', "content_filter")
    host = framework(model([GOOD], [score]).url)
    assert await host.ask(QUESTION) == GOOD
    assert [review.error for review in host.reviews] == ["abstained"]


@every_mode
@pytest.mark.parametrize("between", [[], [Call("look_up")]])
async def test_a_revision_that_is_rate_limited_leaves_the_draft(framework, mode, between, model):
    host = framework(model([GOOD, *between, BUSY], [79]).url, mode=mode)
    assert await host.ask(QUESTION) == GOOD
    assert (host.reviews[-1].error, "429" in host.reviews[-1].reason) == ("revision-failed", True)
    assert GOOD in await host.saved()


async def test_a_callback_that_fails_costs_no_answer(model, caplog):
    host = LangChain(model([GOOD]).url)
    middleware = [ReviewMiddleware(on_review=lambda _: 1 / 0)]
    host.agent = create_agent(chat_model(model([GOOD]).url), middleware=middleware)
    assert await host.ask(QUESTION) == GOOD
    assert "on_review failed" in caplog.text


@pytest.mark.parametrize("on_review", [[], asyncio.Queue().put])
def test_a_callback_that_would_never_run_is_refused_at_once(on_review):
    with pytest.raises(TypeError, match="on_review must be a plain function"):
        ReviewMiddleware(on_review=on_review)


def has_a_number(turn):
    return None if any(map(str.isdigit, turn.reply)) else FINDING


@every_mode
async def test_checks_alone_call_no_scorer(framework, mode, model):
    scripted = model([WEAK, Call("look_up"), GOOD])
    host = framework(scripted.url, mode=mode, checks=[has_a_number])
    assert await host.ask(QUESTION) == GOOD
    assert [(r.decision, r.check) for r in host.reviews] == [
        ("steer", "has_a_number"),
        ("pass", None),
    ]
    assert not scripted.graded
    await assert_no_trace(host)


@waiting_modes
async def test_an_empty_reply_after_a_tool_call_is_checked(framework, mode, model):
    scripted = model([Call("look_up"), "", GOOD])
    host = framework(scripted.url, mode=mode, checks=[has_a_number])
    assert (await host.ask(QUESTION), host.decisions) == (GOOD, ["steer", "pass"])
    assert outline(scripted.asked[-1])[-2:] == [("assistant", "[no reply]"), ("user", "feedback")]


@waiting_modes
async def test_an_empty_reply_that_was_filtered_is_not_sent_back(framework, mode, model):
    scripted = model([Call("look_up"), CutOff("", "content_filter")])
    host = framework(scripted.url, mode=mode, checks=[has_a_number])
    with suppress(agents.AgentsException, ContentFilterError):
        await host.ask(QUESTION)
    assert len(scripted.asked) == 2
    assert "steer" not in host.decisions


async def test_a_run_has_its_own_threshold_and_rubric_after_the_checks(framework, model):
    scripted = model([GOOD], [85])
    host = framework(scripted.url, checks=[has_a_number], self_review=True, max_challenges=0)
    with reviewed_with(threshold=90, rubric="Cites a source."):
        await host.ask(QUESTION)
    await host.ask(QUESTION)
    assert host.decisions == ["capped", "pass"]
    assert ["Cites a source." in scripted.shown(n) for n in (0, 1)] == [True, False]
