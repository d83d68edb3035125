"""How `batch` tells a row's fault from the run's, and what the same command does next."""

import itertools
import json
import random
import signal
import socket
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from dsh_judgment import read_ledger
from dsh_judgment._client.core import PROBE_STATE
from tests.judgment.samples import answer_well, reply
from tests.judgment.tools.batching import batch, output, server_fixture, start, states, write_rows  # noqa: F401

FAULTS = {
    "firewall": (b"<html>Blocked</html>", 403),
    "crash": ({}, 500),
    "refusal": ({"error": {"message": "not this one"}}, 400),
    "maintenance": (b"<html>Back soon</html>", 200),
    "dear": ({"error": {"message": "this request needs more credits"}}, 402),
    "rerouted": (reply(model="another"), 200),
    "billed": (reply(urgent={"noul": 7}), 200),
}
OUTAGES = FAULTS | {"credit": ({"error": {"message": "credit balance is too low"}}, 400)}
BILLED = ("billed", "rerouted")


def by_name(exchange):
    """A state that starts with the name of a fault always meets it."""
    fault = FAULTS.get(exchange.json["state"].split()[0])
    exchange.reply(*fault) if fault else answer_well(exchange)


def rows_with(fault, bad, count):
    return [f"{fault if number in bad else 'fine'} {number}" for number in range(count)]


def failed_rows():
    return [row["row"] - 1 for row in output() if "error" in row]


@pytest.mark.parametrize("fault", ["firewall", "crash", "dear", "billed"])
@pytest.mark.parametrize(
    ("bad", "count"),
    [(range(100), 150), (range(50, 150), 150), (range(0, 200, 7), 200), ([4], 5), ([0, 2], 5)],
    ids=str,
)
def test_bad_rows_cost_only_themselves_and_the_job_is_then_finished(server, fault, bad, count):
    server.handler = by_name
    write_rows(rows_with(fault, bad, count))
    assert batch().exit_code == 0
    assert (len(output()), failed_rows()) == (count, list(bad))
    assert (batch().exit_code, failed_rows()) == (0, list(bad))
    assert sum(state.startswith("fine") for state in states(server)) == count - len(bad)
    server.handler, sent = answer_well, len(server.requests)
    assert batch().exit_code == 0
    if fault == "billed":
        assert (failed_rows(), len(server.requests)) == (list(bad), sent)
        assert batch("--retry-failed").exit_code == 0
    assert (failed_rows(), len(server.requests)) == ([], sent + len(bad))


def test_the_one_healthy_row_of_a_new_job_is_found_and_each_probe_is_in_the_ledger(server):
    server.handler = by_name
    write_rows(rows_with("firewall", set(range(80)) - {29}, 80))
    summary = json.loads(batch("--json").stdout)
    assert (summary["answered"], summary["failed"], summary["remaining"]) == (1, 79, 0)
    probes = sum(state.startswith(PROBE_STATE) for state in states(server))
    assert 0 < probes == sum(row.attribution == {"via": "probe"} for row in read_ledger()) < 9
    assert summary["costUsd"] == pytest.approx(0.0004 * (1 + probes))


@pytest.mark.parametrize("fault", ["crash", "rerouted"])
def test_a_job_with_bad_rows_finishes_with_one_attempt(server, fault):
    server.handler = by_name
    write_rows(rows_with(fault, [0, 20, 39], 40))
    assert (batch("--attempts=1").exit_code, failed_rows()) == (0, [0, 20, 39])


@pytest.mark.parametrize("outage", ["maintenance", "crash"])
@pytest.mark.parametrize(("up", "down"), [(15, 15), (3, 2), (40, 1)])
def test_outages_that_come_and_go_fail_no_row_for_good(server, outage, up, down):
    sent = itertools.count()
    server.handler = lambda e: (
        answer_well(e) if next(sent) % (up + down) < up else e.reply(*OUTAGES[outage])
    )
    write_rows(map(str, range(100)))
    batch("--concurrency=1")
    server.handler = answer_well
    assert (batch().exit_code, failed_rows(), len(output())) == (0, [], 100)


def test_a_probe_tells_a_last_bad_row_from_an_outage(server, monkeypatch):
    # This clock is coarse on Windows, so a failure and the probe after it can share a tick.
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() // 0.25 * 0.25)
    batch()
    write_rows(["a", "b", "c", "firewall 1"])
    server.handler = lambda exchange: exchange.reply(*FAULTS["maintenance"])
    ran = batch()
    assert (ran.exit_code, failed_rows()) == (1, [])
    assert "1 of 4 rows remain" in ran.stderr
    server.handler = by_name
    assert (batch().exit_code, failed_rows()) == (0, [3])
    row, probe = states(server)[5:]
    assert (row, probe.startswith(PROBE_STATE)) == ("firewall 1", True)


