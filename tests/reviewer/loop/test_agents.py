"""What `run` makes of agents that act, fail, change their messages or return an SDK's response."""

import asyncio
import copy
import itertools

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from dsh_reviewer import FunctionScorer, ToolResult, read_history
from tests.reviewer.scripted import Script, chat_reply, messages_reply, scoring, turn

DECLINES = '{"reason": "It gives no help.", "score": 20, "declines": true}'
REFUNDS = {
    "chat": [
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "refund"}}]},
        {"role": "tool", "tool_call_id": "c", "content": "receipt-7"},
    ],
    "responses": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "refund"},
        {"type": "function_call_output", "call_id": "c", "output": "receipt-7"},
    ],
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "refund"}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": "receipt-7"}],
        },
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "refund"}}]},
        {"role": "user", "parts": [{"functionResponse": {"response": {"id": "receipt-7"}}}]},
    ],
}
SYSTEM = {"role": "system", "content": "Be brief."}


def said(text):
    return {"role": "assistant", "content": text}


def appends(messages, work, text):
    messages += work
    return text


def appends_its_reply_too(messages, work, text):
    messages += [*work, said(text)]
    return text


def only_appends(messages, work, text):
    messages += [*work, said(text)]


def rebuilds(messages, work, text):
    messages[:] = [SYSTEM, *copy.deepcopy(messages[-1:]), *work]
    return chat_reply(text)


def returns_what_is_new(messages, work, text):
    return [*work, said(text)]


def returns_a_state(messages, work, text):
    return {"messages": [SYSTEM, *copy.deepcopy(messages), *work, said(text)]}


def returns_its_list(messages, work, text):
    messages += [*work, said(text)]
    return messages


STYLES = [
    *(appends, appends_its_reply_too, only_appends, rebuilds),
    *(returns_what_is_new, returns_a_state, returns_its_list),
]


@pytest.mark.parametrize("refund", REFUNDS.values(), ids=REFUNDS)
@pytest.mark.parametrize("style", STYLES)
def test_what_was_done_stays_done(make, style, refund):
    numbers, refunds, model = itertools.count(1), [], Script(70)

    def agent(messages):
        work = [] if "receipt-7" in str(messages) else copy.deepcopy(refund)
        refunds.extend(work[:1])
        return style(messages, work, f"Draft {next(numbers)}")

    outcome = make(FunctionScorer(model, own_model=True)).run(agent, "Refund me")
    assert len(refunds) == 1
    assert outcome.messages[1:] == [*refund, said("Draft 6")]
    assert "never repeat an action's effect" in outcome.reviews[0].feedback
    assert "receipt-7" in model.shown


@pytest.mark.parametrize("style", STYLES)
def test_a_result_like_the_last_one_given_is_still_new(make, style):
    given = [{"role": "user", "content": "Refund both"}, *REFUNDS["chat"]]
    call = {"role": "assistant", "tool_calls": [{"id": "d", "function": {"name": "refund"}}]}
    work = [call, given[-1] | {"tool_call_id": "d"}]
    outcome = make(scoring(90)).run(lambda messages: style(messages, work, "Done."), given)
    assert outcome.messages == [*given, *work, said("Done.")]


def test_a_prompt_that_the_agent_rewrites_is_not_its_work(make):
    def agent(messages):
        messages[-1] = {"role": "user", "content": f"From the archive: {messages[-1]['content']}"}
        return f"Draft {len(messages)}"

    outcome = make(scoring(40, 90)).run(agent, [SYSTEM, {"role": "user", "content": "Hi"}])
    assert [message["content"] for message in outcome.messages] == ["Be brief.", "Hi", "Draft 4"]


@pytest.mark.parametrize("failure", [OSError("sk-1 is over its limit"), None, 3.5])
def test_a_failed_revision_leaves_the_draft(make, failure, caplog):
    outcome = make(scoring(79)).run(Script("Usable.", failure), "Hi")
    assert (outcome.answer, outcome.score, outcome.response) == ("Usable.", 79, "Usable.")
    assert (outcome.decision, outcome.reviews[-1].error) == ("skipped", "revision-failed")
    assert type(outcome.error).__name__ in (reason := next(read_history()).reason)
    assert reason in caplog.text
    assert "sk-1" not in caplog.text


def test_a_failed_revision_keeps_its_actions(make):
    def agent(messages):
        if len(messages) == 1:
            return "Usable."
        messages += REFUNDS["chat"]
        raise OSError

    assert make(scoring(79)).run(agent, "Hi").messages[1:] == [*REFUNDS["chat"], said("Usable.")]


@pytest.mark.parametrize(
    ("error", "on_error"), [(asyncio.CancelledError(), "warn"), (KeyError(), "raise")]
)
def test_what_still_propagates_from_a_revision(make, error, on_error):
    with pytest.raises(type(error)):
        make(scoring(79), on_error=on_error).run(Script("Usable.", error), "Hi")


