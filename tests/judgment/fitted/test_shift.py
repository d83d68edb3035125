"""A fitted judge notices when its traffic changes."""

import logging
import random

from click.testing import CliRunner

from dsh_judgment import Client, read_ledger
from dsh_judgment._cli import main

from .tiny import TEAM, tickets

ONLY_TEAM = {"team": TEAM}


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


def test_repeated_and_empty_states_are_no_shift(saved, caplog):
    with Client.preset("fitted", model=saved) as judge:
        for text in ["0123456789", "", {"body": " "}] * 40:
            judge.ask(text, ONLY_TEAM)
    assert not warnings_in(caplog)
