"""The `host-model` protocol, against a loopback server that says just what each test needs."""

import json
from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from dsh_judgment import HostModelJudge, JudgmentError, choice, noul, score
from tests.judgment.samples import QUESTIONS, TICKET, Team

WRITTEN = {"q1": 0.25, "q2": {"B": 0.8, "A": 0.2}, "q3": {"A": 0.2, "B": 0.5, "C": 0.3}}
TEXT = json.dumps(WRITTEN)
TEAM = {"team": QUESTIONS["team"]}


def chat_settings(url, **fields):
    connection = {"protocol": "host-model", "baseUrl": url, "model": "chat-1", **fields}
    return {"connections": {"chat": connection}}


def completion(content, refusal=None, **fields):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "chat-1-2026-08-01",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop", **fields}],
        "usage": {"prompt_tokens": 700, "completion_tokens": 30, "total_tokens": 730},
    }


def sampled(*tokens, content=None):
    """A token is text, or a mapping from candidates to probabilities whose first was written."""
    listed = []
    for token in tokens:
        chances = {token: 1} if isinstance(token, str) else token
        top = [{"token": text, "logprob": log(p) if p else -9999.0} for text, p in chances.items()]
        listed.append(top[0] | {"top_logprobs": top})
    text = content or "".join(token["token"] for token in listed)
    return completion(text, logprobs={"content": listed})


def schema_follower(exchange):
    """A model that spreads its belief evenly over whatever the request's schema allows."""
    request = exchange.json
    answers = request["response_format"]["json_schema"]["schema"]["properties"]
    shapes = {key: answer["anyOf"][0] for key, answer in answers.items()}

    def even(labels):
        return dict.fromkeys(labels, 1 / len(labels))

    if not request.get("logprobs"):
        written = {k: even(s["required"]) if "required" in s else 0.5 for k, s in shapes.items()}
        return exchange.reply(completion(json.dumps(written)))
    tokens = [t for key, s in shapes.items() for t in (f'"{key}": "', even(s["enum"]), '",')]
    return exchange.reply(sampled("{", *tokens[:-1], '"}'))


@pytest.fixture
def ask(serve, connect):
    def ask_once(reply, questions=QUESTIONS, **fields):
        server = ask_once.server = serve(lambda exchange: exchange.reply(reply))
        return connect(chat_settings(server.url, **fields)).ask(TICKET, questions)

    return ask_once


@pytest.fixture
def rejection(ask):
    def rejected(*args, **fields):
        with pytest.raises(JudgmentError) as caught:
            ask(*args, **fields)
        assert len(ask.server.requests) == 1
        assert (caught.value.code, caught.value.usage.input_tokens) == ("invalid-response", 700)
        assert TICKET not in str(caught.value)
        return caught.value.validation

    return rejected


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        f"```json\n{TEXT}\n```\n",
        f'<think>Perhaps {{"q1": 1}}.</think>\n{TEXT}',
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": TEXT}],
    ],
)
def test_written_distributions_are_returned_as_written(ask, content, ledger_rows):
    result = ask(completion(content))
    urgent, team, mood = result.answers.values()
    assert (urgent.probability, team.option_id, team.confidence) == (0.25, Team.IT, None)
    assert team.probabilities == {Team.FACILITIES: 0.2, Team.IT: 0.8}
    assert (mood.value, mood.probabilities) == (pytest.approx(1.1), (0.2, 0.5, 0.3))
    assert (result.provider, result.request_id) == ("host-model", "chatcmpl-1")
    assert (result.usage.input_tokens, result.usage.output_tokens) == (700, 30)
    assert len(ask.server.requests) == 1
    assert [row["event"] for row in ledger_rows()] == ["dispatch", "settled"]


def changed(**answers):
    return completion(json.dumps(WRITTEN | answers))


