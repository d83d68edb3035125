"""A consumer's loop: which element of a page should an agent use next?

It imports the contract alone, so it runs on any judge. The judge gives probabilities, and every
decision about them is made here. To try it, call `next_step(Client(), page)`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from dsh_judgment_contract import (
    API_VERSION,
    MAX_CHOICE_OPTIONS,
    Choice,
    Judge,
    JudgmentError,
    Noul,
    Questions,
)

PURPOSE = "browser.action"
SURE = 0.8
FEWEST_OPTIONS = 4
MAX_ASKS = 8


class Page(Protocol):
    def snapshot(self) -> tuple[str, Mapping[str, str]]:
        """The goal and the page as text, and its elements by id, most promising first."""


@dataclass(frozen=True)
class Step:
    action: Literal["use", "stop", "fall-back"]
    detail: str
    """The element's id, or the reason."""


def next_step(judge: Judge, page: Page) -> Step:
    if judge.api_version != API_VERSION:
        return Step("fall-back", "the judge keeps another version of the contract")
    # This sends nothing. It says that the purpose resolves, not that a key works.
    route = judge.status().purposes.get(PURPOSE)
    if route is None or not route.usable:
        return Step("fall-back", f"no judge serves {PURPOSE}")

    limit = MAX_CHOICE_OPTIONS
    for _ in range(MAX_ASKS):
        try:
            if step := decide(judge, page, limit):
                return step
        except JudgmentError as error:
            broken = error.validation
            if broken is None or broken.rule != "distribution-normalized":
                return Step("fall-back", error.code)
            # Many rounded probabilities lose their sum. Ask about fewer, and never rescale.
            limit = min(16, (broken.option_count or limit) // 2)
            if limit < FEWEST_OPTIONS:
                return Step("fall-back", broken.rule)
    return Step("fall-back", "the page keeps changing")


def decide(judge: Judge, page: Page, limit: int) -> Step | None:
    """One batch, for one paid call. None if the page changed while the judge was thinking."""
    state, questions, done, target = look(page, limit)
    result = judge.ask(state, questions, purpose=PURPOSE, timeout_ms=5000)

    state_now, questions_now, *_ = look(page, limit)
    if judge.fingerprint(state_now, questions_now, purpose=PURPOSE) != result.fingerprint:
        return None

    finished, element = result.answer(done), result.answer(target)
    if finished.kind == "abstain":
        return Step("fall-back", finished.reason)
    if finished.probability >= SURE:
        return Step("stop", "the goal is reached")
    if element.kind == "abstain":
        return Step("fall-back", element.reason)
    if element.option_id == "none" or element.probabilities[element.option_id] < SURE:
        return Step("fall-back", "no element stands out")
    return Step("use", element.option_id)


def look(page: Page, limit: int) -> tuple[str, Questions, Noul, Choice[str]]:
    state, elements = page.snapshot()
    # A choice always picks something, so give it a way out.
    options = dict(list(elements.items())[: limit - 1]) | {"none": "None of these"}
    done: Noul = {"kind": "noul", "prompt": "The goal has been reached."}
    target: Choice[str] = {"kind": "choice", "prompt": "Which element is next?", "options": options}
    return state, {"done": done, "target": target}, done, target
