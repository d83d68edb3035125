"""Misuses that must fail. Both checkers report an ignore comment that was not needed."""

from enum import Enum

from dsh_judgment import AsyncClient, Client, choice, noul, score
from dsh_judgment_contract import Judge, NoulAnswer, Result


class Team(Enum):
    BILLING = "billing"
    TECHNICAL = "technical"


def abstain_is_not_handled(result: Result) -> None:
    print(result.answer(noul("Urgent?")).probability)  # type: ignore
    print(result.answer(choice("Who?", Team)).option_id)  # type: ignore
    print(result.answer(score("How?", ["low", "high"])).value)  # type: ignore


def an_enum_is_taken_for_text(result: Result) -> None:
    answer = result.answer(choice("Who?", Team))
    if answer.kind == "choice":
        print(answer.probabilities["billing"])  # type: ignore


def an_answer_is_changed(answer: NoulAnswer) -> None:
    answer.probability = 1.0  # type: ignore


def the_request_is_wrong(judge: Judge) -> None:
    judge.ask(42, {"q": noul("Urgent?")})  # type: ignore
    judge.ask("text", {"q": {"kind": "choice", "prompt": "Who?"}})  # type: ignore
    judge.ask("text", {"q": noul("Urgent?")}, "purpose")  # type: ignore
    choice("How many?", [1, 2])  # type: ignore
    score("How much?", Team)  # type: ignore


not_sync: Judge = AsyncClient()  # type: ignore
Client.preset("typesafe", api_key="secret")  # type: ignore
Client.preset("no-such-vendor")  # type: ignore
