"""Any judge as a decision model of LangChain."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from dsh_judgment_contract import AsyncJudge, Judge, Questions, Result
from dsh_support.extras import needs

from ._answers.kinds import questions_from_wire
from ._client.kinds import AskOptions, check_arguments, check_kind
from ._errors import bad_state
from ._frameworks import ask_either, model_name_of, their_answers
from ._questions.images import image

with needs("dsh_judgment.langchain", "langchain"):
    from langchain_core.decisions import BaseDecisionModel, ClassifierResponse, Question, State
    from langchain_core.messages import BaseMessage, HumanMessage, is_data_content_block

__all__ = ["JudgeClassifier"]

_ROLES = {"human": "user", "ai": "assistant"}
_NOT_SHOWN = ("extras", "index")
"""Keys of a content block that hold a provider's bookkeeping, such as signatures."""


class JudgeClassifier(BaseDecisionModel):
    """A classifier for `AutoModeMiddleware`, `ModelRouterMiddleware` or any LangChain chain.

    `invoke` and `ainvoke` raise the judge's `JudgmentError`. An abstention is one too, with the
    code `invalid-response` and the question's name.

    Args:
        judge: A judge, which stays yours to close. A sync one serves `invoke`, and `ainvoke` from
            a thread. An async one serves only `ainvoke`.
        **options: `purpose`, `connection`, `timeout_ms` and `attribution`, for every ask.
    """

    # Private, so that LangChain neither validates them nor writes them to a trace.
    _judge: Any
    _options: AskOptions

    def __init__(self, judge: Judge | AsyncJudge, **options: Unpack[AskOptions]) -> None:
        check_arguments(judge, options)
        super().__init__(model=model_name_of(judge, options))
        self._judge = judge
        self._options = options

    @property
    def _provider(self) -> str:
        return "dsh-judgment"

    def _classify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        check_kind(self._judge, False, "ainvoke, or give JudgeClassifier a sync judge")
        asked = _questions_of(questions)
        return _response(self._judge.ask(_state_of(state), asked, **self._options), asked)

    async def _aclassify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        asked = _questions_of(questions)
        result = await ask_either(self._judge, _state_of(state), asked, self._options)
        return _response(result, asked)


def _questions_of(questions: dict[str, Question]) -> Questions:
    return questions_from_wire(
        {name: _plain(each.model_dump()) for name, each in questions.items()}
    )


def _state_of(state: State) -> Any:
    """A lone message from the user is judged as its content, which a fitted judge can read."""
    return _content_of(state) if isinstance(state, HumanMessage) else _plain(state)


def _plain(value: Any) -> Any:
    """The value, with its messages as plain records and its image blocks as our images."""
    if isinstance(value, BaseMessage):
        kind = value.type.removesuffix("MessageChunk").lower()
        record = {"role": getattr(value, "role", _ROLES.get(kind, kind))}
        for field in ("name", "tool_call_id", "status"):
            if detail := getattr(value, field, None):
                record[field] = detail
        return record | {"content": _content_of(value)}
    if isinstance(value, Mapping):
        if _is_media(value):
            return _image_of(value)
        # A tool's arguments are data, even those that look like a block, such as a type and a URL.
        is_call = "name" in value and isinstance(value.get("args"), Mapping)
        return {k: item if is_call and k == "args" else _plain(item) for k, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray):
        return [_plain(item) for item in value]
    return value


def _content_of(message: BaseMessage) -> object:
    """Its text, images and tool calls, whichever provider's format they are in."""
    parts = [
        block["text"]
        if block["type"] == "text"
        else _plain({key: item for key, item in block.items() if key not in _NOT_SHOWN})
        for block in message.content_blocks
        if block["type"] != "reasoning"
    ]
    return "\n\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _is_media(block: Mapping[str, Any]) -> bool:
    if not isinstance(kind := block.get("type"), str) or "text" in block:
        return False
    return (kind == "image_url" and kind in block) or is_data_content_block(dict(block))


def _image_of(given: Mapping[str, Any]) -> object:
    block: Mapping[str, Any] = HumanMessage([dict(given)]).content_blocks[0]
    if block["type"] != "image":
        raise bad_state(
            f"a judge reads text and images, but not a {given['type']} block; remove it"
        )
    if "base64" not in block:
        raise bad_state("a judge downloads no image; give the image block its data as base64")
    return image(f"data:;base64,{block['base64']}")


def _response(result: Result, questions: Questions) -> ClassifierResponse:
    usage = result.usage
    tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    return ClassifierResponse.model_validate(
        {
            "model": result.model,
            "answers": their_answers(result, questions),
            "usage": None if usage.input_tokens is None else tokens,
            "request_id": result.request_id,
        }
    )
