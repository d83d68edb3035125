"""Merging concurrent asks about one state into one request."""

import time
from collections.abc import Hashable
from functools import partial
from math import ceil
from typing import Any

import msgspec
from msgspec.structs import replace

from dsh_judgment._answers.documents import result_document
from dsh_judgment._errors import Validation, own_words
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import check_state, encode, with_images
from dsh_judgment_contract import AsyncJudge, Image, Judge, JudgmentError, Question, Result
from dsh_support.drivers import Flow

from .base import Arguments, AsyncWrapper, J, NotSent, Put, SyncWrapper, Wrapper, check_positive
from .bill import Bill, reports_a_charge
from .flights import Event, Flight, Flights, Follow, Lead, WaitFor
from .limits import limits_of, settings_under
from .sharing import elapsed_ms, own_error, own_result


class _Member:
    """One caller's part in a merged request."""

    def __init__(self, ask: Arguments, max_questions: int) -> None:
        self.ask = ask
        self.max_questions = max_questions
        self.started = time.perf_counter()
        batch = check_questions(ask.questions)
        self.questions: dict[str, Question] = batch.questions
        self.wordings = {name: encode(question) for name, question in batch.checked.items()}
        self.sent_as: dict[str, str] = {}
        self.present = True
        self.bill = Bill()
        """Of a merged request that was refused, which may have timed out on an earlier attempt."""

    def remaining(self) -> Arguments:
        """The ask, less the time that it has waited."""
        if (timeout_ms := self.ask.timeout_ms) is None:
            return self.ask
        return replace(self.ask, timeout_ms=max(1, ceil(timeout_ms - elapsed_ms(self.started))))


class _Group(Flight):
    def __init__(self, landed: Event, full: Event) -> None:
        super().__init__(landed)
        self.full = full
        self.members: list[_Member] = []
        self.distinct: set[tuple[str, bytes]] = set()
        self.merged = False
        self.document: dict[str, Any] | None = None

    def merge(self) -> dict[str, Question]:
        """Names are kept where they can be. The same question under the same name is sent once."""
        own_names = {name for member in self.members for name in member.questions}
        names: dict[tuple[str, bytes], str] = {}
        questions: dict[str, Question] = {}
        for member in self.members:
            for name, wording in member.wordings.items():
                if (name, wording) not in names:
                    free, number = name, len(questions)
                    while free in questions or (free != name and free in own_names):
                        number += 1
                        free = f"{name}_{number}"
                    names[name, wording] = free
                    questions[free] = member.questions[name]
                member.sent_as[name] = names[name, wording]
        return questions


