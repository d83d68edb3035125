"""Reviews that the answer does not wait for, and reviewing only a sample of turns."""

import asyncio
import contextvars
import itertools
import os
import subprocess
import sys
import threading

import httpx
import pytest

from dsh_reviewer import (
    AsyncReviewer,
    ChatScorer,
    FunctionScorer,
    QueueCounts,
    Reviewer,
    SettingsError,
    ToolResult,
    read_history,
)
from tests.reviewer.scripted import Script, chat_reply, scoring, turn, verdict


class Gate(Script):
    """A scorer's model that answers only once it is opened."""

    def __init__(self, *answers):
        super().__init__(*answers)
        self.reached, self.open = threading.Event(), threading.Event()

    def __call__(self, messages):
        self.reached.set()
        assert self.open.wait(20)
        return super().__call__(messages)


def recorded():
    return [(entry.decision, entry.error) for entry in read_history()][::-1]


def test_the_answer_does_not_wait_and_closing_does(make, configure):
    configure(maxChallenges=3, onError="raise")
    gate, agent, reviews = Gate(40), Script("Fast."), []
    reviewer = make(FunctionScorer(gate), background=True, on_review=reviews.append)
    outcome = reviewer.run(agent, "Hi")
    assert (outcome.answer, outcome.decision, outcome.score) == ("Fast.", "queued", None)
    assert (reviewer.queue, recorded()) == (QueueCounts(pending=1, finished=0, dropped=0), [])
    gate.open.set()
    reviewer.close()
    assert [(review.decision, review.score) for review in reviews] == [("capped", 40)]
    assert reviews[0].message_id == outcome.reviews[0].message_id
    assert (reviewer.queue.finished, recorded(), len(agent.calls)) == (1, [("capped", None)], 1)


def test_later_edits_do_not_change_what_is_scored(make):
    gate = Gate(90)
    reviewer = make(FunctionScorer(gate, own_model=True), background=True, concurrency=1)
    reviewer.review(turn())
    prompts, rubric, tools = ["Asked"], ["Be kind"], [ToolResult(name="t", output="Found")]
    reviewer.review(turn(prompts=prompts, rubric=rubric, tool_results=tools))
    for each in (prompts, rubric, tools):
        each.clear()
    gate.open.set()
    reviewer.close()
    assert all(word in str(gate.calls[1]) for word in ("Asked", "Be kind", "Found"))


def test_a_full_queue_drops_and_says_so(make, caplog):
    gate = Gate(90)
    reviewer = make(FunctionScorer(gate), background=True, max_pending=2)
    outcomes = [reviewer.run(Script("Fast."), "Hi") for _ in range(5)]
    assert [each.decision for each in outcomes] == ["queued"] * 2 + ["unscored"] * 3
    assert {each.answer for each in outcomes} == {"Fast."}
    gate.open.set()
    reviewer.close()
    assert reviewer.queue == QueueCounts(pending=0, finished=2, dropped=3)
    assert recorded() == [("unscored", "dropped")] * 3 + [("pass", None)] * 2
    assert "the queue is full" in caplog.text


def test_closing_gives_up_on_record(make):
    gate = Gate(90)
    options = {"concurrency": 1, "drain_timeout_s": 0, "on_review": lambda _: gate.open.set()}
    reviewer = make(FunctionScorer(gate), background=True, **options)
    for number in range(3):
        reviewer.review(turn(turn=number))
    assert gate.reached.wait(20)
    reviewer.close()
    assert reviewer.queue == QueueCounts(pending=0, finished=1, dropped=2)
    assert sorted(recorded()) == [("pass", None)] + [("unscored", "dropped")] * 2


@pytest.mark.parametrize("failure", [OSError("sk-1"), SystemExit("sk-1"), "No verdict."])
def test_no_failure_reaches_the_host(make, failure, configure, caplog):
    configure(onError="raise")
    reviewer = make(scoring(failure, failure, 90), background=True, on_review=lambda _: 1 / 0)
    for _ in range(3):
        assert reviewer.run(Script("Fast."), "Hi").answer == "Fast."
        reviewer.close()
    assert (reviewer.queue.finished, recorded()[-1]) == (3, ("pass", None))
    assert "sk-1" not in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
def test_the_callers_context_carries_over(make, is_async):
    trace, seen = contextvars.ContextVar("trace"), []

    def score(messages):
        seen.append(trace.get())
        return verdict(90)

    async def ascore(messages):
        return score(messages)

    trace.set("t1")
    scorer = FunctionScorer(ascore if is_async else score)
    reviewer = make(scorer, background=True, on_review=score)
    reviewer.review(turn())
    reviewer.close()
    assert seen == ["t1", "t1"]


