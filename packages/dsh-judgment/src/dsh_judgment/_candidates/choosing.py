"""One choice among any number of options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from math import ceil
from typing import Any, Generic, TypeAlias, Unpack

from dsh_judgment._client.kinds import check_kind
from dsh_judgment._errors import bad_request
from dsh_judgment._questions.builders import K, choice, noul
from dsh_judgment._questions.checks import check_long_choice, option_text
from dsh_judgment._questions.content import check_state, encode
from dsh_judgment_contract import (
    MIN_CHOICE_OPTIONS,
    Abstain,
    AsyncJudge,
    ChoiceAnswer,
    Content,
    Judge,
    JudgmentError,
    State,
    Usage,
)
from dsh_support.drivers import Flow, arun, run

from .packing import Asker, Options

Candidates: TypeAlias = Mapping[K, Content | None] | Sequence[K] | type[K]

_SHORTLIST = 16
"""Few enough that probabilities which are each rounded to two decimals nearly always sum to 1."""
_DISTRIBUTION_RULES = ("distribution-normalized", "distribution-complete")


@dataclass(frozen=True)
class Chosen(Generic[K]):
    """What `choose` returns.

    Attributes:
        answer: The deciding choice, or an abstention. After a shortlist, its `probabilities` cover
            only the options of the last round.
        usage: The total of every request, including any that was rejected.
    """

    answer: ChoiceAnswer[K] | Abstain
    usage: Usage
    _asked: bytes = field(repr=False)

    def is_current(self, state: State, options: Candidates[Any]) -> bool:
        """Whether the state and the options, in any order, are still those that were judged."""
        return _digest(state, choice("", options)["options"]) == self._asked


def choose(
    judge: Judge,
    state: State,
    prompt: Content,
    options: Candidates[K],
    *,
    always_offer: Sequence[K] = (),
    **settings: Unpack[Options],
) -> Chosen[K]:
    """Choose among any number of options, in one request where one will do.

    If there are too many for the judge, or their distribution is rejected, each option gets a
    yes-or-no question. The likeliest 16 then meet in a choice, and half as many after each
    further rejection. An option's position never decides whether it goes on.

    Args:
        judge: Any judge. Requests to it are paced and retried as by `ask_many`.
        state: What the choice is about.
        prompt: What to choose by.
        options: Two or more, as for `choice`: an Enum, a list of ids, or descriptions by id.
        always_offer: Options, such as "done" or "none of these", that are in the deciding round
            however the others are shortlisted.
        **settings: The keyword options of `ask_each`.

    Returns:
        The deciding answer, and the usage of all requests.

    Raises:
        JudgmentError: A request failed for good. It carries the usage of all requests.
    """
    check_kind(judge, False, "achoose")
    return run(_Contest(Asker(judge, state, **settings), prompt, options, always_offer).decide())


async def achoose(
    judge: AsyncJudge,
    state: State,
    prompt: Content,
    options: Candidates[K],
    *,
    always_offer: Sequence[K] = (),
    **settings: Unpack[Options],
) -> Chosen[K]:
    """`choose` for an async judge. Cancelling it cancels the requests in flight."""
    check_kind(judge, True, "choose")
    contest = _Contest(Asker(judge, state, **settings), prompt, options, always_offer)
    return await arun(contest.decide())


class _Contest:
    """The rounds of one `choose`."""

    def __init__(self, asker: Asker, prompt: Content, options: Any, always_offer: Any) -> None:
        self._asker = asker
        self._prompt = prompt
        self._options: Mapping[Any, Content | None] = choice(prompt, options)["options"]
        if len(self._options) < MIN_CHOICE_OPTIONS:
            detail = f"choose needs two options or more, not {len(self._options)}"
            raise bad_request("choice-arity", None, detail, len(self._options))
        check_long_choice(prompt, self._options)
        is_list = isinstance(always_offer, Collection) and not isinstance(always_offer, str)
        if not (is_list and all(option in self._options for option in always_offer)):
            raise bad_request("question-identity", None, "always_offer must be a list of options")
        self._always = list(dict.fromkeys(always_offer))
        self._fewest = max(MIN_CHOICE_OPTIONS, len(self._always) + 1)
        if min(self._fewest, len(self._options)) > asker.max_options:
            detail = f"always_offer fills the judge's {asker.max_options} options; list fewer"
            raise bad_request("choice-arity", None, detail, len(self._always))

    def decide(self) -> Flow[Chosen[Any]]:
        asked = _digest(self._asker.state, self._options)
        answer = yield from self._rounds()
        return Chosen(answer, self._asker.bill.usage(), asked)

    def _rounds(self) -> Flow[Any]:
        size = max(min(_SHORTLIST, self._asker.max_options), self._fewest)
        if (count := len(self._options)) <= self._asker.max_options:
            try:
                return (yield from self._ask_choices([list(self._options)]))[0]
            except JudgmentError as error:
                size = min(size, self._fewer_than(count, error))
        chances = yield from self._ask_nouls()
        while True:
            try:
                return (yield from self._narrow(chances, size))
            except JudgmentError as error:
                size = self._fewer_than(size, error)

    def _fewer_than(self, count: int, error: JudgmentError) -> int:
        """How many options to offer after `count` has failed. Raises if fewer cannot help."""
        rule = error.validation.rule if error.validation else None
        if count > self._fewest and (error.code == "too-large" or rule in _DISTRIBUTION_RULES):
            return max(count // 2, self._fewest)
        raise error

    def _ask_nouls(self) -> Flow[dict[Any, float | None]]:
        """How likely each option is to be right, judged alone. None where the judge abstains."""
        rivals = [option for option in self._options if option not in self._always]
        by_name = {f"option_{index}": option for index, option in enumerate(rivals)}
        questions = {name: noul(self._proposal(option)) for name, option in by_name.items()}
        answers = yield from self._asker.ask(questions, "option", by_name)
        return {by_name[n]: a.probability if a.kind == "noul" else None for n, a in answers.items()}

    def _proposal(self, option: Any) -> Content:
        text, description = option_text(option), self._options[option]
        return {
            "question": self._prompt,
            "proposed answer": text if description is None else {text: description},
            "task": "Is the proposed answer right?",
        }

    def _narrow(self, chances: Mapping[Any, float | None], size: int) -> Flow[Any]:
        """Decide by choices of at most `size` options. Too long a shortlist is split in groups."""
        places = size - len(self._always)
        left = _shortlist(chances, places)
        while len(left) > places:
            count = ceil(len(left) / size)
            # Dealt in turn, so that the likeliest options do not meet before the last round.
            groups = [left[start::count] for start in range(count)]
            answers = yield from self._ask_choices([group for group in groups if len(group) > 1])
            if abstention := next((each for each in answers if each.kind == "abstain"), None):
                return abstention  # Its group may hold the right option.
            left = [each.option_id for each in answers] + [g[0] for g in groups if len(g) == 1]
        return (yield from self._ask_choices([left + self._always]))[0]

    def _ask_choices(self, groups: list[list[Any]]) -> Flow[list[Any]]:
        names = ["choice"] if len(groups) == 1 else [f"group_{n}" for n in range(len(groups))]
        questions = {
            name: choice(self._prompt, {option: self._options[option] for option in group})
            for name, group in zip(names, groups, strict=True)
        }
        return list((yield from self._asker.ask(questions, "option", {})).values())


def _shortlist(chances: Mapping[Any, float | None], places: int) -> list[Any]:
    """The likeliest options, best first. It is longer than `places` if the nouls cannot decide."""
    # Sorted by their ids first, so that the caller's order breaks no tie.
    options = sorted(chances, key=option_text)
    known = {option: chance for option in options if (chance := chances[option]) is not None}
    unknown = [option for option in options if option not in known]
    ranked = sorted(known, key=known.__getitem__, reverse=True)
    kept = ranked[: max(places - len(unknown), ceil(places / 2))]
    # Options that tie with the last one kept go on as well, unless they are far behind the first.
    if kept and (last := known[kept[-1]]) >= known[kept[0]] / 2:
        kept = [option for option in ranked if known[option] >= last]
    return kept + unknown


def _digest(state: State, options: Mapping[Any, Content | None]) -> bytes:
    described = {
        option_text(option): options[option] for option in sorted(options, key=option_text)
    }
    return sha256(encode([check_state(state).content, described])).digest()