class _Coalescing(Wrapper[J]):
    def __init__(self, judge: J, *, window_ms: float = 10, max_questions: int = 64) -> None:
        super().__init__(judge)
        check_positive(window_ms=window_ms, max_questions=max_questions)
        self._window_ms = window_ms
        self._max_questions = max_questions
        self._groups = Flights[_Group]()

    def _answer(self, ask: Arguments) -> Flow[Result]:
        if not ask.is_well_formed():
            return (yield from Put(ask, self.judge))
        limit = limits_of(settings_under(self.judge, ask.purpose, ask.connection)).questions
        # Both raise for an invalid question, before it can join the others.
        fingerprint = ask.fingerprint(self.judge)
        member = _Member(ask, min(self._max_questions, limit or self._max_questions))
        if len(member.questions) >= member.max_questions:
            return (yield from Put(ask, self.judge))
        if (result := (yield from self._together(member, fingerprint))) is not None:
            return result
        return (yield from member.bill.pay_for(Put(member.remaining(), self.judge)))

    def _together(self, member: _Member, fingerprint: str) -> Flow[Result | None]:
        """The member's result, or None if it has to ask alone."""
        ask = member.ask
        checked = check_state(ask.state)
        state = ask.state if isinstance(ask.state, str) else encode(checked.content)
        tags = frozenset((ask.attribution or {}).items())
        key = (self._event_loop(), state, ask.purpose, ask.connection, ask.timeout_ms, tags)
        group, leads = self._join(key, member)
        try:
            if leads:
                close = partial(self._groups.close, key, group)
                pays = yield from Lead(group, self._send(key, group, state, checked.images), close)
            else:
                pays = yield from Follow(group)
        finally:
            member.present = False
        outcome = group.outcome
        if outcome is None or (isinstance(outcome, NotSent) and not leads):
            return None
        if group.merged and isinstance(outcome, JudgmentError) and _blames_the_request(outcome):
            if pays:
                member.bill.add(outcome)
            return None
        if isinstance(outcome, Exception):
            raise _named(own_error(outcome, fingerprint, pays, member.started), member)
        if not group.merged:
            return outcome
        document = group.document = group.document or result_document(outcome)
        answers = {name: document["answers"].get(sent) for name, sent in member.sent_as.items()}
        document = document | {"answers": answers, "fingerprint": fingerprint}
        return own_result(document, member.questions, pays, member.started)

    def _join(self, key: Hashable, member: _Member) -> tuple[_Group, bool]:
        groups, wordings = self._groups, member.wordings.items()
        with groups.lock:
            group = groups.open.get(key)
            if group and len(group.distinct.union(wordings)) > member.max_questions:
                group.full.set()
                group = None
            leads = group is None
            group = groups.open[key] = group or _Group(self._new_event(), self._new_event())
            group.members.append(member)
            group.distinct.update(wordings)
            if len(group.distinct) >= member.max_questions:
                group.full.set()
        return group, leads

    def _send(
        self, key: Hashable, group: _Group, state: str | bytes, images: dict[str, Image]
    ) -> Flow[Result]:
        timeout_ms = group.members[0].ask.timeout_ms
        window_ms = min(self._window_ms, timeout_ms / 4) if timeout_ms else self._window_ms
        yield from WaitFor(group.full, window_ms / 1000)
        self._groups.close(key, group)
        group.members = [member for member in group.members if member.present]
        ask = group.members[0].remaining()
        if len(group.members) > 1:
            group.merged = True
            # A copy, since the first member may be cancelled and then edit its state.
            copy = state if isinstance(state, str) else msgspec.json.decode(state)
            copy = with_images(copy, images) if images else copy
            ask = replace(ask, state=copy, questions=group.merge())
        return (yield from Put(ask, self.judge))


def _blames_the_request(error: JudgmentError) -> bool:
    """Whether one member's question, or the sum of them, may have been refused, at no cost."""
    return error.code in ("invalid-request", "too-large") and not reports_a_charge(error)


def _named(error: Exception, member: _Member) -> Exception:
    """The error under this member's names, with nothing of another's questions in it."""
    if not (isinstance(error, JudgmentError) and member.sent_as):
        return error
    # Whatever the server wrote may be about any member's question.
    message = own_words(str(error))
    if broken := error.validation:
        own_names = {sent: name for name, sent in member.sent_as.items()}
        name, detail = own_names.get(broken.question_id or ""), own_words(broken.detail)
        if name is None and broken.question_id is not None:
            detail = "a merged request failed on another caller's question"
            message = f"{detail} ({broken.rule})"
        elif name != broken.question_id:
            message = message.replace(repr(broken.question_id), repr(name), 1)
        numbers = (broken.option_count, broken.sum, broken.tolerance)
        error.validation = Validation(broken.rule, name, detail, *numbers)
    error.args = (message,)
    return error


class Coalescing(_Coalescing[Judge], SyncWrapper):
    """Sends concurrent asks about one state as one request, so that the state is paid for once.

    Each caller gets its own answers. One result is `live` and carries the usage of the whole
    request, and the others are `shared`.

    Args:
        judge: The judge that gets the merged request.
        window_ms: How long the first ask waits for others. The wait counts against a call's
            `timeout_ms`, and takes at most a quarter of it.
        max_questions: A request leaves as soon as it has this many. An ask this large goes alone.

    Raises:
        ValueError: An option is not a number above 0.
    """


class AsyncCoalescing(_Coalescing[AsyncJudge], AsyncWrapper):
    """`Coalescing` for asyncio. The request is cancelled only when all its callers are."""
