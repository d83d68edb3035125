"""Judgments from an OpenAI-compatible chat endpoint: written as JSON, or read from logprobs."""

import re
from typing import Any

import msgspec

from dsh_judgment import _strict_json
from dsh_judgment._answers.kinds import PlainClaim, claim_of
from dsh_judgment._answers.results import Abstain
from dsh_judgment._answers.validator import check_distribution, wrong_set
from dsh_judgment._backends.seam import Request
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import bad_reply, bad_request, failure
from dsh_judgment._questions.checks import Batch, Checked, CheckedNoul
from dsh_judgment._questions.content import CheckedState
from dsh_judgment_contract import NORMALIZATION_TOLERANCE, JudgmentError
from dsh_support.vendors.completions import read_completed
from dsh_support.vendors.context import CUT_REMEDY, prompt_was_cut
from dsh_support.vendors.reasoning import without_reasoning

from .host_model_logprobs import TOP_LOGPROBS, Tokens
from .host_model_prompt import Message, Numbered, labels, messages, numbered, reply_schema

_REFUSAL = Abstain("refusal")
_NO_ANSWER = Abstain("no-answer")
_DISCARDED = {
    "cut-off": "the model was cut off; allow more tokens, or ask fewer questions",
    "unusable": "the provider marked the model's reply as faulty",
}
_UNSTREAMED = b',"stream":false}'
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def body(settings: Settings, state: CheckedState, batch: Batch) -> object:
    mode = settings.probabilities or "json"
    questions = numbered(list(batch.checked.values()))
    schema = {"name": "answers", "strict": True, "schema": reply_schema(questions, mode)}
    # No temperature, which reasoning models refuse, and no token limit, which they would exceed.
    chat: dict[str, object] = {"response_format": {"type": "json_schema", "json_schema": schema}}
    if mode == "logprobs":
        _check_label_counts(batch)
        chat |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
    chat |= settings.extra_body
    chat |= {"model": settings.model, "messages": messages(state, questions, mode)}
    # Some gateways stream unless told not to.
    return chat | {"stream": False}


def what_is_asked(body: bytes) -> bytes:
    """The request without its closing `stream`, which changes no answer and so no fingerprint."""
    return body.removesuffix(_UNSTREAMED) + b"}" if body.endswith(_UNSTREAMED) else body


def _check_label_counts(batch: Batch) -> None:
    for name, question in batch.checked.items():
        if (count := len(labels(question))) > TOP_LOGPROBS:
            detail = (
                f"logprobs cover at most {TOP_LOGPROBS} options, not {count}; ask with fewer, or "
                'set probabilities = "json"'
            )
            raise bad_request("choice-arity", name, detail, count)


def claims(request: Request, reply: dict[str, Any]) -> object:
    settings, batch = request.settings, request.batch
    if (completed := read_completed(reply)) is None:
        detail = "the reply has no single chat message; check that baseUrl is a chat endpoint"
        raise bad_reply("answer-shape", None, detail)
    if prompt_was_cut(map(_text_only, messages_in(request.body)), completed):
        message = (
            f"the server cut the request to {completed.spent.input_tokens:,} tokens, so the model "
            f"read only a part; {CUT_REMEDY}, or send a smaller state"
        )
        raise failure("too-large", "dispatch", message)
    if completed.ending == "safety":
        return dict.fromkeys(batch.checked, _REFUSAL)
    if completed.ending == "transient":
        raise failure("unavailable", "dispatch", f"{settings} failed before it had finished")
    if completed.ending in _DISCARDED:
        raise bad_reply("answer-shape", None, _DISCARDED[completed.ending])
    written = _unwrapped(completed.text)
    questions = numbered(list(batch.checked.values()))
    answers = _answers(written, questions, batch)
    tokens = None
    found: dict[str, object] = {}
    for name, (key, question) in zip(batch.checked, questions.items(), strict=True):
        if (answer := answers[key]) is None:
            found[name] = _NO_ANSWER
        elif settings.probabilities == "logprobs":
            tokens = tokens or Tokens(reply, written)
            found[name] = _from_logprobs(name, question, answer, tokens, key)
        elif isinstance(question, CheckedNoul):
            found[name] = {"type": "noul", "noul": answer}
        else:
            found[name] = _claim(name, question, answer)
    return found


class _Chat(msgspec.Struct):
    messages: list[Message]


def messages_in(body: bytes) -> list[Message]:
    return msgspec.json.decode(body, type=_Chat).messages


def _text_only(message: Message) -> dict[str, str]:
    if isinstance(content := message["content"], str):
        return message
    return {"content": "".join([part.get("text", "") for part in content])}


def _unwrapped(content: str) -> str:
    """The message without leading reasoning or a code fence.

    Prose is never searched for an object, since the one found could be quoted from the state.
    """
    text = without_reasoning(content).strip()
    return fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text


def _answers(written: str, questions: Numbered, batch: Batch) -> dict[str, Any]:
    try:
        answers = _strict_json.decode(written.encode())
    except (ValueError, RecursionError):
        # The text is left out because it may repeat the state.
        detail = f"the model wrote {len(written)} characters that are not one JSON object"
        raise bad_reply("answer-shape", None, detail) from None
    if type(answers) is dict and answers.keys() == questions.keys():
        return answers
    names = dict(zip(questions, batch.checked, strict=True))
    if isinstance(answers, _strict_json.Repeated):
        raise wrong_set(_strict_json.Repeated(names.get(answers.key, answers.key)), ())
    if type(answers) is dict and (missing := [key for key in names if key not in answers]):
        raise wrong_set({}, [names[missing[0]]])
    raise wrong_set(answers, questions)


def _from_logprobs(
    name: str, question: Checked, label: object, tokens: Tokens, key: str
) -> PlainClaim:
    offered = labels(question)
    if label not in offered:
        raise bad_reply("answer-shape", name, "the model wrote none of its labels", len(offered))
    by_label = tokens.probabilities(key, offered)
    try:
        return _claim(name, question, by_label)
    except JudgmentError as error:
        total = error.validation.sum if error.validation else None
        if total is None or total > 1:
            raise
    detail = (
        f"its labels hold only {total:.4g} of the probability, and the rest is on other tokens or "
        'unlisted; use a stronger model, or set probabilities = "json"'
    )
    raise bad_reply(
        "distribution-normalized", name, detail, len(offered), total, NORMALIZATION_TOLERANCE
    )


def _claim(name: str, question: Checked, by_label: object) -> PlainClaim:
    """The model gives only a distribution. The chosen option and the score follow from it."""
    probabilities = list(check_distribution(name, by_label, labels(question)).values())
    if isinstance(question, CheckedNoul):
        probabilities.reverse()  # The model is offered yes before no.
    return claim_of(question, probabilities)
