"""Turning a step's answers into claims, as a server or a backend would make them."""

from collections.abc import Mapping, Sequence
from enum import Enum, IntEnum
from typing import TypeGuard

from dsh_judgment._answers.kinds import (
    PlainClaim,
    claim_of,
    completed_claim,
    is_ordered,
    labels_of,
)
from dsh_judgment._answers.results import Abstain
from dsh_judgment._questions.checks import Batch, Checked, CheckedNoul, option_text

from ._script import Abstains, Scripted, ScriptError


def scripted_claims(
    batch: Batch, answers: Mapping[str, Scripted]
) -> dict[str, PlainClaim | Abstain]:
    """Raises `ScriptError`, except for bad numbers, which are left for the validator to find."""
    claims: dict[str, PlainClaim | Abstain] = {}
    for name, question in batch.checked.items():
        if name not in answers:
            raise ScriptError(f"the script has no answer to {name!r}, only to {list(answers)}")
        if isinstance(answer := answers[name], Abstains):
            claims[name] = Abstain(answer.reason)
        else:
            probabilities = [float(p) for p in _probabilities(name, question, answer)]
            claims[name] = completed_claim(question, claim_of(question, probabilities))
    return claims


def _probabilities(name: str, question: Checked, answer: Scripted) -> Sequence[float]:
    labels = list(labels_of(question))
    if isinstance(question, CheckedNoul):
        if isinstance(answer, int | float):
            return [1 - answer, answer]
        wanted = "a probability, True or False"
    elif is_ordered(question):
        if isinstance(answer, IntEnum):
            answer = sorted(type(answer)).index(answer)
        if type(answer) is int and answer in labels:
            return [level == answer for level in labels]
        if isinstance(answer, Sequence) and len(answer) == len(labels) and _are_numbers(answer):
            return answer
        wanted = f"a level from 0 to {labels[-1]}, or a list of {len(labels)} probabilities"
    else:
        if isinstance(answer, str | Enum):
            answer = {answer: 1.0}
        if isinstance(answer, Mapping):
            given = {_id_text(option): p for option, p in answer.items()}
            if given.keys() <= set(labels) and _are_numbers(list(given.values())):
                return [given.get(option, 0) for option in labels]
        wanted = f"one of {labels}, or a mapping from those to probabilities"
    raise ScriptError(f"the script answers {name!r} with {answer!r}; give {wanted}")


def _id_text(option: object) -> object:
    return option_text(option) if isinstance(option, str | Enum) else None


def _are_numbers(values: Sequence[object]) -> TypeGuard[Sequence[float]]:
    return all(isinstance(value, int | float) for value in values)
