"""Short ways to write questions. Each returns a plain dict, which is checked when it is asked."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, TypeVar, overload

from dsh_judgment._errors import bad_request
from dsh_judgment_contract import Choice, Content, Noul, Score, ScoreAnswer

K = TypeVar("K", bound=str | Enum)
E = TypeVar("E", bound=Enum)


def noul(prompt: Content, *, true: Content | None = None, false: Content | None = None) -> Noul:
    """A yes-or-no question. `true` and `false` say what each answer means."""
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
    """One of several options: an Enum, a list of ids, or a mapping from id to description."""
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


def score(prompt: Content, levels: Sequence[Content]) -> Score:
    """A rating on a scale whose levels are given lowest first."""
    return {"kind": "score", "prompt": prompt, "levels": levels}


def likeliest_level(answer: ScoreAnswer) -> int:
    """The level with the highest probability, or the lowest of several that tie."""
    return answer.probabilities.index(max(answer.probabilities))
