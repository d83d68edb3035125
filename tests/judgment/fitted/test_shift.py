"""A fitted judge notices when its traffic changes."""

import json
import logging
import random
import subprocess
import sys

from click.testing import CliRunner

from dsh_judgment import Client, read_ledger
from dsh_judgment._cli import main

from .tiny import TEAM, tickets

ONLY_TEAM = {"team": TEAM}

# OpenTelemetry's providers can be set only once in a process.
METERED = """
import json, sys
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from dsh_judgment import Client

meters = InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([meters]))
folder, questions, states = json.load(sys.stdin)
with Client.preset("fitted", model=folder) as judge:
    for state in states:
        judge.ask(state, questions)
print(meters.get_metrics_data().to_json())
"""


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]


def test_a_shift_is_told_once_and_marked_while_it_lasts(saved, caplog):
    chance = random.Random(0)
    usual = [row["body"] for row in tickets(1100, seed=4)]
    mixed = [text if n % 4 else str(chance.random()) for n, text in enumerate(usual[:200])]
    with Client.preset("fitted", model=saved) as judge:
        for text in usual[:300]:
            judge.ask(text, ONLY_TEAM)
        assert not warnings_in(caplog)
        for text in mixed + usual[300:]:
            name = judge.ask(text, ONLY_TEAM).model
    [warning] = warnings_in(caplog)
    assert name in warning
    marks = [entry.shifted for entry in read_ledger()]
    assert (set(marks[:300]), marks[499], marks[-1]) == ({False}, True, False)
    assert f"answered {sum(marks)} calls while" in CliRunner().invoke(main, "ledger").stdout


def test_the_metric_counts_the_asks_that_the_ledger_marks(saved):
    chance = random.Random(0)
    states = [row["body"] for row in tickets(10)] + [str(chance.random()) for _ in range(50)]
    given = json.dumps([str(saved), ONLY_TEAM, states])
    printed = subprocess.check_output([sys.executable, "-c", METERED], input=given, text=True)
    scopes = json.loads(printed)["resource_metrics"][0]["scope_metrics"]
    points = {m["name"]: m["data"]["data_points"] for scope in scopes for m in scope["metrics"]}
    [point] = points["dsh.judgment.shifted"]
    marks = [entry.shifted for entry in read_ledger()]
    assert (point["min"], point["max"]) == (0, 1)
    assert (point["count"], point["sum"]) == (len(states), sum(marks))


def test_repeated_and_empty_states_are_no_shift(saved, caplog):
    with Client.preset("fitted", model=saved) as judge:
        for text in ["0123456789", "", {"body": " "}] * 40:
            judge.ask(text, ONLY_TEAM)
    assert not warnings_in(caplog)
