import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as budget
from hypothesis import strategies as st

from dsh_judgment import Client, JudgmentError
from tests.judgment.samples import QUESTIONS, TICKET, URL, answer_well, reply, settings

START = 1_800_000_000


@pytest.fixture
def clock(monkeypatch):
    now = [START]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


@pytest.fixture
def route(respx_mock):
    return respx_mock.post(URL).respond(json=reply())


def refusal(judge, **options):
    """The quota's error, or None if the call was sent."""
    try:
        judge.ask(TICKET, QUESTIONS, **options)
    except JudgmentError as error:
        return error if error.code == "quota-exceeded" else None
    return None


def test_it_says_which_quota_and_when_it_frees_up(connect, route, clock, ledger_rows):
    judge = connect(settings(quota={"callsPerHour": 2}))
    for _ in range(2):
        assert not refusal(judge)
        clock[0] += 600
    error = refusal(judge)
    assert "connection 'main' has used its quota of 2 callsPerHour; it frees up in 40 min" in str(
        error
    )
    assert (error.retryable, route.call_count, len(ledger_rows())) == (False, 2, 4)
    assert judge.health().error.code == "quota-exceeded"
    clock[0] += error.retry_after_ms / 1000 - 0.01
    assert refusal(judge)
    clock[0] += 0.01
    assert [bool(refusal(judge)) for _ in range(2)] == [False, True]


def test_a_call_counts_against_both_its_quotas_or_neither(route):
    purposes = {"rare": {"connection": "main", "quota": {"callsPerHour": 1}}}
    judge = Client(settings(quota={"callsPerHour": 3}) | {"purposes": purposes})
    assert not refusal(judge, purpose="rare")
    assert all("purpose 'rare'" in str(refusal(judge, purpose="rare")) for _ in range(5))
    assert [bool(refusal(judge)) for _ in range(3)] == [False, False, True]


def test_tokens_count_as_calls_settle(route):
    judge = Client(settings(quota={"inputTokensPerHour": 1000}))
    assert [bool(refusal(judge)) for _ in range(4)] == [False, False, False, True]
    assert "1000 inputTokensPerHour" in str(refusal(judge))


def test_unknown_usage_counts_as_the_requests_bytes(route):
    route.respond(json=reply(usage=None))
    Client(settings()).ask(TICKET, QUESTIONS)
    size = len(route.calls.last.request.content)
    judge = Client(settings(quota={"inputTokensPerHour": 2 * size}))
    assert [bool(refusal(judge)) for _ in range(3)] == [False, False, True]


def test_a_clock_set_back_neither_frees_nor_freezes_it(route, clock):
    judge = Client(settings(quota={"callsPerHour": 1}))
    assert not refusal(judge)
    clock[0] -= 86_400
    assert refusal(judge)
    clock[0] += 3602
    assert not refusal(judge)


def test_damaged_counts_refuse_the_call(route, home):
    judge = Client(settings(quota={"callsPerHour": 9}))
    assert not refusal(judge)
    (counts,) = (home / "judgment-quota").iterdir()
    counts.write_text("scribbles")
    assert f"{counts} is damaged" in str(refusal(judge))


@budget(max_examples=40, suppress_health_check=list(HealthCheck))
@given(gaps=st.lists(st.sampled_from([0, 1, 599, 1800, 3599, 3600, 3601, 9000]), max_size=25))
def test_it_agrees_with_a_list_of_calls(route, clock, tmp_path_factory, gaps):
    judge = Client(settings(quota={"callsPerHour": 3}), home=tmp_path_factory.mktemp("home"))
    sent = []
    for gap in gaps:
        clock[0] += gap
        has_room = sum(clock[0] - at <= 3600 for at in sent) < 3
        assert (refusal(judge) is None) == has_room
        sent += [clock[0]] * has_room


def test_racing_threads(serve):
    server = serve(answer_well)
    judge = Client(settings(server.url, quota={"callsPerHour": 50}))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda _: refusal(judge), range(200))).count(None) == 50
    assert len(server.requests) == 50


def test_eight_racing_processes_and_a_restart(serve):
    server = serve(answer_well)
    config = settings(server.url, quota={"callsPerHour": 100}) | {"ledger": {"enabled": False}}
    program = f"""
import sys, dsh_judgment
judge = dsh_judgment.Client({config})
judge.health()
print(flush=True)
sys.stdin.read()
for _ in range(60):
    judge.health()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(8)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0] * 8
    assert refusal(Client(config))
    assert len(server.requests) == 100


def test_a_call_that_is_taken_back_later_frees_no_other(clock):
    def fail_slowly_once(request):
        if clock[0] > START:
            return httpx.Response(200, json=reply())
        clock[0] += 5
        raise httpx.ConnectError("refused")

    http = httpx.Client(transport=httpx.MockTransport(fail_slowly_once))
    with Client(settings(quota={"callsPerHour": 1}), http_client=http) as judge:
        assert [refusal(judge), refusal(judge)] == [None, None]
        clock[0] += 3598
        assert refusal(judge)
