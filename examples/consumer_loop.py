"""An agent's loop: which element of a page should it use next?

The judge gives probabilities, and every decision about them is made here. It runs on any judge,
and on a page with any number of elements. To try it, call `next_step(Client(), page)`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from dsh_judgment import Abstain, ChoiceAnswer, Judge, JudgmentError, choose

PURPOSE = "browser.action"
PROMPT = "Which element should be used next to reach the goal?"
# A choice always picks something, so it needs ways out.
WAYS_OUT = {"done": "None, since the goal is reached", "none": "None of these would help"}
SURE = 0.8
MAX_LOOKS = 3


class Page(Protocol):
    def snapshot(self) -> tuple[str, Mapping[str, str]]:
        """The goal and the page as text, and a description of each element by its id."""


@dataclass(frozen=True)
class Step:
    action: Literal["use", "stop", "fall-back"]
    detail: str
    """The element's id, or the reason."""


def next_step(judge: Judge, page: Page) -> Step:
    for _ in range(MAX_LOOKS):
        state, options = look(page)
        try:
            chosen = choose(
                judge, state, PROMPT, options, always_offer=list(WAYS_OUT), purpose=PURPOSE
            )
        except JudgmentError as error:
            return Step("fall-back", error.code)
        # The page may have changed while the judge was thinking.
        if chosen.is_current(*look(page)):
            return step_for(chosen.answer)
    return Step("fall-back", "the page keeps changing")


def look(page: Page) -> tuple[str, dict[str, str]]:
    state, elements = page.snapshot()
    return state, {**elements, **WAYS_OUT}


def step_for(answer: ChoiceAnswer[str] | Abstain) -> Step:
    if answer.kind == "abstain":
        return Step("fall-back", answer.reason)
    if answer.option_id == "none" or answer.probabilities[answer.option_id] < SURE:
        return Step("fall-back", "no element stands out")
    if answer.option_id == "done":
        return Step("stop", "the goal is reached")
    return Step("use", answer.option_id)
