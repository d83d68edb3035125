import csv
import io
import json
import logging
import re
import tracemalloc
from datetime import date, timedelta
from math import ceil
from pathlib import Path

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_reviewer import Reviewer
from dsh_support.accounts.totals import Durations
from tests.reviewer.scripted import scoring

from .reports import READERS, groups, invoke, report
from .shop import Shop
from .vendor import prompt

AWKWARD = "\x1b[2J\x9b31m\r\nforged\u202e %s {0} <b>=1+1 客户"
FOLDERS = {
    "judgment": "judgment-ledger",
    "reviewer": "answer-reviewer-history",
    "policy": "policy-decisions",
}


@pytest.fixture
def answer(vendor):
    with Shop() as shop:
        yield lambda customer, *script: shop.answer(
            prompt("acme", len(vendor.server.requests), *script), {"customer": customer}
        )


@pytest.mark.parametrize("way", ["reader", "report"])
def test_a_day_that_is_deleted_after_it_was_listed_is_skipped(
    answer, product, home, monkeypatch, way
):
    answer("acme", [90])
    read = {"reader": lambda: list(READERS[product]()), "report": lambda: report(product)}[way]
    expected = read()
    (today,) = (home / FOLDERS[product]).glob("*.jsonl")
    old = today.with_name("2020-01-01.jsonl")
    old.write_bytes(today.read_bytes())
    glob = Path.glob

    def list_then_delete(folder, pattern):
        listed = list(glob(folder, pattern))
        old.unlink()
        return listed

    monkeypatch.setattr(Path, "glob", list_then_delete)
    assert read() == expected
    assert not old.exists()


def test_attribution_stays_text(answer, product, caplog):
    caplog.set_level(logging.DEBUG, f"dsh_{product}")
    answer(AWKWARD, [90])
    for options in ([], ["--json"]):
        printed = invoke(product, "--by", "attribution.customer", *options).stdout
        plain = re.sub(r"\x1b\[(0|1|22)m", "", printed)  # The header is bold.
        assert "<b>=1+1 客户" in plain
        assert not re.search("[\x1b\x9b\r\u202e]|\nforged", plain)
    assert list(groups(product, "attribution.customer")) == [AWKWARD]
    (record,) = [each for each in caplog.records if each.name == f"dsh_{product}"]
    assert json.loads(json.dumps(record.dsh))["attribution.customer"] == AWKWARD
    assert "forged" not in record.getMessage()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_entries_go_straight_into_a_data_frame(answer, product, library):
    answer("acme", [40, 90], 1)
    answer("birch", [90])
    entries = list(READERS[product]())
    frame = pytest.importorskip(library).DataFrame(READERS[product]())
    assert list(frame["attribution.customer"]) == [e.attribution["customer"] for e in entries]
    assert list(frame["at"]) == [entry.at for entry in entries]
    cost = {"judgment": "cost_usd", "reviewer": "rewrite.cost_usd", "policy": "wasted.cost_usd"}
    total = sum(entry[cost[product]] or 0 for entry in entries)
    assert frame[cost[product]].sum() == pytest.approx(total)
    assert total > 0


def test_every_entry_has_the_same_columns(answer, product):
    answer("acme", [40, 90])
    entries, file = list(READERS[product]()), io.StringIO()
    csv.DictWriter(file, list(entries[0])).writerows(entries)
    assert len({tuple(entry) for entry in entries}) == 1
    assert file.getvalue().count("acme") == len(entries) > 1


def test_days_are_chosen_by_since_and_until(answer, product):
    answer("acme", [90])
    (entry,) = READERS[product]()
    day, one = entry.at.date(), timedelta(1)
    assert list(READERS[product](since=day, until=day)) == [entry]
    assert [*READERS[product](since=day + one), *READERS[product](until=day - one)] == []
    assert list(groups(product, "day")) == [str(day)]
    assert invoke(product, "--since", str(date.max)).stdout.startswith("No ")


def test_an_unknown_grouping_lists_the_known_ones(product):
    result = invoke(product, "--by", "customer")
    assert (result.exit_code, "or attribution.KEY" in result.stderr) == (2, True)


def test_torn_lines_cost_no_other_row_and_memory_stays_flat(answer, product, home):
    answer("acme", [90])
    (path,) = (home / FOLDERS[product]).iterdir()
    rows = path.read_bytes()
    torn = b"\xef\xbb\xbf" + rows.replace(b"\n", b"\r\n") + rows[:50] + b"\n\xff\n\n"
    lines = ((torn + rows * 999) * 20 + rows[:50]).split(b"\n")
    turns = (line.replace(b'"turnId":"', b'"turnId":"%d' % at) for at, line in enumerate(lines))
    path.write_bytes(b"\n".join(turns))
    tracemalloc.start()
    try:
        total = report(product)["total"]
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert next(iter(total.values())) == 20_000


@given(st.lists(st.integers(0, 10**10).map(lambda n: n / 1000), min_size=1), st.integers(1, 100))
def test_a_percentile_is_right_to_three_digits(times, percent):
    durations = Durations()
    for milliseconds in times:
        durations.add(milliseconds)
    exact = sorted(times)[ceil(len(times) * percent / 100) - 1]
    assert durations.percentile(percent) == pytest.approx(exact, rel=0.00501)


def test_no_name_in_a_table_passes_for_another():
    names = ["", "-", "total", "acme", " acme", "acme\n"]
    for attribution in [None, *({"customer": name} for name in names)]:
        Reviewer(scoring(90)).run(lambda _: "A draft.", "Hi", attribution=attribution)
    lines = click.unstyle(invoke("reviewer", "--by", "attribution.customer").stdout).splitlines()
    assert len({line.split("  ")[0] for line in lines[1:9]}) == len(names) + 2


@pytest.mark.parametrize("order", [1, -1])
def test_days_in_the_wrong_order_are_refused(product, order):
    result = invoke(product, *["--since=2027-02-01", "--until=2027-01-01"][::order])
    assert (result.exit_code, "--since is after --until" in result.output) == (2, True)
