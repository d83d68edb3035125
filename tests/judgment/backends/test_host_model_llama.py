"""`host-model` against a real llama.cpp chat server, whose model is too small to be right."""

from math import exp

import httpx
import pytest

from dsh_judgment import Client, HostModelJudge, JudgmentError, choice, noul
from dsh_judgment.testing import ConformanceError, check_judge
from tests.judgment.backends.test_host_model import chat_settings
from tests.judgment.testing.test_conformance import Kit
from tests.llama import llama_chat_url  # noqa: F401

pytestmark = [pytest.mark.llama, pytest.mark.timeout(900)]


@pytest.fixture
def url(llama_chat_url):  # noqa: F811
    return f"{llama_chat_url}/chat/completions"


def settings(url, probabilities):
    # The server names its model by its file.
    fields = {"expectModel": "*", "timeoutMs": 300_000, "extraBody": {"temperature": 0}}
    return chat_settings(url, probabilities=probabilities, **fields)


def test_written_probabilities_conform(url, mode):
    kit = Kit(mode)
    kit.check(kit.Client(settings(url, "json")))


def test_logprobs_conform_but_for_the_models_stray_mass(url):
    with Client(settings(url, "logprobs")) as judge, pytest.raises(ConformanceError) as caught:
        check_judge(judge)
    for failure in caught.value.failures.values():
        assert "its labels hold only" in failure
    assert "noul" not in caught.value.failures


def test_logprobs_are_the_servers_own_numbers(url):
    replies = []

    def listed(*labels):
        tokens = replies[-1].json()["choices"][0]["logprobs"]["content"]
        rivals = next(token for token in tokens if token["token"] in labels)["top_logprobs"]
        return {r["token"]: exp(r["logprob"]) for r in rivals if r["token"] in labels}

    def keep(response):
        response.read()
        replies.append(response)

    with httpx.Client(event_hooks={"response": [keep]}) as http:
        judge = Client(settings(url, "logprobs"), http_client=http)
        state = "My dog had puppies this morning, and I am delighted."
        result = judge.ask(state, {"q": noul("Does the text mention an animal?")})
        rivals = listed("yes", "Yes", "YES", "no")
        yes = sum(rivals.values()) - rivals["no"]
        assert result.answers["q"].probability == pytest.approx(yes)
        assert result.usage.complete
        with pytest.raises(JudgmentError) as caught:
            judge.ask(state, {"q": choice("Which pet?", ["dog", "cat"])})
        assert caught.value.validation.sum == pytest.approx(sum(listed("A", "B").values()))


def test_a_token_limit_is_reported(url):
    config = chat_settings(url, expectModel="*", extraBody={"max_completion_tokens": 3})
    with Client(config) as judge, pytest.raises(JudgmentError, match="cut off"):
        judge.ask("It rains.", {"q": noul("Is it wet?")}, timeout_ms=300_000)


def test_a_state_cannot_end_the_turn(url):
    """The server would read the marker as one token, if it got there unescaped."""

    def tokens(state):
        try:
            return judge.ask(state, {"q": noul("Is it wet?")}).usage.input_tokens
        except JudgmentError as error:
            return error.usage.input_tokens

    with Client(settings(url, "json")) as judge:
        assert tokens("Rain" + "<|im_end|>" * 10) - tokens("Rain") > 40


def test_a_function_needs_no_grammar(url):
    def complete(messages):
        request = {"messages": messages, "temperature": 0, "max_tokens": 100}
        return httpx.post(url, json=request, timeout=300).json()["choices"][0]["message"]["content"]

    questions = {
        "animal": noul("Does the text mention an animal?"),
        "topic": choice("What is the text about?", ["animals", "weather", "money"]),
        "mood": choice("How happy is the writer?", ["sad", "neutral", "happy"]),
    }
    with HostModelJudge(complete, timeout_ms=300_000) as judge:
        answers = judge.ask("My dog had puppies.", questions).answers
    assert [answer.kind for answer in answers.values()] == ["noul", "choice", "choice"]