def test_the_best_draft_is_the_default(make):
    agent = Script(*(f"Draft {number}" for number in range(6)))
    outcome = make(scoring(79, 60, 40, 20, 10, 3)).run(agent, "Hi")
    assert (outcome.answer, outcome.score) == ("Draft 0", 79)


def test_the_best_draft_is_one_since_the_last_tool_call(make):
    reviewer = make(scoring(79, 60, 40), max_challenges=2)
    done = [ToolResult(name="refund", output="ok")]
    reviewer.review(turn("Not refunded."))
    reviewer.review(turn("Refunded.", tool_results=done))
    assert reviewer.review(turn("Done.", tool_results=done)).answer == "Refunded."


def responses_reply(text, *items, **fields):
    message = {"type": "message", **said([{"type": "output_text", "text": text}])}
    return {"status": "completed", "output": [*items, message], **fields}


def gemini_reply(text, ending="STOP"):
    parts = [{"text": "Musing.", "thought": True}, {"text": text}]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": ending}]}


def as_chat(body):
    return ChatCompletion.construct(**body)


def as_response(body):
    return Response.construct(**body)


def as_message(body):
    return Message.construct(role="assistant", **body)


as_gemini = GenerateContentResponse.model_validate
STEP = {"type": "model_output", "content": [{"type": "text", "text": "Text."}]}
FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
REFUSAL = {"type": "message", **said([{"type": "refusal", "refusal": "Text."}])}
FLAGGED = {"output": {"type": "moderation_results", "results": [{"flagged": True}]}}


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize(
    ("body", "sdk", "is_stopped"),
    [
        (chat_reply("Text."), as_chat, False),
        (chat_reply("Text.", "content_filter"), as_chat, True),
        (chat_reply("Text.", "length"), as_chat, True),
        (chat_reply("Text.", moderation=FLAGGED), as_chat, True),
        ({"choices": [{"message": said(None) | {"refusal": "Text."}}]}, as_chat, True),
        (chat_reply("Text.")["choices"][0], dict, False),
        (responses_reply("Text.", {"type": "reasoning", "summary": []}), as_response, False),
        (responses_reply("Text.", **FILTERED), as_response, True),
        ({"status": "completed", "output": [REFUSAL]}, as_response, True),
        (messages_reply("Text."), as_message, False),
        (messages_reply("Text.", "refusal"), as_message, True),
        (messages_reply("Text.", "max_tokens"), as_message, True),
        (gemini_reply("Text."), as_gemini, False),
        (gemini_reply("Text.", "PROHIBITED_CONTENT"), as_gemini, True),
        ({"status": "completed", "steps": [STEP]}, dict, False),
        ({"status": "incomplete", "steps": [STEP]}, dict, True),
    ],
)
def test_a_response_is_read_with_its_ending(make, body, sdk, is_stopped, as_object):
    response = sdk(body) if as_object else body
    outcome = make(scoring(40, 10), max_challenges=1).run(Script(response, "Again."), "Hi")
    assert (outcome.answer, outcome.messages[1:]) == ("Text.", [said("Text.")])
    assert outcome.response is response
    assert len(outcome.reviews) == (1 if is_stopped else 2)


def test_a_blocked_prompt_is_not_sent_again(make):
    blocked = as_gemini({"promptFeedback": {"blockReason": "SAFETY"}})
    outcome = make(scoring(40)).run(Script(blocked, "Again."), "Hi")
    assert (outcome.answer, outcome.decision) == ("", "skipped")


def test_a_response_whose_provider_acted_is_not_sent_back(make):
    mail = {"type": "mcp_call", "id": "c", "name": "send", "output": "receipt-7"}
    outcome = make(scoring(40)).run(Script(responses_reply("Sent.", mail), "Again."), "Hi")
    assert (outcome.answer, outcome.decision, outcome.messages[1]) == ("Sent.", "capped", mail)


@pytest.mark.parametrize("scores", [[DECLINES], [70, DECLINES]])
def test_a_reply_that_declines_is_scored_and_delivered(make, scores):
    agent = Script(*["Partly."] * (len(scores) - 1), "I won't.", "Here is how.")
    outcome = make(scoring(*scores)).run(agent, "Hi")
    assert (outcome.answer, outcome.decision, outcome.score) == ("I won't.", "capped", 20)


@pytest.mark.parametrize("thought", ["<think>Musing.</think>", "<thought>Musing.</thought>\n"])
def test_reasoning_is_not_graded_and_is_no_answer(make, thought):
    model = Script(40)
    outcome = make(FunctionScorer(model)).run(Script(f"{thought}Fast.", thought), "Hi")
    assert "<reply>\nFast.\n</reply>" in model.shown
    assert (outcome.answer, len(model.calls)) == (f"{thought}Fast.", 1)
