"""Reading a request in either protocol as a state and questions."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec.structs import asdict

from dsh_judgment._answers.kinds import questions_from_wire
from dsh_judgment._backends.protocols.system_one import listed_image
from dsh_judgment._client.core import PROBE, PROBE_STATE
from dsh_judgment._errors import bad_request, bad_state, failure
from dsh_judgment._questions.checks import Batch, check_questions
from dsh_judgment._questions.content import encode, with_images
from dsh_judgment._questions.images import image, is_image_as_text
from dsh_judgment_contract import Content, Image

from .bodies import read_document

WireName: TypeAlias = Literal["system-one", "openai-decisions"]
PATHS: dict[WireName, str] = {"system-one": "/v1/systemone", "openai-decisions": "/v1/decisions"}
PROTOCOLS = {path: protocol for protocol, path in PATHS.items()}
_RANDOM_NAME = re.compile("<image:[0-9a-f]{32}>")


class _Asset(msgspec.Struct):
    data_base64: str = ""
    part: str | None = None


class _Question(msgspec.Struct):
    type: str
    instructions: Any = None
    criteria: Any = None


class _SystemOne(msgspec.Struct):
    state: str | dict[str, Any] | list[Any]
    questions: dict[str, _Question]
    model: str = ""
    assets: dict[str, _Asset] = {}
    images: list[str] = []
    x_dsh_client: bool = False


class _Option(msgspec.Struct):
    value: str | bool
    description: str | None = None

    def id(self) -> str:
        return self.value if isinstance(self.value, str) else str(self.value).lower()


class _Level(msgspec.Struct):
    label: str
    description: str | None = None

    def meaning(self, position: int) -> str:
        """Pydantic AI labels each level with its number, which would tell a judge nothing."""
        if self.description and self.label != str(position):
            return f"{self.label}: {self.description}"
        return self.description or self.label


class DecisionQuestion(msgspec.Struct):
    type: Literal["predicate", "choice", "score"]
    instructions: str | list[Any]
    name: str | None = None
    choices: list[_Option] = []
    levels: list[_Level] = []


class _Decisions(msgspec.Struct):
    input: str | list[dict[str, Any]]
    questions: list[DecisionQuestion]
    model: str = ""


class Received(msgspec.Struct):
    """A request whose questions have passed their checks."""

    model: str
    state: Content
    batch: Batch
    listed: list[DecisionQuestion] | None = None
    """The questions as `openai-decisions` sent them, whose names and values its reply repeats."""
    from_own_client: bool = False
    """Ours can read an abstention in `system-one`, a rejection, and an unknown count of tokens."""

    def is_probe(self) -> bool:
        return self.state == PROBE_STATE and self.batch.questions == PROBE


def read_request(protocol: WireName, headers: Mapping[str, str], body: bytes) -> Received:
    """Raises `JudgmentError` or `MediaTypeError`. `headers` go by lower-case name."""
    try:
        document, files = read_document(headers, body)
        if protocol == "system-one":
            return _from_system_one(msgspec.convert(document, _SystemOne), files)
        return _from_decisions(msgspec.convert(document, _Decisions))
    except (ValueError, RecursionError) as error:
        message = f"the body is not a valid {protocol} request: {error}"
        raise failure("invalid-request", "validate-request", message) from None


def _from_system_one(sent: _SystemOne, files: Mapping[str, bytes]) -> Received:
    if sent.assets:
        sent = _with_numbered_assets(sent)
    questions = questions_from_wire({name: asdict(each) for name, each in sent.questions.items()})
    state, batch = _state_with_images(sent, files), check_questions(questions)
    return Received(sent.model, state, batch, from_own_client=sent.x_dsh_client)


def _with_numbered_assets(sent: _SystemOne) -> _SystemOne:
    """TypeSafe's client names an image at random, even in text, which no judge would accept."""
    numbers = {name: number for number, name in enumerate(sent.assets, len(sent.images) + 1)}
    written = _RANDOM_NAME.sub(
        lambda name: listed_image(numbers[name[0]]) if name[0] in numbers else name[0],
        json.dumps(msgspec.to_builtins(sent)),
    )
    return msgspec.convert(json.loads(written), _SystemOne)


def _state_with_images(sent: _SystemOne, files: Mapping[str, bytes]) -> Content:
    """Each image stands where its placeholder did, in whichever server's spelling it came."""
    state = sent.state
    if isinstance(state, list):
        state = [_chat_image(part) or part for part in state]
    images = {
        name: image(files.get(asset.part, b"")) if asset.part else _image(asset.data_base64)
        for name, asset in sent.assets.items()
    }
    images |= {listed_image(number): _image(data) for number, data in enumerate(sent.images, 1)}
    if not images:
        return state
    placed: Content = with_images(state, images)
    # An image that is named only inside a text, or not at all, follows the state under its name.
    written = encode(sent.state)
    others = [part for pair in images.items() if encode(pair[0]) not in written for part in pair]
    return [placed, *others] if others else placed


def _chat_image(part: object) -> Image | None:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}} if is_image_as_text(part):
            return _image(url)
    return None


def _image(sent: str) -> Image:
    """From a data URL or bare base64. A caller's text is never opened as a path, or fetched."""
    try:
        return image(b64decode(sent.rpartition(",")[2], validate=True))
    except ValueError:
        raise bad_state("an image must be base64 or a data URL; no address is fetched") from None


def _from_decisions(sent: _Decisions) -> Received:
    names = [question.name or "" for question in sent.questions]
    encode(names)  # The reply repeats them, so one that JSON cannot carry must fail before the ask.
    if "" in names or len(set(names)) < len(names):
        names = [f"q{number}" for number in range(1, len(names) + 1)]
    questions = dict(zip(names, map(_question, names, sent.questions), strict=True))
    return Received(sent.model, _input(sent.input), check_questions(questions), sent.questions)


def _question(name: str, sent: DecisionQuestion) -> dict[str, Any]:
    prompt = _content(sent.instructions)
    if sent.type == "predicate":
        return {"kind": "noul", "prompt": prompt}
    if sent.type == "choice":
        options = {option.id(): option.description for option in sent.choices}
        if len(options) < len(sent.choices):
            raise bad_request("question-identity", name, "two of its choices read the same as text")
        return {"kind": "choice", "prompt": prompt, "options": options}
    levels = [level.meaning(position) for position, level in enumerate(sent.levels)]
    return {"kind": sent.type, "prompt": prompt, "levels": levels}


def _input(sent: str | list[dict[str, Any]]) -> Any:
    """A single message from the user is its content. A conversation keeps its roles."""
    match sent:
        case str():
            return sent
        case [{"role": "user", "content": content}]:
            return _content(content)
    return [
        item | {key: _content(item[key]) for key in ("content", "output") if key in item}
        for item in sent
    ]


def _content(sent: object) -> Any:
    if not isinstance(sent, list):
        return sent
    parts = list(map(_part, sent))
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts


def _part(sent: object) -> object:
    match sent:
        case {"type": "input_image", **fields}:
            return _image(str(fields.get("image_url")))
        case {"text": str(content)} | {"type": "input_json", "data": content}:
            return content
    return sent