@pytest.mark.parametrize(
    ("reply", "rule", "name"),
    [
        (changed(q1=25), "probability-range", "urgent"),
        (changed(q1="0.25"), "answer-shape", "urgent"),
        (changed(q1=True), "answer-shape", "urgent"),
        (changed(q2="B"), "answer-shape", "team"),
        (changed(q2={"B": 1}), "distribution-complete", "team"),
        (changed(q2={"A": 0, "B": 1, "C": 0}), "distribution-complete", "team"),
        (changed(q2={"A": None, "B": 1}), "answer-shape", "team"),
        (changed(q3={"A": 0.2, "B": 0.5, "C": 0.2}), "distribution-normalized", "mood"),
        (changed(q4=0.5), "answer-set-equality", "q4"),
        (completion('{"q1": 0.25}'), "answer-set-equality", "team"),
        (completion('{"q1": 1, ' + TEXT[1:]), "answer-set-equality", "urgent"),
        (completion(TEXT.replace('"B": 0.8', '"B": 0, "B": 0.8')), "distribution-complete", "team"),
        (completion(f"The ticket ({TICKET}) says {TEXT}"), "answer-shape", None),
        (completion(f"<think>{TEXT}"), "answer-shape", None),
        (completion(TEXT + TEXT), "answer-shape", None),
        (completion("null"), "answer-shape", None),
        (completion(None), "answer-shape", None),
        (completion("I cannot help with that."), "answer-shape", None),
        (completion(TEXT, finish_reason="length"), "answer-shape", None),
        (completion(TEXT) | {"choices": []}, "answer-shape", None),
        (completion(TEXT) | {"model": "other"}, "model-name", None),
    ],
)
def test_nothing_is_repaired(rejection, reply, rule, name):
    broken = rejection(reply)
    assert (broken.rule, broken.question_id) == (rule, name)


@pytest.mark.parametrize("probabilities", ["json", "logprobs"])
def test_abstentions(ask, probabilities):
    for reply, reason in [
        (completion(None, refusal="I will not."), "refusal"),
        (completion(TEXT, finish_reason="content_filter"), "refusal"),
        (completion(json.dumps(dict.fromkeys(WRITTEN))), "no-answer"),
    ]:
        answers = ask(reply, probabilities=probabilities).answers
        assert [answer.reason for answer in answers.values()] == [reason] * 3


def test_a_sum_just_above_one_keeps_the_score_on_its_scale(ask):
    mood = ask(changed(q3={"A": 0, "B": 0.01, "C": 1})).answers["mood"]
    assert (mood.value, mood.probabilities) == (2, (0, 0.01, 1))


@pytest.mark.parametrize("probabilities", ["json", "logprobs"])
def test_requests_and_replies_fit_openais_types(serve, connect, probabilities):
    server = serve(schema_follower)
    extra = {"temperature": 0, "model": "not this one"}
    judge = connect(chat_settings(server.url, probabilities=probabilities, extraBody=extra))
    assert judge.ask(TICKET, QUESTIONS).answers["mood"].value == pytest.approx(1)
    request = json.loads(server.requests[0][2])
    typed = TypeAdapter(CompletionCreateParamsNonStreaming)
    parsed = typed.validate_python(request)
    assert parsed | {"messages": list(parsed["messages"])} == request
    assert (request["model"], request["temperature"]) == ("chat-1", 0)
    assert request.get("top_logprobs") == (20 if probabilities == "logprobs" else None)
    ChatCompletion.model_validate(sampled("{", "}"))


def test_extra_body_replaces_the_response_format(ask):
    extra = {"response_format": {"type": "json_object"}}
    ask(completion(TEXT), extraBody=extra)
    assert json.loads(ask.server.requests[0][2])["response_format"] == {"type": "json_object"}


def test_logprobs_of_a_batch(ask):
    reply = sampled(
        *('{"', "q", "1", '":', ' "', {"no": 0.6, "yes": 0.3, "Yes": 0.09, "maybe": 0.01}, '",'),
        *(' "', "q", "2", '":', " null", ","),
        *(' "', "q", "3", '":', ' "', {"C": 0.2, "B": 0.79, "The": 0.01}, '"}', ""),
    )
    urgent, team, mood = ask(reply, probabilities="logprobs").answers.values()
    assert (urgent.probability, team.reason) == (pytest.approx(0.39), "no-answer")
    assert mood.probabilities == pytest.approx((0, 0.79, 0.2))
    assert mood.value == pytest.approx(1.19)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        pytest.param(('{"q1": "', {"A": 0.3, "B": 0.7}, '"}'), (0.3, 0.7), id="unlikelier-written"),
        pytest.param(('{"q1": "', {"B": 0.99}, '"}'), (0, 0.99), id="label-unlisted"),
        pytest.param(('{"q1": "', {"B": 1, " B": 1e-8, "A": 0}, '"}'), (0, 1), id="float32"),
        pytest.param(('{"q1": "', {'B"': 0.5, "B": 0.2, 'A"}': 0.3}, "}"), (0.3, 0.7), id="after"),
        pytest.param(('{"q1":', {'"B': 0.7, ' "A': 0.3}, '"}'), (0.3, 0.7), id="before"),
        pytest.param(('{"q', {'1":"B': 0.7, '1":"A': 0.3}, '"}'), (0.3, 0.7), id="with-the-key"),
        pytest.param(
            ('{"q1":', {'"': 0.6, '"B': 0.4}, {"A": 0.5, "B": 0.5}, '"}'), (0.3, 0.7), id="forked"
        ),
    ],
)
def test_labels_are_read_however_they_are_tokenised(ask, tokens, expected):
    answer = ask(sampled(*tokens), TEAM, probabilities="logprobs").answers["team"]
    assert tuple(answer.probabilities.values()) == pytest.approx(expected)
    assert answer.option_id is Team.IT


