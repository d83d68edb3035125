"""The `llama-cpp` preset against llama.cpp's own /v1/systemone."""

import asyncio
import enum

import pytest

from dsh_judgment import AsyncClient, Client, JudgmentError, choice, noul, score
from tests.llama import llama_chat_url, llama_system_one_url  # noqa: F401

pytestmark = [pytest.mark.llama, pytest.mark.timeout(600)]


class Team(enum.Enum):
    BILLING = "billing"
    SHIPPING = "shipping"
    TECHNICAL = "technical"


TICKET = "My parcel has not moved for nine days, and I need it by Friday."
TEAM = choice("Who handles this?", Team)
URGENT = noul("It is urgent")
MOOD = score("How does the writer feel?", ["calm", "annoyed", "furious"])
QUESTIONS = {"team": TEAM, "urgent": URGENT, "mood": MOOD}


@pytest.fixture
def url(request):
    return request.getfixturevalue("llama_system_one_url")


@pytest.fixture(params=["sync", "async"])
def ask(request, url):
    def ask_sync(state, questions):
        with Client.preset("llama-cpp", base_url=url) as judge:
            return judge.ask(state, questions)

    async def ask_async(state, questions):
        async with AsyncClient.preset("llama-cpp", base_url=url) as judge:
            return await judge.ask(state, questions)

    return ask_sync if request.param == "sync" else lambda *args: asyncio.run(ask_async(*args))


def test_every_primitive_passes_the_validator(ask):
    result = ask(TICKET, QUESTIONS)
    team, mood = result.answer(TEAM), result.answer(MOOD)
    assert set(team.probabilities) == set(Team)
    assert team.option_id is max(Team, key=team.probabilities.get)
    assert 0 <= team.confidence <= 1
    assert 0 < result.answer(URGENT).probability < 1
    assert mood.value == pytest.approx(sum(i * p for i, p in enumerate(mood.probabilities)))
    assert result.model.endswith(".gguf")
    assert result.usage.input_tokens > 0


def test_structured_content_reaches_the_model(ask):
    question = {
        "kind": "choice",
        "prompt": {"task": "route the ticket"},
        "options": {"billing": {"covers": ["refunds"]}, "shipping": None},
    }
    short = ask({"body": "Hello"}, {"team": question})
    long = ask({"body": TICKET, "tags": ["物流", "late"]}, {"team": question})
    assert long.usage.input_tokens > short.usage.input_tokens
    assert long.answer(question).probabilities != short.answer(question).probabilities


def test_a_state_past_the_context_is_too_large(ask):
    with pytest.raises(JudgmentError) as caught:
        ask("word " * 20_000, {"urgent": URGENT})
    assert (caught.value.code, caught.value.retryable) == ("too-large", False)


def test_health(url):
    with Client.preset("llama-cpp", base_url=url) as judge:
        assert judge.health().ok


def test_a_chat_model_is_refused_for_good(request):
    url = request.getfixturevalue("llama_chat_url") + "/systemone"
    with Client.preset("llama-cpp", base_url=url) as judge, pytest.raises(JudgmentError) as caught:
        judge.ask(TICKET, QUESTIONS)
    assert not caught.value.retryable
    assert "501" in str(caught.value)
