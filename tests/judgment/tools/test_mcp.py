"""The official MCP client against the real command, and against the same server in process."""

import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from dsh_judgment import AsyncClient
from dsh_judgment._cli import main
from dsh_judgment._tools.mcp.server import build_server
from tests.judgment.samples import KEY, TICKET, settings
from tests.manual import blocks

pytestmark = pytest.mark.anyio

CALLS = {
    "check": {"text": TICKET, "claim": "A printer is broken."},
    "compare": {"text": TICKET, "question": "Who mends it?", "candidates": ["facilities", "it"]},
    "judge": {"text": TICKET, "question": "How cross?", "levels": ["calm", "vexed", "livid"]},
}
ANSWERS = {
    "check": {"type": "noul", "noul": 0.25},
    "compare": {"type": "choice", "choice": "it", "probabilities": {"it": 0.8, "facilities": 0.2}},
    "judge": {"type": "score", "score": 1.1, "probabilities": {"0": 0.2, "1": 0.5, "2": 0.3}},
}


def answer(exchange):
    answers = {name: ANSWERS[name] for name in exchange.json["questions"]}
    exchange.reply({"model": "jev-1.13.0", "answers": answers})


def main_connection(url):
    return f'[connections.main]\nprotocol="system-one"\nbaseUrl="{url}"\nmodel="jev-1.13.0"\n'


@asynccontextmanager
async def tools(config, purpose=None, connection=None):
    async with (
        AsyncClient(config) as judge,
        Client(build_server(judge, purpose, connection)) as client,
    ):
        yield client


async def test_the_official_client_lists_and_calls_the_three_tools(serve, home, ledger_rows):
    vendor = serve(answer)
    (home / "judgment.toml").write_text(main_connection(vendor.url))
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "dsh_judgment", "mcp"], env={"DSH_HOME": str(home)}
    )
    async with Client(command) as client:
        listed = (await client.list_tools()).tools
        results = {name: await client.call_tool(name, given) for name, given in CALLS.items()}
        assert client.instructions.startswith("# Asking the judge")

    assert {tool.name: set(tool.input_schema["properties"]) for tool in listed} == {
        name: set(given) for name, given in CALLS.items()
    }
    answered = {"abstained": False, "reason": None, "model": "jev-1.13.0"}
    assert {name: result.structured_content for name, result in results.items()} == {
        "check": {**answered, "probability": 0.25},
        "compare": {**answered, "best": "it", "probabilities": {"facilities": 0.2, "it": 0.8}},
        "judge": {
            **answered,
            "likeliest": "vexed",
            "value": 1.1,
            "probabilities": {"calm": 0.2, "vexed": 0.5, "livid": 0.3},
        },
    }
    assert json.loads(results["check"].content[0].text) == results["check"].structured_content
    assert [row["attribution"]["tool"] for row in ledger_rows()[::2]] == list(CALLS)
    assert [row["outcome"] for row in ledger_rows()[1::2]] == ["ok"] * 3


@pytest.mark.parametrize("tool", CALLS)
async def test_an_abstention_is_reported_as_one(serve, tool):
    refusal = {"model": "jev-1.13.0", "answers": [{"type": "refusal", "name": tool}]}
    vendor = serve(lambda exchange: exchange.reply(refusal))
    async with tools(settings(vendor.url, protocol="openai-decisions")) as client:
        result = await client.call_tool(tool, CALLS[tool])
    assert not result.is_error
    given = {key: value for key, value in result.structured_content.items() if value is not None}
    assert given == {"abstained": True, "reason": "refusal", "model": "jev-1.13.0"}


async def test_a_tool_takes_its_own_purpose_then_the_shared_one(serve, home, ledger_rows):
    file = home / "judgment.toml"
    file.write_text(main_connection(serve(answer).url))
    async with tools(None) as client:
        await client.call_tool("check", CALLS["check"])
        own = '[purposes."mcp.judge"]\nconnection = "main"\n'
        file.write_text(file.read_text() + blocks("docs/guides/mcp.md", "toml")[0] + own)
        await client.call_tool("check", CALLS["check"])
        await client.call_tool("judge", CALLS["judge"])
    async with tools(None, purpose="mcp") as client:
        await client.call_tool("judge", CALLS["judge"])
    assert [row["purpose"] for row in ledger_rows()[::2]] == [None, "mcp", "mcp.judge", "mcp"]