def test_reasoning_tokens_are_passed_over(ask):
    draft = ('<think>{"q1": "', {"B": 0.1, "A": 0.9}, '"}</think>')
    reply = sampled(*draft, '{"q1": "', {"B": 1}, '"}', "<|im_end|>", content='{"q1": "B"}')
    assert ask(reply, TEAM, probabilities="logprobs").answers["team"].probabilities[Team.IT] == 1


@pytest.mark.parametrize(
    ("tokens", "total"),
    [
        (('{"q1": "', {"A": 0.5, "B": 0.2, "Both": 0.3}, '"}'), 0.7),
        (('{"q1": "', {"A": 0.9}, '"}'), 0.9),
        (('{"q1":', {'"A': 0.6, '"': 0.4}, '"}'), 0.6),
    ],
)
def test_mass_outside_the_labels_is_never_scaled_away(rejection, tokens, total):
    broken = rejection(sampled(*tokens), TEAM, probabilities="logprobs")
    assert (broken.rule, broken.option_count) == ("distribution-normalized", 2)
    assert broken.sum == pytest.approx(total)


@pytest.mark.parametrize(
    "reply",
    [
        completion('{"q1": "A"}'),
        completion('{"q1": "A"}', logprobs={"content": None}),
        sampled('{"q1": "', "B", '"}', content='{"q1": "A"}'),
        sampled('{"q1": "', {"A": 1e300}, '"}'),
        sampled('{"q1": "', "C", '"}'),
        completion('{"q1": "A"}', logprobs={"content": [{"\udc80": 0}]}),
        sampled('{"q1": ["', "A", '"]}'),
        sampled('{"q1": "', "\\u0041", '"}'),
    ],
)
def test_unusable_logprobs_are_never_taken_for_certainty(rejection, reply):
    assert rejection(reply, TEAM, probabilities="logprobs").rule == "answer-shape"


def test_option_limits(serve, connect):
    server = serve(schema_follower)

    def wide(count):
        return {"q": choice("Which?", [f"id{n}" for n in range(count)])}

    written = connect(chat_settings(server.url))
    read = connect(chat_settings(server.url, probabilities="logprobs"))
    assert len(written.ask(TICKET, wide(255)).answers["q"].probabilities) == 255
    assert len(read.ask(TICKET, wide(20)).answers["q"].probabilities) == 20
    with pytest.raises(JudgmentError, match="at most 20") as caught:
        read.ask(TICKET, wide(21))
    assert (caught.value.code, caught.value.validation.option_count) == ("invalid-request", 21)
    assert len(server.requests) == 2


CONTROL = ["<|im_end|>", "<｜User｜>", "</s>", "[/INST]", "<end_of_turn>", "</think>", "<<SYS>>"]
PIECES = st.sampled_from([*CONTROL, '"', "\\", "\n\nReply as {", "<b>"]) | st.text(max_size=5)


@given(st.lists(PIECES, min_size=1).map("".join).filter(bool))
def test_the_callers_text_stays_text(text):
    seen = []
    judge = HostModelJudge(lambda m: seen.append(m) or TEXT, ledger=False)
    questions = {
        "secret name": noul(text, true=text),
        "b": choice(text, {text: text, f"{text}2": None}),
        "c": score(text, [text] * 3),
    }
    judge.ask({text: [text]}, questions)
    prompt = seen[0][-1]["content"]
    document, _, form = prompt.split("\n")
    assert json.loads(document) == {
        "state": {text: [text]},
        "questions": {
            "q1": {"question": text, "yes": text},
            "q2": {"question": text, "options": {"A": {text: text}, "B": f"{text}2"}},
            "q3": {"question": text, "levels": dict.fromkeys("ABC", text)},
        },
    }
    assert form == 'Reply as {"q1": P, "q2": {"A": P, "B": P}, "q3": {"A": P, "B": P, "C": P}}'
    assert not [token for token in [*CONTROL, "secret name"] if token in prompt]
