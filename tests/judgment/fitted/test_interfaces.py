"""A fitted judge is a judge like any other."""

import asyncio
import csv
import json
import pickle
import shutil
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Literal

import httpx
import mcp
import pytest

from dsh_judgment import (
    Ask,
    AsyncClient,
    AsyncCoalescing,
    Cached,
    Client,
    Escalating,
    Form,
    JudgmentError,
    Retrying,
    Thresholds,
    aask_many,
    ask_many,
    image,
    noul,
)
from dsh_judgment._tools.console.app import console_app
from dsh_judgment._tools.mcp.server import build_server
from dsh_judgment.testing import FakeJudge
from dsh_reviewer import JudgeScorer, Reviewer
from dsh_support.loopback import Server, Token
from tests.judgment.pictures import png
from tests.reviewer.scripted import turn

from .tiny import FURIOUS_ABOUT_BILLING, QUESTIONS, STRANGE, TEAM, tickets, write_csv

Mood = IntEnum("Mood", ["CALM", "ANNOYED", "FURIOUS"])


@dataclass
class Triage:
    team: Annotated[Literal["billing", "shipping", "legal"] | None, Ask("Who handles this?")]
    angry: Annotated[bool | None, Ask("They are angry")]
    mood: Annotated[Mood | None, Ask("Mood?")]


def test_a_form_takes_the_saved_thresholds(judge, saved):
    form = Form(Triage, thresholds=Thresholds.load(saved))
    assert form.ask(judge, FURIOUS_ABOUT_BILLING) == Triage("billing", True, Mood.FURIOUS)
    assert form.ask(judge, STRANGE) == Triage(None, None, None)


def test_a_forms_own_members_serve_as_labels(learn):
    rows = tickets(20)
    members = [row | {"mood": list(Mood)[row["mood"]]} for row in rows]
    assert learn(members, questions=Form(Triage).questions).model == learn(rows).model


def test_escalating_pays_only_for_what_it_cannot_judge(judge, saved):
    paid = FakeJudge({"team": "legal", "angry": 0.5, "mood": 0, "new": 0.5})
    escalating = Escalating(judge, paid, at_least=0.5, thresholds=Thresholds.load(saved))
    asks = [
        (FURIOUS_ABOUT_BILLING, QUESTIONS),
        (STRANGE, QUESTIONS),
        ([FURIOUS_ABOUT_BILLING, image(png())], QUESTIONS),
        (FURIOUS_ABOUT_BILLING, {**QUESTIONS, "new": noul("It rains")}),
    ]
    assert [escalating.ask(*ask).model == "fake" for ask in asks] == [False, True, True, True]


def test_an_open_client_its_cache_and_its_thresholds_notice_a_new_fit(learn, saved):
    shutil.copytree(saved, "model")
    form = Form(Triage, thresholds=Thresholds.load("model"))
    with Cached(Retrying(Client.preset("fitted", model="model")), folder="cache") as judge:
        first, again = (judge.ask(FURIOUS_ABOUT_BILLING, QUESTIONS) for _ in range(2))
        renamed = learn(tickets(20)).model
        after = judge.ask(FURIOUS_ABOUT_BILLING, QUESTIONS)
        assert (again.source, after.source) == ("cache", "live")
        assert first.model != after.model == renamed
        # Twenty rows assure nothing, whereas the earlier thresholds decide every field.
        assert form.read(after) == Triage(None, None, None)
        assert pickle.loads(pickle.dumps(form)).read(after) == Triage(None, None, None)
        assert form.read(first) == Triage("billing", True, Mood.FURIOUS)


def test_escalating_switches_thresholds_with_the_model(learn, saved):
    shutil.copytree(saved, "model")
    paid = FakeJudge({"team": "legal", "angry": 0.5, "mood": 0})
    fitted = Client.preset("fitted", model="model")
    with Escalating(fitted, paid, thresholds=Thresholds.load("model")) as both:
        learn(tickets(20))
        assert both.ask(FURIOUS_ABOUT_BILLING, QUESTIONS).model == "fake"
        name = learn(tickets(130), precision=0.8).model
        assert both.ask(FURIOUS_ABOUT_BILLING, QUESTIONS).model == name


def test_a_new_fit_that_only_wants_more_precision_is_taken_up(learn, saved):
    shutil.copytree(saved, "model")
    form = Form(Triage, thresholds=Thresholds.load("model"))
    with Client.preset("fitted", model="model") as judge:
        assert form.ask(judge, FURIOUS_ABOUT_BILLING).team == "billing"
        learn(tickets(120), precision=0.99)
        assert form.ask(judge, FURIOUS_ABOUT_BILLING).team is None


def test_a_threshold_follows_its_question_when_a_new_fit_swaps_the_names(learn, saved):
    shutil.copytree(saved, "model")
    form = Form(Triage, thresholds=Thresholds.load("model"))
    rows = tickets(120)
    # Twenty labels assure nothing of the question that was `angry`, and is now `calm`.
    swapped = [row | {"angry": not row["angry"], "calm": ""} for row in rows]
    swapped[:20] = [row | {"calm": not row["angry"]} for row in swapped[:20]]
    questions = {"angry": noul("They are calm"), "calm": QUESTIONS["angry"]}
    learn(swapped, questions=QUESTIONS | questions, precision=0.8)
    with Client.preset("fitted", model="model") as judge:
        assert form.ask(judge, FURIOUS_ABOUT_BILLING) == Triage("billing", None, Mood.FURIOUS)


