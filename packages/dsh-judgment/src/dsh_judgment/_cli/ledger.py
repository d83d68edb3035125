"""`dsh-judgment ledger`: what was asked, what it cost and what went wrong."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

import click
import msgspec

from dsh_judgment._accounts.ledger.reader import Entry, read_ledger
from dsh_judgment._accounts.ledger.totals import Totals, rejections_by_option_count, total_by
from dsh_judgment._accounts.ledger.writer import ledger_folder
from dsh_support.files import home_folder
from dsh_support.terminal import print_json, print_table

from .options import json_option

_GROUPINGS = ("purpose", "connection", "model", "day")
_DAY = click.DateTime(["%Y-%m-%d"])
_MAX_TABLE_ROWS = 1000


@click.command()
@click.option("--by", type=click.Choice(_GROUPINGS), help="Group by this. [default: purpose]")
@click.option("--unsettled", is_flag=True, help="List the calls that were sent but never settled.")
@click.option("--find", metavar="ID", help="List calls by request id, call id or fingerprint.")
@click.option("--rejections", is_flag=True, help="Show rejected replies by option count.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first UTC day to read.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last UTC day to read.")
@json_option
def ledger(
    by: str | None,
    unsettled: bool,
    find: str | None,
    rejections: bool,
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
) -> None:
    """Report calls, tokens, cost, latency and errors from the ledger."""
    if sum(map(bool, (by, unsettled, find is not None, rejections))) > 1:
        raise click.UsageError("give only one of --by, --unsettled, --find and --rejections")
    entries = read_ledger(home_folder(), since and since.date(), until and until.date())
    if unsettled:
        _print_calls((entry for entry in entries if entry.settled is None), as_json)
    elif find is not None:
        _print_calls((entry for entry in entries if _matches(entry, find.strip())), as_json)
    elif rejections:
        _print_rejections(rejections_by_option_count(entries), as_json)
    else:
        _print_totals(entries, by or "purpose", as_json)


def _matches(entry: Entry, wanted: str) -> bool:
    request_id = entry.settled and entry.settled.request_id
    return wanted in (request_id, entry.row.id, entry.row.fingerprint)


def _print_totals(entries: Iterable[Entry], by: str, as_json: bool) -> None:
    groups = total_by(entries, by)
    total = Totals()
    for group in groups.values():
        total.merge(group)
    if as_json:
        rows = [{by: name, **group.document()} for name, group in groups.items()]
        print_json({"by": by, "groups": rows, "total": total.document()})
    elif not groups:
        click.echo(f"No calls are recorded for these days in {ledger_folder(home_folder())}")
    else:
        header = [by, "calls", "tokens in", "out", "cost USD", "p50 ms", "p95", "p99", "not ok"]
        named = [*groups.items(), ("total", total)]
        print_table(header, [[name, *_cells(group)] for name, group in named])
        if total.unknown_cost:
            click.echo(f"\nThe cost of {total.unknown_cost} of {total.calls} calls is unknown.")


def _cells(group: Totals) -> list[object]:
    not_ok = {**group.errors, "cancelled": group.cancelled, "unsettled": group.unsettled}
    return [
        group.calls,
        group.input_tokens,
        group.output_tokens,
        None if group.cost_usd is None else f"{group.cost_usd:.6f}",
        *(group.latency_ms(percentile) for percentile in (50, 95, 99)),
        ", ".join(f"{count} {what}" for what, count in not_ok.items() if count) or None,
    ]


def _print_calls(entries: Iterator[Entry], as_json: bool) -> None:
    if as_json:
        # Written call by call, since one fingerprint can match a million of them.
        click.echo("[", nl=False)
        for index, entry in enumerate(entries):
            call = msgspec.json.encode({"dispatch": entry.dispatch, "settled": entry.settled})
            click.echo(b"%s\n%s" % (b"," if index else b"", call), nl=False)
        click.echo("\n]")
    elif rows := [_call_cells(entry) for entry in islice(entries, _MAX_TABLE_ROWS)]:
        print_table(["at", "call", "purpose", "connection", "outcome", "request id"], rows)
        if more := sum(1 for _ in entries):
            click.echo(f"and {more} more; --json lists them all")
    else:
        click.echo("No such call is recorded.")


def _call_cells(entry: Entry) -> list[object]:
    row, settled = entry.row, entry.settled
    outcome = (settled.error_code or settled.outcome) if settled else "unsettled"
    at = f"{entry.began:%Y-%m-%d %H:%M:%S}"
    return [at, row.id, row.purpose, row.connection, outcome, settled and settled.request_id]


def _print_rejections(sizes: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(sizes)
    else:
        header = ["options", "replies", "rejected", "rate", "lowest sum", "mean", "highest"]
        print_table([*header, "rules"], [_rejection_cells(size) for size in sizes])


def _rejection_cells(size: dict[str, Any]) -> list[object]:
    counts = size["optionCount"], size["replies"], size["rejected"]
    sums = size["sum"].values() if size["sum"] else [None] * 3
    return [*counts, f"{size['rejectionRate']:.1%}", *sums, ", ".join(size["rules"]) or None]
