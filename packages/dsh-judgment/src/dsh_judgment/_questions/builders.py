"""Short ways to write questions. Each returns a plain dict, which is checked when it is asked."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, IntEnum
from typing import Any, TypeVar, overload

from dsh_judgment._errors import bad_request
from dsh_judgment_contract import Choice, Content, Noul, Score, ScoreAnswer

K = TypeVar("K", bound=str | Enum)
E = TypeVar("E", bound=Enum)
L = TypeVar("L", bound=IntEnum)


class EnumLevels(list[Content]):
    """An IntEnum's levels. They remember its members, which a label may name or give by value."""

    members: dict[str, int]
    """Each level's value by its name, lowest first."""


def enum_levels(enum: type[IntEnum], descriptions: Mapping[Any, Content | None]) -> EnumLevels:
    ordered = sorted(enum)
    levels = EnumLevels(descriptions.get(member) or member.name for member in ordered)
    levels.members = {member.name: member.value for member in ordered}
    return levels


def noul(prompt: Content, *, true: Content | None = None, false: Content | None = None) -> Noul:
    """Make a yes-or-no question, which is answered with the probability of yes.

    Args:
        prompt: A question, or a claim that is true or false.
        true: What a yes means.
        false: What a no means.
    """
    question: Noul = {"kind": "noul", "prompt": prompt}
    if true is not None:
        question["criteria"] = {"true": true}
    if false is not None:
        question.setdefault("criteria", {})["false"] = false
    return question


@overload
def choice(prompt: Content, options: type[E]) -> Choice[E]: ...
@overload
def choice(prompt: Content, options: Mapping[K, Content | None]) -> Choice[K]: ...
@overload
def choice(prompt: Content, options: Sequence[K]) -> Choice[K]: ...
def choice(prompt: Content, options: Iterable[Any]) -> Choice[Any]:
    """Make a question that picks one option, and gives each a probability.

    Args:
        prompt: What to choose by.
        options: An Enum, a list of ids, or a mapping from each id to its description or None. The
            model sees the ids: an Enum member's value if that is text, or else its name. The
            answer holds your own objects.

    Raises:
        JudgmentError: An option is listed twice, or the options have no order.
    """
    if isinstance(options, Mapping):
        return {"kind": "choice", "prompt": prompt, "options": dict(options)}
    if isinstance(options, str | set | frozenset):
        detail = "options must be an Enum, a list or a mapping, since their order matters"
        raise bad_request("choice-arity", None, detail)
    try:
        ids = list(options)
        described = dict.fromkeys(ids)
    except TypeError:
        detail = "options must be an Enum, a list of ids, or a mapping from id to description"
        raise bad_request("question-identity", None, detail) from None
    if len(described) != len(ids):
        raise bad_request("question-identity", None, "an option is listed twice; remove one")
    return {"kind": "choice", "prompt": prompt, "options": described}


def score(prompt: Content, levels: Sequence[Content] | type[IntEnum]) -> Score:
    """Make a question that rates on a scale, and gives each level a probability.

    Args:
        prompt: What to rate.
        levels: A description of each level, lowest first, or an IntEnum, whose names the model sees
            in order of value. The answer counts levels from 0, whatever those values are.
    """
    if isinstance(levels, type):
        if not issubclass(levels, IntEnum):
            raise bad_request("score-arity", None, "levels must be a list or an IntEnum")
        levels = enum_levels(levels, {})
    return {"kind": "score", "prompt": prompt, "levels": levels}


@overload
def likeliest_level(answer: ScoreAnswer) -> int: ...
@overload
def likeliest_level(answer: ScoreAnswer, levels: type[L]) -> L: ...
def likeliest_level(answer: ScoreAnswer, levels: type[IntEnum] | None = None) -> int:
    """The level with the highest probability, or the lowest of several that tie.

    Args:
        answer: The answer to a score.
        levels: The IntEnum that the question was made from, to get a member in place of an index.

    Raises:
        ValueError: `levels` is not as long as the answer's scale.
    """
    level = answer.probabilities.index(max(answer.probabilities))
    if levels is None:
        return level
    if len(levels) != len(answer.probabilities):
        raise ValueError(f"the answer is not on the {len(levels)} levels of {levels.__name__}")
    return sorted(levels)[level]
