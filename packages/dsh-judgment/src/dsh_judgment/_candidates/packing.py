"""Putting any number of questions about one state to a judge, in as few requests as fit."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from typing import TypeAlias, Unpack

from msgspec.structs import replace

from dsh_judgment._answers.results import Abstain
from dsh_judgment._bulk.connection import DEFAULT_ATTEMPTS, DEFAULT_CONCURRENCY, RowOutcome, Sender
from dsh_judgment._bulk.drivers import afinish_rows, finish_rows
from dsh_judgment._bulk.run import Run
from dsh_judgment._client.kinds import AskOptions, check_arguments
from dsh_judgment._config.schema import ProtocolName, Settings
from dsh_judgment._errors import excerpt
from dsh_judgment._questions.content import check_state, encode
from dsh_judgment._wrappers.base import Arguments
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment._wrappers.limits import limits_of, settings_under
from dsh_judgment_contract import (
    Answer,
    AsyncJudge,
    Judge,
    JudgmentError,
    Questions,
    State,
    Validation,
)
from dsh_support.accounts.attribution import in_force
from dsh_support.drivers import Flow, Step

_MAX_BYTES = 2**17
"""Of the questions in one request. About 32,000 tokens, which is half of what TypeSafe takes."""
_USUAL_MAX_QUESTIONS = 400
# These take time for each question, so a full request would outlast the connection's timeout.
_SLOW_MAX_QUESTIONS: dict[ProtocolName, int] = {"local": 8, "host-model": 32}
_ROUNDING_RULES = ("distribution-normalized", "argmax-consistent", "score-consistent")
"""A sound server that rounds breaks these now and then. Any other broken rule is a fault."""
_MOST_REJECTED = 0.1
"""The share of the items. Each rejection means paying again for the rest of its request."""

Group: TypeAlias = dict[str, int]
"""The questions of one request, and the size of each in bytes."""


class Options(AskOptions, total=False):
    """The keyword arguments of `Judge.ask`, and two of `ask_many`."""

    concurrency: int
    attempts: int


class Asker:
    """Asks about one state, over any number of rounds, and adds up what they cost."""

    def __init__(self, judge: Judge | AsyncJudge, state: State, **options: Unpack[Options]) -> None:
        self._new_sender = partial(
            Sender,
            options.pop("concurrency", DEFAULT_CONCURRENCY),
            options.pop("attempts", DEFAULT_ATTEMPTS),
            options.get("timeout_ms"),
            expected=("too-large", "invalid-response"),
        )
        check_arguments(judge, options)
        self._judge = judge
        route = options.get("purpose"), options.get("connection")
        connections = settings_under(judge, *route)
        self.max_options = limits_of(connections).options
        self._max_questions = min(map(_most_questions, connections), default=_USUAL_MAX_QUESTIONS)
        # A copy, so that every request is about the same state.
        self.state = check_state(state).snapshot()
        attribution = in_force(options.get("attribution"))
        self._arguments = Arguments(self.state, {}, *route, None, attribution)
        self.bill = Bill()
        self.rejected: dict[object, JudgmentError] = {}
        """By the caller's key, the errors that `ask` has turned into abstentions."""

    def ask(
        self, questions: Questions, noun: str, keys: Mapping[str, object]
    ) -> Flow[dict[str, Answer]]:
        """An answer to each question, in order. An error carries the usage of every request.

        `keys` gives the caller's item or option for each question that is about just one. An error
        names it. If rounding spoils its answer, it abstains, and the others are asked without it.
        It is not asked again itself, since asking until a reply passes would favour lucky samples.
        """
        sizes = {name: len(encode(question)) for name, question in questions.items()}
        answers: dict[str, Answer] = {}
        max_bytes, is_too_large = _MAX_BYTES, False
        groups = list(_groups(sizes, self._max_questions, max_bytes))
        while groups:
            # The state or one question may never fit. The largest request alone shows that.
            sent = groups[:1] if is_too_large else groups
            requests = [{name: questions[name] for name in group} for group in sent]
            run = Run(self._judge, self._ask_with, self._new_sender())
            outcomes = yield from _Send(run, requests)
            for outcome in outcomes:
                self.bill.add(outcome)
            again: list[Group] = []
            is_too_large = False
            culprits = [each.question_id for each in map(_spoiled, outcomes) if each]
            for group, outcome in zip(sent, outcomes, strict=False):
                if not isinstance(outcome, JudgmentError):
                    answers.update(outcome.answers)
                elif outcome.code == "too-large" and len(group) > 1:
                    max_bytes, is_too_large = min(max_bytes, sum(group.values()) // 2), True
                elif (spoiled := _spoiled(outcome)) and not spoiled.question_id and any(culprits):
                    again.append(group)  # `Coalescing` had merged it with a culprit's request.
                else:
                    name = self._set_aside(outcome, group, noun, keys)
                    answers[name] = Abstain("no-answer")
                    del group[name]
                    # In halves, so that a further rejection wastes less.
                    again += _groups(group, ceil(len(group) / 2), max_bytes)
            groups = again + groups[len(outcomes) :]
            if is_too_large:
                left = {name: size for name, size in sizes.items() if name not in answers}
                groups = list(_groups(left, self._max_questions, max_bytes))
                groups.sort(key=lambda group: sum(group.values()), reverse=True)
        return {name: answers[name] for name in questions}

    def _set_aside(
        self, error: JudgmentError, group: Group, noun: str, keys: Mapping[str, object]
    ) -> str:
        """The question that a failed request can be sent again without. Otherwise it raises."""
        name = _blamed(error, group)
        if name in keys and name in group:
            name_subject(error, noun, keys[name])
            if _spoiled(error):
                self.rejected[keys[name]] = error.with_traceback(None)  # Its frames hold the reply.
                if len(self.rejected) <= ceil(len(keys) * _MOST_REJECTED):
                    return name
                many = f"over {_MOST_REJECTED:.0%} of the answers were rejected"
                error.args = (f"{error}; {many}, so offer fewer levels or options",)
        raise self.bill.on_error(error)

    def _ask_with(self, questions: Questions) -> Arguments:
        return replace(self._arguments, questions=questions)


def _spoiled(outcome: RowOutcome) -> Validation | None:
    """The rule that a reply broke, if rounding can explain that."""
    broken = outcome.validation if isinstance(outcome, JudgmentError) else None
    return broken if broken and broken.rule in _ROUNDING_RULES else None


def _blamed(error: JudgmentError, group: Group) -> str | None:
    """The question that an error is about. A group that is too large has only one."""
    if error.code == "too-large":
        return next(iter(group))
    return error.validation.question_id if error.validation else None


def name_subject(error: JudgmentError, noun: str, key: object) -> None:
    """Say which of the caller's items or options an error is about."""
    subject = f"{noun} {excerpt(repr(key))}"
    if error.code == "too-large":
        subject += " does not fit in a request, even alone with the state; shorten one of them"
    error.args = (f"{subject}: {error}",)


def _most_questions(settings: Settings) -> int:
    usual = _SLOW_MAX_QUESTIONS.get(settings.protocol, _USUAL_MAX_QUESTIONS)
    return settings.max_questions or usual


def _groups(sizes: Group, max_count: int, max_bytes: int) -> Iterator[Group]:
    """Runs of questions that each fill a request. One that is larger goes alone."""
    group: Group = {}
    total = 0
    for name, size in sizes.items():
        if group and (len(group) == max_count or total + size > max_bytes):
            yield group
            group, total = {}, 0
        group[name] = size
        total += size
    if group:
        yield group


class _Send(Step[list[RowOutcome]]):
    """The outcomes of the first requests, in order. After a failure no more are started."""

    plan: Run[Questions]
    requests: Sequence[Questions]

    def run(self) -> list[RowOutcome]:
        return list(finish_rows(self.plan, iter(self.requests), self._take))

    async def arun(self) -> list[RowOutcome]:
        return [outcome async for outcome in afinish_rows(self.plan, self.requests, self._take)]

    def _take(self) -> Iterator[RowOutcome]:
        try:
            for outcome in self.plan.in_order():
                if isinstance(outcome, JudgmentError):
                    self.plan.end_input()
                yield outcome
        except JudgmentError as cause:
            yield cause
