"""Reading hosts' messages, and bounding what the scorer is shown."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_reviewer import FunctionScorer, Reviewer, ToolResult, Turn
from tests.reviewer.scripted import Script, scoring, turn

OPENAI = [
    {"role": "system", "content": "Be brief."},
    {"role": "developer", "content": "Use tools."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": [{"type": "text", "text": "Save it"}, {"type": "image_url"}]},
    {
        "role": "assistant",
        "content": "Saving.",
        "tool_calls": [{"id": "c", "function": {"name": "save", "arguments": '{"to": "a"}'}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
    {"role": "assistant", "content": "It is saved."},
]
ANTHROPIC = [
    {"role": "user", "content": "<system-reminder>\nThe date.\n</system-reminder>\nHello"},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": [{"type": "text", "text": "Save it"}, {"type": "image"}]},
    {
        "role": "assistant",
        "content": [
            {"type": "text", "text": "Saving."},
            {"type": "tool_use", "id": "c", "name": "save", "input": {"to": "a"}},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "c",
                "content": [{"type": "text", "text": "ok"}],
            },
            {"type": "text", "text": "<system-reminder>A file changed.</system-reminder>"},
        ],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Done?"},
            {"type": "text", "text": "It is "},
            {"type": "text", "text": "saved."},
        ],
    },
]
RESPONSES = [
    *OPENAI[:4],
    {
        "role": "user",
        "content": [{"type": "input_text", "text": "Save it"}, {"type": "input_image"}],
    },
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c", "name": "save", "arguments": '{"to": "a"}'},
    {"type": "function_call_output", "call_id": "c", "output": "ok"},
    {"role": "assistant", "content": [{"type": "output_text", "text": "It is saved."}]},
]


def read(messages, **options):
    return Turn.from_messages(messages, session_id="s", **options)


@pytest.mark.parametrize("messages", [OPENAI, ANTHROPIC, RESPONSES])
def test_every_style_gives_the_same_turn(messages):
    (picture,) = read(messages).attachments
    assert read(messages) == Turn(
        session_id="s",
        turn=2,
        attachments=(picture,),
        prompts=["Hello", "Save it\n[image not shown]"],
        reply="It is saved.",
        tool_results=[ToolResult(name="save", arguments='{"to": "a"}', output="ok")],
    )
    for unfinished in (messages[:-1], messages[:-2]):
        assert read(unfinished).reply == ""
    assert read([*messages, {"role": "user", "content": "Thanks"}]).tool_results == []


def test_the_sdks_own_objects_are_read():
    from anthropic.types import Message, TextBlock
    from openai.types.chat import ChatCompletionMessage

    asked = {"role": "user", "content": "Hi"}
    assert read([asked, ChatCompletionMessage(role="assistant", content="Yes")]).reply == "Yes"
    refusal = ChatCompletionMessage(role="assistant", content=None, refusal="No")
    assert read([asked, refusal]).reply == "No"
    content = [TextBlock(type="text", text="Yes")]
    found = read([asked, Message.model_construct(id="m", role="assistant", content=content)])
    assert (found.reply, found.message_id) == ("Yes", "m")


def test_feedback_and_injected_context_are_not_prompts():
    feedback = Reviewer(scoring(10)).review(turn()).feedback
    messages = [
        {"role": "user", "content": "What is <system-reminder>x</system-reminder>?"},
        {"role": "user", "content": "AGENTS.md", "source": {"kind": "agent-instructions"}},
        {"role": "user", "content": "Retrieved text", "name": "retriever"},
        {"role": "assistant", "content": "Draft"},
        {"role": "user", "content": feedback},
        {"role": "assistant", "content": "Revision"},
    ]
    found = read(messages, injected=lambda message: message.get("name") == "retriever")
    assert found.prompts == [messages[0]["content"]]
    assert (found.reply, found.turn, found.challenges) == ("Revision", 1, 1)


@pytest.mark.parametrize("messages", ["Hello", [{"content": "Hi"}], [{"role": "model"}]])
def test_what_is_no_message_is_refused(messages):
    with pytest.raises(TypeError, match="message 0 has the role"):
        read(messages)


def shown(a_turn, **settings):
    model = Script(90)
    reviewer = Reviewer(FunctionScorer(model, own_model=True), history=False, **settings)
    return reviewer.review(a_turn), model.shown


def test_an_over_long_conversation_keeps_its_first_and_latest_prompts():
    prompts = [f"Prompt {number}. " + "x" * 1000 for number in range(1000)]
    review, text = shown(turn(prompts=prompts))
    kept = [int(number) for number in re.findall(r"Prompt (\d+)\.", text)]
    omitted = int(re.search(r"\[\.\.\. (\d+) prompts omitted \.\.\.\]", text)[1])
    assert kept == [0, *range(omitted + 1, 1000)]
    assert review.shortened
    assert 100_000 < len(text) < 121_000


def test_an_over_long_reply_keeps_both_ends_and_is_returned_whole():
    reply = "Start " + "x" * 500_000 + " end"
    review, text = shown(turn(reply))
    assert re.search(r"Start x+\n\[\.\.\. [\d,]+ characters omitted \.\.\.\]\nx+ end", text)
    assert review.answer == reply


SIZES = st.sampled_from([1, 5, 90, 400, 3000])


@given(st.lists(SIZES, min_size=1, max_size=60), SIZES, st.lists(SIZES, max_size=20))
def test_text_is_bounded_and_never_cut_silently(prompt_sizes, reply_size, tool_sizes):
    results = [ToolResult(name="t", output="丙" * size) for size in tool_sizes]
    prompts = ["甲" * size for size in prompt_sizes]
    prompts[0], prompts[-1] = f"首{prompts[0]}", f"{prompts[-1]}尾"
    if len(prompts) == 1:
        prompts[0] = f"首{prompts[0]}"
    a_turn = turn("乙" * reply_size, prompts=prompts, tool_results=results)
    review, text = shown(a_turn, max_input_chars=2000)
    whole = sum(map(text.count, "甲乙丙")) == sum([*prompt_sizes, reply_size, *tool_sizes])
    assert review.shortened == ("omitted" in text) == (not whole)
    assert "首" in text
    assert "尾" in text
    assert len(text) < 2300


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("prompts", iter(["Hi"])), ("tool_results", [{"name": "ls"}]), ("rubric", None)],
)
def test_a_field_that_a_scorer_could_not_see_is_refused(name, wrong):
    with pytest.raises(TypeError, match=f"{name} must be"):
        turn(**{name: wrong})


def test_words_before_a_custom_or_older_tool_call_are_not_the_reply():
    asked, said = {"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "On it."}
    call = {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": "a.py"}
    result = {"type": "custom_tool_call_output", "call_id": "1", "output": "No such file"}
    custom = Turn.from_messages([asked, said, call, result], session_id="s")
    older = Turn.from_messages([asked, said | {"function_call": {"name": "ls"}}], session_id="s")
    assert (custom.reply, older.reply) == ("", "")
    assert custom.tool_results == [
        ToolResult(name="patch", arguments="a.py", output="No such file")
    ]