async def test_a_quota_stops_a_model_that_keeps_calling(serve):
    vendor = serve(answer)
    purposes = {"mcp": {"connection": "main", "quota": {"callsPerHour": 1}}}
    async with tools({**settings(vendor.url), "purposes": purposes}) as client:
        first = await client.call_tool("check", CALLS["check"])
        second = await client.call_tool("judge", CALLS["judge"])
    assert (first.is_error, second.is_error, len(vendor.requests)) == (False, True, 1)
    assert "quota-exceeded" in second.content[0].text


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (503, {"error": "busy"}, ["unavailable", "may help"]),
        (401, {"error": f"bad key {KEY}"}, ["unauthorized", "will not help"]),
        (
            200,
            {"model": "jev-1.13.0", "answers": {"check": {"type": "noul", "noul": 7}}},
            ["invalid-response"],
        ),
    ],
)
async def test_a_failure_is_an_error_and_never_an_answer(serve, monkeypatch, status, body, words):
    monkeypatch.setenv("MY_API_KEY", KEY)
    vendor = serve(lambda exchange: exchange.reply(body, status))
    async with tools(settings(vendor.url, credentialRef="MY_API_KEY")) as client:
        result = await client.call_tool("check", CALLS["check"])
    assert (result.is_error, result.structured_content, len(vendor.requests)) == (True, None, 1)
    assert all(word in result.content[0].text for word in words)
    assert KEY not in result.content[0].text


@pytest.mark.parametrize(
    ("tool", "change", "cause"),
    [
        ("check", {"text": " \n"}, "empty"),
        ("check", {"claim": ""}, "empty"),
        ("compare", {"candidates": ["only"]}, "at least 2"),
        ("compare", {"candidates": ["a", "a"]}, "twice"),
        ("judge", {"levels": list("abcdefghijk")}, "at most 10"),
        ("judge", {"levels": ["low", "low"]}, "twice"),
    ],
)
async def test_bad_arguments_are_named_and_cost_nothing(serve, tool, change, cause):
    vendor = serve(answer)
    async with tools(settings(vendor.url)) as client:
        result = await client.call_tool(tool, {**CALLS[tool], **change})
    assert (result.is_error, vendor.requests) == (True, [])
    assert cause in result.content[0].text
    assert next(iter(change)) in result.content[0].text


async def test_text_that_looks_like_json_stays_text(serve):
    vendor = serve(answer)
    async with tools(settings(vendor.url)) as client:
        await client.call_tool("check", {"text": '{"a": 1}', "claim": "null"})
    assert json.loads(vendor.requests[0][2])["state"] == '{"a": 1}'


async def test_a_cancelled_call_is_settled(serve, ledger_rows):
    vendor = serve(lambda exchange: exchange.pause(60))
    async with tools(settings(vendor.url)) as client, anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "check", CALLS["check"])
        while not vendor.requests:  # noqa: ASYNC110 - another thread fills it
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    assert ledger_rows()[-1]["outcome"] == "cancelled"


async def test_without_a_judge_the_error_lists_the_ways_to_start():
    async with tools(None) as client:
        result = await client.call_tool("check", CALLS["check"])
    assert result.is_error
    assert "--preset local" in result.content[0].text


def test_a_mistyped_purpose_stops_the_server_at_once(home):
    purpose = '[purposes.agents]\nconnection = "main"'
    (home / "judgment.toml").write_text(main_connection("https://judge.test") + purpose)
    result = CliRunner().invoke(main, ["mcp", "--purpose", "agent"])
    assert result.exit_code == 1
    assert "did you mean 'agents'?" in result.stderr


def test_the_skill_prints_without_the_extra_and_the_server_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "dsh_judgment._tools.mcp.server")
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    skill = CliRunner().invoke(main, ["mcp", "--skill"]).stdout
    assert skill.startswith("---\nname: judgment\ndescription: ")
    assert all(f"`{tool}`" in skill for tool in CALLS)
    assert "pip install 'mcp>=" in CliRunner().invoke(main, ["mcp"]).stderr


async def test_the_manual(serve, home, monkeypatch):
    (home / "judgment.toml").write_text(main_connection(serve(answer).url))
    entry = json.loads(blocks("docs/guides/mcp.md", "json")[0])["mcpServers"]["judgment"]
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    async with Client(StdioServerParameters(**entry, env={"DSH_HOME": str(home)})) as client:
        checked = await client.call_tool("check", CALLS["check"])
    assert checked.structured_content["probability"] == 0.25
