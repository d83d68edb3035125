"""Every judge that ships keeps the contract."""

import asyncio
import re

import pytest

import dsh_judgment
from dsh_judgment import testing
from dsh_judgment.testing import FakeServer, acheck_judge, check_judge
from tests.judgment.backends.test_host_model import chat_settings, schema_follower


class Kit:
    """Builds the sync or the async twin of each judge, and runs the matching suite."""

    def __init__(self, mode):
        self.prefix = "Async" if mode == "async" else ""

    def __getattr__(self, name):
        name = self.prefix + name
        return getattr(testing, name, None) or getattr(dsh_judgment, name)

    def check(self, judge, **route):
        async def acheck():
            async with judge:
                await acheck_judge(judge, **route)

        if self.prefix:
            return asyncio.run(acheck())
        with judge:
            return check_judge(judge, **route)


@pytest.fixture
def kit(mode):
    return Kit(mode)


@pytest.fixture
def server():
    with FakeServer() as server:
        yield server


@pytest.mark.parametrize("transport", ["default", "fast"])
@pytest.mark.parametrize("protocol", ["system-one", "openai-decisions"])
def test_clients(kit, server, protocol, transport):
    if transport == "fast":
        pytest.importorskip("pycurl")
    kit.check(kit.Client(server.config(protocol, transport=transport)))
    assert 10 <= len(server.asks) <= 16


@pytest.mark.parametrize("probabilities", ["json", "logprobs"])
def test_clients_on_host_model(kit, serve, probabilities):
    kit.check(kit.Client(chat_settings(serve(schema_follower).url, probabilities=probabilities)))


@pytest.mark.model
@pytest.mark.timeout(900)
def test_clients_on_the_local_model(kit):
    kit.check(kit.Client.preset("local"))


def test_host_model_judges(kit):
    def fill_in_the_form(messages):
        form = messages[-1]["content"].rpartition("Reply as ")[2]
        return re.sub(r'(?<="A": )P', "1", form).replace("P", "0")

    async def afill_in_the_form(messages):
        await asyncio.sleep(0)
        return fill_in_the_form(messages)

    kit.check(kit.HostModelJudge(afill_in_the_form if kit.prefix else fill_in_the_form))


@pytest.mark.parametrize("route", [{}, {"purpose": "triage"}, {"connection": "fake"}])
def test_fakes(kit, route):
    judge = kit.FakeJudge(purposes=["triage"])
    kit.check(judge, **route)
    assert {ask.purpose for ask in judge.asks} == {route.get("purpose")}


def test_recorders_and_replayers(kit, server, tmp_path):
    kit.check(kit.Recorder(kit.Client(server.config()), tmp_path / "suite.jsonl"))
    server.close()
    kit.check(kit.Replayer(kit.Client(server.config()), tmp_path / "suite.jsonl"))


@pytest.mark.parametrize(
    "wrappers", ["Retrying", "Cached", "Coalescing", "Retrying Coalescing Cached"]
)
def test_wrappers(kit, server, wrappers):
    judge = kit.Client(server.config())
    for name in wrappers.split():
        judge = getattr(kit, name)(judge)
    kit.check(judge)
