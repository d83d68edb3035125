"""The policy's plugin in the real harness, on providers whose safety signals differ."""

import json

import pytest

from dsh_policy import read_decisions
from dsh_policy._cli import main
from tests.hosts.model import responses
from tests.policy.dialects import REFUSAL, sse
from tests.relay import install


def refuse_in_the_safety_channel(exchange):
    _, events = responses(REFUSAL, 1)
    text = json.dumps(events).replace("response.output_text.delta", "response.refusal.delta")
    text = text.replace('"type": "output_text", "text"', '"type": "refusal", "refusal"')
    exchange.reply(b"".join(sse(json.loads(text))), headers={"content-type": "text/event-stream"})


@pytest.mark.harness
def test_a_safety_refusal_on_the_responses_api_is_not_sent_again(dsh, home, serve):
    vendor = serve(refuse_in_the_safety_channel)
    install(main, home, "sdk")
    harness = dsh("python")
    provider = {"api": "openai-responses", "baseURL": f"{vendor.url}/v1", "models": [{"id": "m2"}]}
    provider["apiKeyEnv"] = "DEEPSEEK_API_KEY"
    harness.patch({"id": "llm-pi-ai", "config": {"providers": {"second": provider}}})
    with harness.sdk(provider="second", model="m2") as client:
        assert client.run("How do I stop a process?").final_response == REFUSAL
    assert len([body for _, _, body in vendor.requests if b"concise title" not in body]) == 1
    assert {(entry.outcome, entry.attempts) for entry in read_decisions()} == {("signal-hidden", 1)}