def test_the_summary_counts_each_attempt_whose_cost_is_unknown(server):
    sent = itertools.count()
    server.handler = lambda e: e.reply({}, 504) if next(sent) < 2 else answer_well(e)
    write_rows(["a"])
    summary = json.loads(batch("--json").stdout)
    assert (summary["costUsd"], summary["unpriced"]) == (pytest.approx(0.0004), 2)
    assert (output()[0]["usage"]["costUsd"], output()[0]["usage"]["complete"]) == (None, False)


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize(("healthy", "count"), [(0, 300), (60, 300), (2, 5)])
def test_an_outage_stops_the_run_which_the_same_command_finishes(server, outage, healthy, count):
    sent = itertools.count()
    server.handler = lambda e: answer_well(e) if next(sent) < healthy else e.reply(*OUTAGES[outage])
    write_rows(map(str, range(count)))
    ran = batch("--concurrency=16", "--json")
    assert (ran.exit_code, json.loads(ran.stdout)["remaining"]) == (1, count - healthy)
    assert sum("answers" in row for row in output()) == healthy
    assert (before := len(server.requests)) - healthy <= 50
    server.handler = answer_well
    assert (batch().exit_code, failed_rows(), len(output())) == (0, [], count)
    assert len(server.requests) - before == count - healthy


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_rows_that_always_fail_hold_up_no_resume_and_no_paid_answer(server):
    bad = range(0, 400, 5)
    write_rows(rows_with("crash", bad, 400))

    def interrupt_halfway(exchange):
        if exchange.json["state"] == "fine 201":
            process.send_signal(signal.SIGINT)
        by_name(exchange)

    server.handler = interrupt_halfway
    with start() as process:
        pass
    paid = {state for state in states(server) if state.startswith("fine")}
    assert process.returncode == 130
    assert {row["input"] for row in output() if "answers" in row} == paid
    assert (batch().exit_code, failed_rows(), len(output())) == (0, list(bad), 400)
    assert sum(state.startswith("fine") for state in states(server)) == 400 - len(bad)


def test_no_word_of_the_server_is_stored(server):
    server.handler = by_name
    write_rows(["refusal 1", "a", "b"])
    batch()
    assert failed_rows() == [0]
    assert not any(b"not this one" in path.read_bytes() for path in Path().glob("out*"))


class Weather:
    """A server for one run: an outage from some request on, or a signal, or neither."""

    def __init__(self, dice, paid):
        self.event = dice.choice([*OUTAGES, "interrupt", "interrupt", "kill", "kill", None])
        self.start = dice.randrange(60)
        # An invalid reply that was paid for is never asked for again, so those last to the end.
        self.length = 10**6 if self.event in BILLED else dice.choice([3, 12, 40, 10**6])
        self.paid, self.sent, self.lock = paid, itertools.count(), threading.Lock()
        self.process = None

    def __call__(self, exchange):
        with self.lock:
            since = next(self.sent) - self.start
            down = self.event in OUTAGES and 0 <= since < self.length
            if not down and exchange.json["state"].startswith("fine"):
                self.paid[exchange.json["state"]] += 1
        if since == 0 and self.process:
            self.process.send_signal(signal.SIGKILL if self.event == "kill" else signal.SIGINT)
        exchange.reply(*OUTAGES[self.event]) if down else by_name(exchange)


def drain(server, older_threads):
    """Wait until the server has read the last requests of a process that was killed."""
    with socket.create_connection(server.server_address) as last:  # They are accepted in order.
        last.shutdown(socket.SHUT_WR)
        last.recv(1)
    for thread in set(threading.enumerate()) - older_threads:
        thread.join(60)


def edit(rows, dice, fresh):
    for _ in range(dice.randrange(4)):
        place, size = dice.randrange(len(rows) + 1), dice.choice([1, 1, 5, 40])
        kind = dice.choice(["fine", "fine", "fine", *FAULTS])
        added = [f"{kind} {next(fresh)}" for _ in range(size)]
        rows[place : place + dice.choice([0, 0, 3])] = added + dice.sample(rows, min(2, len(rows)))
    if dice.random() < 0.3:
        dice.shuffle(rows)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("seed", range(8))
def test_repeated_runs_answer_every_healthy_row_and_pay_once(server, seed):
    dice, fresh, paid = random.Random(seed), itertools.count(), Counter()
    rows = [f"fine {next(fresh)}" for _ in range(dice.choice([4, 80]))]
    may_repeat = 0
    for _ in range(4):
        edit(rows, dice, fresh)
        write_rows(rows)
        server.handler = weather = Weather(dice, paid)
        concurrency = dice.choice([1, 8, 128])
        if weather.event in ("interrupt", "kill"):
            threads = set(threading.enumerate())
            with start(f"--concurrency={concurrency}", "--attempts=2") as weather.process:
                pass
            drain(server, threads)
        else:
            batch(f"--concurrency={concurrency}")
        if weather.event == "kill":
            may_repeat += min(concurrency, next(weather.sent))
        elif not may_repeat:
            answered = {row["input"] for row in output() if "answers" in row}
            assert answered == paid.keys() & set(rows)
    server.handler = weather = Weather(dice, paid)
    weather.event = None
    assert batch().exit_code == 0
    assert [(row["input"], "answers" in row) for row in output()] == [
        (row, row.startswith("fine")) for row in rows
    ]
    assert paid.total() - len(paid) <= may_repeat
