import asyncio
import pickle
import threading

import pytest

from dsh_judgment import AsyncHostModelJudge, HostModelJudge, JudgmentError, Quota
from tests.judgment.backends.test_host_model import TEXT
from tests.judgment.conftest import Blocking
from tests.judgment.samples import QUESTIONS, TICKET, Team


def model(messages):
    return TEXT


@pytest.fixture
def host(mode):
    opened = []

    def open_judge(function, **options):
        async def complete(messages):
            return function(messages)

        sync = mode == "sync"
        opened.append(
            HostModelJudge(function, **options)
            if sync
            else Blocking(AsyncHostModelJudge(complete, **options))
        )
        return opened[-1]

    yield open_judge
    for judge in opened:
        judge.close()


def error_of(judge, **options):
    with pytest.raises(JudgmentError) as caught:
        judge.ask(TICKET, QUESTIONS, **options)
    return caught.value


def test_one_ask_is_one_call_and_is_in_the_ledger(host, ledger_rows):
    seen = []
    judge = host(lambda messages: seen.append(messages) or TEXT, model="m", purposes=["triage"])
    result = judge.ask(TICKET, QUESTIONS, purpose="triage")
    assert result.answer(QUESTIONS["team"]).option_id is Team.IT
    assert (result.provider, result.model, result.usage.input_tokens) == ("host-model", "m", None)
    (messages,) = seen
    assert (messages[0]["role"], messages[-1]["role"]) == ("system", "user")
    assert TICKET in messages[-1]["content"]
    dispatch, settled = ledger_rows()
    assert (dispatch["protocol"], dispatch["purpose"]) == ("host-model", "triage")
    assert (settled["outcome"], settled["fingerprint"]) == ("ok", result.fingerprint)
    assert host(model, model="n").fingerprint(TICKET, QUESTIONS) != result.fingerprint


def test_a_function_that_edits_its_messages_changes_no_later_ask(host):
    seen = []
    judge = host(lambda messages: seen.append(messages[0].pop("content")) or TEXT)
    assert judge.ask(TICKET, QUESTIONS).fingerprint == judge.ask(TICKET, QUESTIONS).fingerprint
    assert seen[0] == seen[1]


def test_quota_and_ledger_options(host, ledger_rows):
    judge = host(model, quota=Quota(calls_per_hour=1), ledger=False)
    judge.ask(TICKET, QUESTIONS)
    assert error_of(judge).code == "quota-exceeded"
    assert not ledger_rows()


@pytest.mark.parametrize("returned", [None, {"q1": 1}, "Sorry, no.", "\ud800", TEXT[:-5]])
def test_anything_but_the_answers_is_rejected(host, returned):
    assert error_of(host(lambda _: returned)).code == "invalid-response"


def test_the_functions_exceptions(host):
    limited = JudgmentError("slow down")
    limited.code = "rate-limited"
    for raised, code in [(KeyError(TICKET), "internal"), (TimeoutError(), "timeout")]:

        def fail(_, raised=raised):
            raise raised

        error = error_of(host(fail))
        assert (error.code, TICKET in str(error)) == (code, False)
        assert error.__cause__ is not None
    assert error_of(host(lambda _: fail(_, limited))) is limited


def test_a_stuck_function_is_left_behind():
    release = threading.Event()
    with HostModelJudge(lambda _: release.wait(60), timeout_ms=30) as judge:
        assert error_of(judge).code == "timeout"
    release.set()


@pytest.mark.anyio
async def test_an_async_function_is_cancelled(ledger_rows):
    async with AsyncHostModelJudge(lambda _: asyncio.sleep(60)) as judge:
        with pytest.raises(JudgmentError, match="timed out"):
            await judge.ask(TICKET, QUESTIONS, timeout_ms=20)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(judge.ask(TICKET, QUESTIONS), 0.02)
    assert [row["outcome"] for row in ledger_rows()[1::2]] == ["error", "cancelled"]


def test_misuse_is_named():
    with pytest.raises(TypeError, match="AsyncHostModelJudge"):
        HostModelJudge(asyncio.sleep)
    with pytest.raises(JudgmentError, match="not async"):
        asyncio.run(AsyncHostModelJudge(model).ask(TICKET, QUESTIONS))
    with pytest.raises(TypeError, match="'timeout'"):
        HostModelJudge(model, timeout=5)
    with pytest.raises(JudgmentError, match="timeoutMs"):
        HostModelJudge(model, timeout_ms=0)
    with pytest.raises(TypeError, match="no presets"):
        HostModelJudge.preset("local")


def test_it_pickles_with_its_options():
    with pickle.loads(pickle.dumps(HostModelJudge(model, model="m"))) as copy:
        assert copy.ask(TICKET, QUESTIONS).model == "m"


def test_a_rejection_is_recorded_whatever_the_questions_name(host, ledger_rows):
    with pytest.raises(JudgmentError, match="probability-range"):
        host(lambda messages: '{"q1": 7}').ask(TICKET, {"file\udce9": QUESTIONS["urgent"]})
    assert ledger_rows()[-1]["errorCode"] == "invalid-response"