@pytest.mark.parametrize("pause_s", [0, 0.01])
def test_an_async_scorer_finishes_on_each_loop_that_ends(pause_s):
    loops, scored_on = [], []

    async def score(messages):
        await asyncio.sleep(0.03)
        scored_on.append(asyncio.get_running_loop())
        return verdict(90)

    async def main():
        loops.append(asyncio.get_running_loop())
        await reviewer.review(turn())
        await asyncio.sleep(pause_s)

    reviewer = AsyncReviewer(FunctionScorer(score), background=True)
    for _ in range(3):
        asyncio.run(main())
    assert (scored_on, recorded()) == (loops, [("pass", None)] * 3)


@pytest.mark.parametrize("awaits", [False, True])
def test_any_other_scorer_outlives_the_loop(awaits):
    gate = Gate(90)
    score = (lambda messages: asyncio.sleep(0, gate(messages))) if awaits else gate
    reviewer = AsyncReviewer(FunctionScorer(score), background=True)
    for _ in range(3):
        asyncio.run(reviewer.review(turn()))
    gate.open.set()
    asyncio.run(reviewer.aclose())
    assert recorded() == [("pass", None)] * 3


def test_a_chat_scorer_with_an_async_client(serve):
    url = serve(lambda exchange: exchange.reply(chat_reply(verdict(90)))).url

    async def main():
        async with httpx.AsyncClient(verify=False) as client:
            scorer = ChatScorer(base_url=f"{url}/v1", model="m", http_client=client)
            async with AsyncReviewer(scorer, background=True) as reviewer:
                await reviewer.review(turn())

    asyncio.run(main())
    assert recorded() == [("pass", None)]


PROGRAM = """
import asyncio, multiprocessing, os, time
from dsh_reviewer import AsyncReviewer, FunctionScorer, Reviewer

def score(messages):
    time.sleep(0.1)
    return '{"reason": "Fine.", "score": 90}'

async def ascore(messages):
    return await asyncio.to_thread(score, messages)

reviewer = Reviewer(FunctionScorer(score), background=True, concurrency=1)
ask = lambda session: reviewer.run(lambda _: "Fast.", "Hi", session_id=session)
ask("a"), ask("b")
"""
ENDINGS = {
    "exit": "ask('c')",
    "stopped loop": """
later = AsyncReviewer(FunctionScorer(ascore), background=True)
asyncio.new_event_loop().run_until_complete(later.run(lambda _: "Fast.", "Hi", session_id="c"))
""",
    "fork": "os.wait() if os.fork() else ask('c')",
    "worker": "multiprocessing.get_context('fork').Process(target=ask, args='c').start()",
    "pool that is joined": """
def work(session):
    ask(session)

pool = multiprocessing.get_context('fork').Pool(1)
pool.map(work, "c"), pool.close(), pool.join()
""",
    "pool that is terminated, after each task has drained": """
def work(session):
    with reviewer:
        ask(session)

with multiprocessing.get_context('fork').Pool(1) as pool:
    pool.map(work, "c")
""",
    "SIGTERM with a handler that exits": """
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
ask("c"), signal.raise_signal(signal.SIGTERM)
""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_never_closes_loses_and_repeats_nothing(ending):
    if "fork" in ENDINGS[ending] and not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    subprocess.run([sys.executable, "-c", PROGRAM + ENDINGS[ending]], check=True, timeout=60)
    assert sorted((e.session_id, e.score) for e in read_history()) == [(s, 90) for s in "abc"]


def test_a_turn_is_sampled_whole(make):
    numbers = itertools.count()
    reviewer = make(scoring(40), sample=0.5, max_challenges=2)
    outcomes = [reviewer.run(lambda _: f"{next(numbers)}", "Hi", session_id="s") for _ in range(60)]
    courses = [tuple(review.decision for review in each.reviews) for each in outcomes]
    assert set(courses) == {("skipped",), ("steer", "steer", "capped")}
    assert len(recorded()) == 3 * (60 - courses.count(("skipped",)))


def test_every_process_samples_the_same_turns_of_a_hosts_loop(make):
    def chosen(reviewer, reply):
        return [n for n in range(400) if reviewer.review(turn(reply, turn=n)).score]

    first = chosen(make(scoring(40), sample=0.1), "Draft")
    assert 25 < len(first) < 55
    assert chosen(make(scoring(90), sample=0.1), "Revision") == first
    assert chosen(make(scoring(90), sample=0), "Revision") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"sample": bad}, "sample must be a share") for bad in (10, -1, "0.1", True, None)),
        ({"sample": float("nan")}, "from 0 to 1"),
        ({"background": "false"}, "background must be True or False"),
        ({"max_pending": 0}, "max_pending must be a whole number"),
        ({"concurrency": 1.5}, "concurrency must be a whole number"),
        ({"background": True, "max_challenges": 2}, "max_challenges=2 cannot go with"),
        ({"background": True, "on_error": "raise"}, "leave one of them out"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(SettingsError, match=message):
        Reviewer(scoring(90), **options)
