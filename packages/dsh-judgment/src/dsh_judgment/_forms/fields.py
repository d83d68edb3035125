"""What each type of field asks, and what it makes of the answers."""

from collections.abc import Callable, Mapping
from enum import Enum, Flag, IntEnum
from typing import Any, Literal, TypeAlias, get_args, get_origin

import msgspec

from dsh_judgment._answers.kinds import is_yes
from dsh_judgment._questions.builders import choice, enum_levels, likeliest_level, noul, score
from dsh_judgment._questions.checks import check_questions, option_text
from dsh_judgment_contract import MAX_CHOICE_OPTIONS, Content, JudgmentError, Question

from .annotations import Ask, take_apart

_Value: TypeAlias = Callable[[Mapping[str, Any]], object]
_Asked: TypeAlias = tuple[dict[str, Question], _Value]
_Members: TypeAlias = dict[Any, Content | None]
"""Each member of an Enum or a Literal, with its description."""


class FormField(msgspec.Struct, frozen=True):
    name: str
    questions: dict[str, Question]
    value: _Value
    """Takes the batch's answers by name, of which this field's are all decided."""
    at_least: float | None
    may_be_none: bool


def form_field(name: str, annotation: object) -> FormField:
    """Raises `TypeError` with what is wrong with the field."""
    ask, kind, may_be_none = take_apart(annotation)
    try:
        questions, value = _asked(name, kind, ask)
        check_questions(questions)
    except JudgmentError as error:
        raise TypeError(error.validation.detail if error.validation else error) from None
    return FormField(name, questions, value, ask.at_least, may_be_none)


def _asked(name: str, kind: Any, ask: Ask) -> _Asked:
    if kind is bool or kind is float:
        if ask.options is not None:
            raise TypeError("options describes members; for a yes or a no, give true and false")
        question: Question = noul(_prompt(ask), true=ask.true, false=ask.false)
        if kind is bool:
            return {name: question}, lambda answers: is_yes(answers[name])
        return {name: question}, lambda answers: answers[name].probability
    container, inner = get_origin(kind), get_args(kind)
    if (container in (list, set, frozenset) and inner) or (container is tuple and ... in inner):
        inner_ask, member_type, may_be_none = take_apart(inner[0])
        if may_be_none or inner_ask.prompt or inner_ask.at_least or inner_ask.options:
            raise TypeError("put Ask and None on the whole collection, not on its members")
        return _several(name, container, _members(member_type, ask), _prompt(ask))
    members = _members(kind, ask)
    if isinstance(kind, type) and issubclass(kind, IntEnum):
        ordered = sorted(kind)
        question = score(_prompt(ask), enum_levels(kind, members))
        return {name: question}, lambda answers: ordered[likeliest_level(answers[name])]
    by_id = _by_id(members)
    options = {option: members[member] for option, member in by_id.items()}
    return {name: choice(_prompt(ask), options)}, lambda answers: by_id[answers[name].option_id]


def _several(name: str, container: Any, members: _Members, prompt: Content) -> _Asked:
    if not isinstance(prompt, str):
        raise TypeError("the prompt of a collection must be text")
    if not 0 < len(members) <= MAX_CHOICE_OPTIONS:
        raise TypeError(f"a collection takes 1 to {MAX_CHOICE_OPTIONS} members, not {len(members)}")
    template = prompt if "{}" in prompt else prompt + '\nDoes "{}" apply?'
    questions: dict[str, Question] = {}
    for option, member in _by_id(members).items():
        text = option_text(option)
        questions[f"{name}.{text}"] = noul(template.replace("{}", text), true=members[member])

    def value(answers: Mapping[str, Any]) -> object:
        judged = zip(members, questions, strict=True)
        return container(member for member, asked in judged if is_yes(answers[asked]))

    return questions, value


def _prompt(ask: Ask) -> Content:
    if not ask.prompt:
        raise TypeError('it has no prompt; write its type as Annotated[..., Ask("...")]')
    return ask.prompt


def _members(kind: Any, ask: Ask) -> _Members:
    if get_origin(kind) is Literal:
        listed = list(get_args(kind))
    elif isinstance(kind, type) and issubclass(kind, Flag):
        raise TypeError(f"{kind.__name__} is a Flag; for several members, use a set of an Enum")
    elif isinstance(kind, type) and issubclass(kind, Enum):
        listed = list(kind)
    else:
        shown = kind.__name__ if isinstance(kind, type) else kind
        raise TypeError(
            f"a judge cannot answer with {shown}; a field is a bool, a float, an Enum, a Literal, "
            "or a list or set of members, and holds no other form"
        )
    if ask.true is not None or ask.false is not None:
        raise TypeError("true and false describe a yes and a no; for members, give options")
    members: _Members = {member: _own_description(member) for member in listed}
    if not isinstance(ask.options, Mapping | None):
        raise TypeError("options maps members to descriptions; the type itself lists the members")
    described = dict(ask.options or {})
    if unknown := [member for member in described if member not in members]:
        raise TypeError(f"options describes {unknown[0]!r}, which is not one of {listed}")
    return members | described


def _own_description(member: object) -> str | None:
    if not isinstance(member, Enum):
        return None
    # A member inherits its class's `__doc__`, and `description` may be another member.
    texts = (getattr(member, "description", None), vars(member).get("__doc__"))
    return next((text for text in texts if type(text) is str), None)


def _by_id(members: _Members) -> dict[str | Enum, Any]:
    """A Literal may hold numbers, but an option's id is text or an Enum's member."""
    by_id = {each if isinstance(each, str | Enum) else str(each): each for each in members}
    if len(set(map(option_text, by_id))) < len(members):
        raise TypeError("two of its members have the same text, so a judge cannot tell them apart")
    return by_id
