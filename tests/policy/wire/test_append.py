import json

import pytest

from tests.policy.dialects import ANSWER, BODIES, PROMPT, QUESTION, REFUSAL, stream
from tests.policy.rig import quick

TEXT = 'House style: "metric" units.\n请用公制。'
NOTE = {"role": "user", "content": TEXT}
BLOCK = {"type": "text", "text": TEXT}
TOOLS = {"tools": [{"name": "f"}]}


@pytest.fixture
def sent(rig, folder):
    (folder / "policy-sys.txt").write_text(TEXT + "\n", encoding="utf-8-sig", newline="\r\n")

    def send(dialect, body, mode, **settings):
        replies = stream(dialect, REFUSAL), stream(dialect, ANSWER)
        settings = {**quick(), "mode": mode, "onlyAgentLoop": False, **settings}
        requests = rig.post(*replies, dialect=dialect, body=body, settings=settings).requests
        assert requests[0].content == requests[-1].content
        assert int(requests[0].headers["content-length"]) == len(requests[0].content)
        return json.loads(requests[0].content)

    return send


def test_nothing_is_appended_by_default(rig, sent):
    body = {**BODIES["chat"], **TOOLS}
    assert json.loads(rig.post([], body=body, settings=None).requests[0].content) == body


CALL = {"role": "assistant", "tool_calls": [{"id": "1"}]}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "ok"}
PREFILL = {"role": "assistant", "content": "{"}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "1"}]}
USED = {"type": "tool_result", "tool_use_id": "1", "content": "ok"}
ITEMS = [{"type": "function_call", "call_id": "1"}, {"type": "function_call_output"}]
PARTS = [
    {"role": "model", "parts": [{"functionCall": {}}]},
    {"role": "user", "parts": [{"functionResponse": {}}]},
]


@pytest.mark.parametrize(
    ("dialect", "key", "before", "after"),
    [
        ("chat", "messages", [*PROMPT, CALL, RESULT], [*PROMPT, CALL, RESULT, NOTE]),
        ("chat", "messages", [*PROMPT, PREFILL], [*PROMPT, NOTE, PREFILL]),
        ("responses", "input", QUESTION, [*PROMPT, NOTE]),
        ("responses", "input", ITEMS, [*ITEMS, NOTE]),
        ("gemini", "contents", PARTS, [*PARTS, {"role": "user", "parts": [{"text": TEXT}]}]),
        (
            "messages",
            "messages",
            [USE, {"role": "user", "content": [USED]}],
            [USE, {"role": "user", "content": [USED, BLOCK]}],
        ),
        (
            "messages",
            "messages",
            [*PROMPT, PREFILL],
            [{"role": "user", "content": f"{QUESTION}\n\n{TEXT}"}, PREFILL],
        ),
    ],
)
def test_as_the_final_user_message(sent, dialect, key, before, after):
    assert sent(dialect, {key: before, "seed": 2**70}, "user") == {key: after, "seed": 2**70}


@pytest.mark.parametrize(
    ("dialect", "before", "after"),
    [
        ("chat", {}, {"messages": [{"role": "system", "content": TEXT}, *PROMPT]}),
        (
            "chat",
            {"messages": [{"role": "developer", "content": "Hi"}]},
            {"messages": [{"role": "developer", "content": f"Hi\n\n{TEXT}"}]},
        ),
        ("responses", {"instructions": "Hi"}, {"instructions": f"Hi\n\n{TEXT}"}),
        ("messages", {}, {"system": TEXT}),
        ("messages", {"system": [{"text": "Hi"}]}, {"system": [{"text": "Hi"}, BLOCK]}),
        ("gemini", {}, {"systemInstruction": {"parts": [{"text": TEXT}]}}),
        (
            "gemini",
            {"system_instruction": {"parts": {"text": "Hi"}}},
            {"system_instruction": {"parts": [{"text": "Hi"}, {"text": TEXT}]}},
        ),
    ],
)
def test_to_the_system_prompt(sent, dialect, before, after):
    assert sent(dialect, {**BODIES[dialect], **before}, "system") == {**BODIES[dialect], **after}


ASKED = {"type": "user_input", "content": [{"type": "text", "text": QUESTION}]}
STEPS = [ASKED, {"type": "function_call", "id": "1"}, {"type": "function_result", "call_id": "1"}]


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        (QUESTION, [ASKED]),
        (ASKED["content"][0], [ASKED]),
        (ASKED["content"], [ASKED]),
        (STEPS, STEPS),
    ],
)
def test_to_each_form_of_an_interaction(sent, given, steps):
    assert sent("interactions", {"model": "m", "input": given}, "both") == {
        "model": "m",
        "input": [*steps, {"type": "user_input", "content": [BLOCK]}],
        "system_instruction": TEXT,
    }


def test_once_only_even_through_two_policies(sent, dialect):
    once = sent(dialect, BODIES[dialect], "both")
    assert json.dumps(once).count("House style") == 2
    assert sent(dialect, once, "both") == once


def test_only_the_agent_loop_and_independently_of_retries(sent):
    settings = {"onlyAgentLoop": True, "retry": {"enabled": False}}
    for tools, expected in (({}, PROMPT), ({"tools": []}, PROMPT), (TOOLS, [*PROMPT, NOTE])):
        body = {**BODIES["chat"], **tools}
        assert sent("chat", body, "user", **settings)["messages"] == expected


def test_a_malformed_request_is_left_for_the_server_to_reject(sent, caplog):
    assert sent("chat", {"messages": [7]}, "both") == {"messages": [7]}
    assert "malformed" in caplog.text


def test_no_text_ships(rig, caplog):
    seen = rig.post([], settings={"mode": "both", "onlyAgentLoop": False})
    assert json.loads(seen.requests[0].content) == BODIES["chat"]
    assert caplog.text.count("policy-sys.txt is missing or empty") == 1