def test_thresholds_do_not_follow_a_judge_in_another_folder(learn, judge):
    learn(tickets(20))
    with pytest.raises(JudgmentError, match="thresholds are for the model"):
        Form(Triage, thresholds=Thresholds.load("model")).ask(judge, FURIOUS_ABOUT_BILLING)


@pytest.mark.anyio
async def test_many_states_get_the_answers_of_one(judge, saved):
    states = [row["body"] for row in tickets(20, seed=3)]
    expected = [judge.ask(state, QUESTIONS).answers for state in states]
    assert [result.answers for result in ask_many(judge, states, QUESTIONS)] == expected
    async with AsyncCoalescing(AsyncClient.preset("fitted", model=saved)) as merging:
        assert [each.answers async for each in aask_many(merging, states, QUESTIONS)] == expected


@pytest.mark.anyio
async def test_a_refused_or_cancelled_ask_does_not_affect_those_beside_it(judge, saved):
    states = [row["body"] for row in tickets(40, seed=3)]
    async with AsyncClient.preset("fitted", model=saved) as client:
        await client.ask("hello", QUESTIONS)
        odd = [{"a": "b", "c": "d"}, "order. " * 400, "hello"]
        tasks = [asyncio.ensure_future(client.ask(state, QUESTIONS)) for state in odd + states]
        await asyncio.sleep(0)
        tasks[2].cancel()
        refused, long, cancelled, *rest = await asyncio.gather(*tasks, return_exceptions=True)
    assert (refused.code, type(cancelled)) == ("invalid-request", asyncio.CancelledError)
    expected = [judge.ask(state, QUESTIONS).answers for state in [odd[1], *states]]
    assert [each.answers for each in [long, *rest]] == expected


def test_ask_batch_and_calibrate(run, saved):
    preset = ["--preset", "fitted", "--model", saved]
    assert "billing" in run("ask", FURIOUS_ABOUT_BILLING, *preset).stdout
    rows = [write_csv(tickets(10)), "--column", "body", *preset]
    measured = json.loads(run("calibrate", *rows, "--label", "team", "--json").stdout)
    assert measured["results"][0]["accuracy"]["hits"] == 10
    assert "Cost: about $0.000000" in run("batch", *rows, "--dry-run").stdout
    assert run("batch", *rows, "--output", "out.csv").exit_code == 0
    judged = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["answers.team.optionId"] for row in judged] == [row["team"] for row in tickets(10)]


@pytest.mark.anyio
async def test_the_mcp_tools(saved):
    async with (
        AsyncClient.preset("fitted", model=saved) as judge,
        mcp.Client(build_server(judge, None, None)) as client,
    ):
        text = {"text": FURIOUS_ABOUT_BILLING}
        options = {"question": TEAM["prompt"], "candidates": sorted(TEAM["options"])}
        compared = await client.call_tool("compare", text | options)
        checked = await client.call_tool("check", text | {"claim": "They are angry"})
        refused = await client.call_tool("check", text | {"claim": "It rains"})
    assert compared.structured_content["best"] == "billing"
    assert checked.structured_content["probability"] > 0.9
    assert refused.is_error
    assert "Who handles this?" in refused.content[0].text


def test_the_console_adds_and_checks_it(saved, home):
    token = Token()
    with (
        Server(console_app(home / "judgment.toml", home, token)) as server,
        httpx.Client(base_url=server.url, trust_env=False) as http,
    ):
        http.headers["authorization"] = f"Bearer {token.value}"
        checks = []
        for name, folder in (("mine", saved), ("lost", saved / "lost")):
            revision = http.get("/api/settings").json()["revision"]
            form = {"name": name, "new": True, "preset": "fitted", "model": str(folder)}
            http.put("/api/connections", json=form | {"revision": revision}).raise_for_status()
            checks.append(http.post("/api/check", json={"name": name}).json())
        shown = http.get("/api/settings").json()["connections"][0]
    assert (checks[0]["ok"], checks[0]["model"]) == (True, Thresholds.load(saved).model)
    assert "cannot be loaded" in checks[1]["error"]
    assert shown["form"]["model"] == str(saved)


def test_the_reviewers_scorer(learn):
    rows = [
        {"all_user_prompts": ["hello"], "reply": row["body"], "polite": not row["angry"]}
        for row in tickets(40)
    ]
    learn(rows, questions={"polite": noul("The reply is polite.")}, columns=())
    with Client.preset("fitted", model="model") as judge:
        reviewer = Reviewer(JudgeScorer(judge, "The reply is polite.", also_ask=[]))
        for row in rows[:8]:
            review = reviewer.review(turn(row["reply"], prompts=["hello"], session_id=row["reply"]))
            assert review.decision == ("pass" if row["polite"] else "steer")
