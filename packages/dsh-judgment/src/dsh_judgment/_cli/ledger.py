"""`dsh-judgment ledger`: what was asked, what it cost and what went wrong."""

from collections.abc import Iterator
from datetime import date
from itertools import islice
from typing import Any

import click
import msgspec

from dsh_judgment._accounts.ledger.reader import Entry, read_entries
from dsh_judgment._accounts.ledger.totals import Totals, rejections_by_option_count
from dsh_judgment._accounts.ledger.writer import ledger_folder
from dsh_support.accounts.reports import Report, listed, spending_cells, spending_gaps
from dsh_support.files import home_folder
from dsh_support.terminal import inert_json, print_json, print_table

_MAX_TABLE_ROWS = 1000


def _cells(group: Totals) -> dict[str, object]:
    not_ok = {**group.errors, "cancelled": group.cancelled, "unsettled": group.unsettled}
    return {
        "calls": group.spending.count,
        **spending_cells(group.spending),
        **dict(zip(("p50 ms", "p95", "p99"), group.latencies.document().values(), strict=True)),
        "not ok": listed(not_ok),
    }


def _notes(total: Totals) -> Iterator[str]:
    yield from spending_gaps(total.spending, "calls")
    if total.shifted:
        yield (
            f"A fitted judge answered {total.shifted:,} calls while its traffic had shifted away "
            "from its rows. Label some recent states, and fit it again."
        )


_REPORT = Report(
    events="calls",
    groupings={
        "purpose": lambda entry: entry.row.purpose,
        "connection": lambda entry: entry.row.connection,
        "model": lambda entry: entry.row.model,
        "day": lambda entry: entry.began.date(),
    },
    tally=Totals,
    tables=[_cells],
    gaps=_notes,
)


@click.command()
@_REPORT.options
@click.option("--unsettled", is_flag=True, help="List the calls that were sent but never settled.")
@click.option("--find", metavar="ID", help="List calls by request id, call id or fingerprint.")
@click.option("--rejections", is_flag=True, help="Show rejected replies by option count.")
def ledger(
    by: str | None,
    unsettled: bool,
    find: str | None,
    rejections: bool,
    since: date | None,
    until: date | None,
    as_json: bool,
) -> None:
    """Report calls, tokens, cost, latency and errors from the ledger."""
    if sum(map(bool, (by, unsettled, find is not None, rejections))) > 1:
        raise click.UsageError("give only one of --by, --unsettled, --find and --rejections")
    entries = read_entries(home_folder(), since, until)
    if unsettled:
        _print_calls((entry for entry in entries if entry.settled is None), as_json)
    elif find is not None:
        _print_calls((entry for entry in entries if _matches(entry, find.strip())), as_json)
    elif rejections:
        _print_rejections(rejections_by_option_count(entries), as_json)
    else:
        _REPORT.print(entries, by, as_json, ledger_folder(home_folder()))


def _matches(entry: Entry, wanted: str) -> bool:
    request_id = entry.settled and entry.settled.request_id
    return wanted in (request_id, entry.row.id, entry.row.fingerprint)


def _print_calls(entries: Iterator[Entry], as_json: bool) -> None:
    if as_json:
        # Written call by call, since one fingerprint can match a million of them.
        click.echo("[", nl=False)
        for index, entry in enumerate(entries):
            call = msgspec.json.encode({"dispatch": entry.dispatch, "settled": entry.settled})
            click.echo(b"%s\n%s" % (b"," if index else b"", inert_json(call)), nl=False)
        click.echo("\n]")
    elif rows := [_call_cells(entry) for entry in islice(entries, _MAX_TABLE_ROWS)]:
        print_table(["at", "call", "purpose", "connection", "outcome", "request id"], rows)
        if more := sum(1 for _ in entries):
            click.echo(f"and {more} more; --json lists them all")
    else:
        click.echo("No such call is recorded.")


def _call_cells(entry: Entry) -> list[object]:
    call = entry.joined()
    at, outcome = f"{call.at:%Y-%m-%d %H:%M:%S}", call.error_code or call.outcome
    return [at, call.id, call.purpose, call.connection, outcome, call.request_id]


def _print_rejections(sizes: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(sizes)
    else:
        header = ["options", "replies", "rejected", "rate", "lowest sum", "mean", "highest"]
        print_table([*header, "rules"], [_rejection_cells(size) for size in sizes])


def _rejection_cells(size: dict[str, Any]) -> list[object]:
    counts = size["optionCount"] or "noul or whole", size["replies"], size["rejected"]
    sums = size["sum"].values() if size["sum"] else [None] * 3
    return [*counts, f"{size['rejectionRate']:.1%}", *sums, ", ".join(size["rules"]) or None]
