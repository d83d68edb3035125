"""The files in released/ were written by version 0.1.0, and ledger-report.json printed by it."""

import json
import shutil
from pathlib import Path

import pytest

import dsh_policy
from dsh_judgment import read_ledger

from .reports import READERS, groups, invoke, report, spent

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(autouse=True)
def released(home):
    shutil.copytree(RELEASED, home, dirs_exist_ok=True)


def test_every_row_is_read(product):
    assert len(set(READERS[product]())) == {"judgment": 4, "reviewer": 7, "policy": 6}[product]


def test_the_ledgers_report_is_unchanged():
    assert report("judgment") == json.loads((RELEASED / "ledger-report.json").read_text())
    acme = groups("judgment", "attribution.customer")["acme"]
    assert spent(acme, "calls") == [2, 9158, 149, 0.00461625]


def test_a_rejected_noul_is_counted():
    *_, rejected = read_ledger()
    assert (rejected.outcome, rejected.broken_rule) == ("error", "probability-range")
    assert "noul or whole  4        1         25.0%" in invoke("judgment", "--rejections").stdout


def test_what_the_history_did_not_record_is_unknown():
    total = report("reviewer")["total"]
    assert (total["turns"], total["firstPassRate"], total["meanGain"]) == (4, 0.3333, 22.5)
    assert (total["capped"], total["unscored"]) == ({"unknown": 1}, {"invalid-verdict": 1})
    assert spent(total["reviews"], "count") == [7, 26200, 201, None]
    assert spent(total["rewrites"], "count") == [3, None, None, None]


def test_old_decisions_outlive_the_logs_rotation(home):
    before = groups("policy", "attribution.age")[None]
    assert (before["retries"], before["answeredAfterRetry"]) == (2, 2)
    assert spent(before["wasted"], "requests") == [2, 8100, 152, None]
    for count in range(1000, 4000, 1000):
        for _ in range(1000):
            list(dsh_policy.guard(lambda: ["Press Ctrl-C."], attribution={"age": "new"}))
        after = groups("policy", "attribution.age")
        assert (after[None], after["new"]["requests"]) == (before, count)
    assert "cannot-help" not in "".join(log.read_text() for log in home.glob("policy/*"))
